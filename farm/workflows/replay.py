"""Runs one stored case again, and writes its matrices or a standalone program on request."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from farm import backends
from farm.analysis.compare.fingerprints import FINGERPRINT_COLUMNS, Difference, differences
from farm.cluster.actor import WorkerSpec
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_task_runner
from farm.devices.discovery import local_kind, local_platform
from farm.model.case import EVERY_ALGO, Case, Entry
from farm.model.errors import ExitCode, Incomplete, UserError
from farm.model.kinds import kind_of
from farm.model.platforms import DeviceKind, platform_of_sku
from farm.model.rules.decision import decide
from farm.model.run.fleet import FleetRules
from farm.model.run.result import FAILING, Check, Result, Status
from farm.model.run.settings import Environment, Settings
from farm.model.text import unknown
from farm.repro.program import check_reproducible, program_for
from farm.repro.report import report_on
from farm.spec.job import Job, read_job
from farm.spec.tables.environments import check_paths
from farm.store.location import Store, locate_store
from farm.store.rows import result_row
from farm.workflows._load.stored_case import StoredCase, counterparts, find_case
from farm.workflows._output_files import check_directory, writing_to
from farm.workflows._run.observer import Observer
from farm.workflows._tasks.replay import FileChunk, ReplayTask

__all__ = ["Replay", "replay"]


@dataclass(frozen=True)
class Replay:
    """The result of `replay`."""

    stored: dict[Any, Any]
    """The stored row, by column. A missing value is None."""
    now: dict[Any, Any]
    """The new row, in the same form."""
    differences: list[Difference]
    """The differences between the fingerprints of the two rows."""
    exit_code: ExitCode
    """The exit code for the new row alone. Known issues do not waive a failure here."""
    files: list[Path] = field(default_factory=list)
    """The files that were written for `repro` and `dump`."""
    notes: list[str] = field(default_factory=list)
    """Messages about an incomplete dump, and about problems with the device."""


def replay(
    case: str,
    *,
    run: str | None = None,
    environment: str | None = None,
    store: str | Path | None = None,
    address: str | None = None,
    job_path: str | Path | None = None,
    observer: Observer | None = None,
    dump: str | Path | None = None,
    repro: str | Path | None = None,
) -> Replay:
    """Verify and time a stored case again, with its run's seed, settings and environment.

    Nothing is added to the store.

    - `case`: a case id, a prefix of an id, a case name, or suite/name.
    - `run`: a selector for the runs to look in. The newest run that has the case is used.
    - `environment`: the environment to use. By default, it is one in which the case failed, or else
      the last.
    - `address`: a Ray cluster, in which one device of the stored SKU is used. By default, the case
      runs on this machine.
    - `job_path`: a job file to take the environment from, instead of the stored job.
    - `dump`: a directory for the matrices and every wrong element.
    - `repro`: a directory for a standalone program and a bug report.

    Returns a `Replay`. A failure raises nothing: see its `exit_code`.

    Raises UserError for bad input, such as a case that is not in the store. Raises Incomplete if
    the case gave no result, or if the files of `repro` were written but the case cannot run here.
    """
    target = locate_store(store)
    stored = find_case(target, case, run, environment)
    _check_outputs(stored, dump, repro)
    # Write the program first, so that it is available even if this machine cannot run the case.
    files = _write_repro(target, stored, Path(repro)) if repro else []
    try:
        job = _load_job(stored, Path(job_path) if job_path else None)
        kind = _device_kind(job, stored, address)
    except UserError as error:
        if files:
            raise Incomplete(f"wrote {files[0]} from the stored row, but {error}") from None
        raise
    now, dumped, notes = _run_case(job, stored, kind, address, dump, observer or Observer())
    if repro and now["status"] in FAILING:
        files = _write_repro(target, StoredCase(stored.run, now), Path(repro))
    if dump and now["failed_check"] == Check.INVARIANCE:
        notes.append("The dump has only the full batch. The smaller ones are its first tokens.")
    passed = now["status"] == Status.PASS
    code = decide(failed=now["status"] in FAILING, complete=passed and not notes).exit_code
    return Replay(stored.row, now, _differences(stored.row, now), code, files + dumped, notes)


def _check_outputs(stored: StoredCase, dump: str | Path | None, repro: str | Path | None) -> None:
    """Raise UserError if the case has no dump or no program, or a directory cannot be written."""
    if dump and kind_of(stored.case).is_probe:
        raise UserError("--dump: a contract case has no result to write")
    if repro:
        check_reproducible(*_failing_instance(stored))
        if stored.row["status"] not in (Status.PASS, *FAILING):
            raise UserError(f"--repro: the stored case did not run: {stored.row['message']}")
    for directory in filter(None, (dump, repro)):
        check_directory(Path(directory))


def _failing_instance(stored: StoredCase) -> tuple[Case, str | None]:
    """Return the case to reproduce, and its failed check or status, which is None if it passed.

    For a sweep, the case is its first failing instance, or else its default instance.
    """
    case, row = stored.case, stored.row
    if case.algo == EVERY_ALGO:
        instances = () if row["instances"] is None else row["instances"]
        row = next((each for each in instances if each["status"] in FAILING), row)
        case = case._replace(algo=row["algo"].replace(EVERY_ALGO, "default"))
    return case, (row["failed_check"] or row["status"]) if row["status"] in FAILING else None


def _settings_of(stored: StoredCase) -> Settings:
    """Return the run's settings, with the phase of k that the row's case had."""
    return replace(stored.run.settings, k_phase=stored.row["k_phase"] or 0, kept_k_phases={})


def _write_repro(store: Store, stored: StoredCase, directory: Path) -> list[Path]:
    """Write the standalone program and the report, and return their paths."""
    case, cause = _failing_instance(stored)
    program = program_for(
        case, _settings_of(stored), cause, platform_of_sku(stored.row["device_name"]).name
    )
    report = report_on(case, stored.row, program, counterparts(store, stored))
    texts = {directory / program.file_name: program.text, directory / "report.md": report}
    with writing_to(directory):
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    return list(texts)


def _device_kind(job: Job, stored: StoredCase, address: str | None) -> DeviceKind:
    """Return the kind of device to run on. Raises UserError if the case cannot run here."""
    if stored.row["device_kind"] == "cpu":
        kind: DeviceKind = "cpu"
    elif (kind := "gpu" if address else local_kind()) == "cpu":
        raise UserError(f"{stored.case.name} needs a GPU, but this machine has none")
    elif not address and (here := local_platform()).excludes(stored.case.backend):
        raise UserError(f"{stored.case.name} cannot run on this machine, which has {here.title}")
    if not address:
        check_paths(job.path, job.environments[0])
    return job.device_of(stored.case.backend, kind)


def _run_case(
    job: Job,
    stored: StoredCase,
    kind: DeviceKind,
    address: str | None,
    dump: str | Path | None,
    observer: Observer,
) -> tuple[dict[Any, Any], list[Path], list[str]]:
    """Run the case. Return the new row, the dump's files, and notes about any problems."""
    case, sku = stored.case, stored.row["device_name"]
    # On a cluster, ask for the stored SKU. Locally, the user wants this machine's GPU, of any SKU.
    rules = FleetRules((sku,) if address and sku else (), 1, job.fleet.wait_s)
    dump_case = _failing_instance(stored)[0] if dump else None
    tasks = [ReplayTask(Entry(stored.row["suite"], case), dump_case)]
    settings = replace(_settings_of(stored), verify=True, time=True)
    run = replace(stored.run, settings=settings)
    spec = WorkerSpec(job.environments, settings, (case.backend,), job.bundle_of([case.backend]))
    files: dict[Path, None] = {}
    now, notes = None, []
    observer.loading(job.environments)
    with (
        session(address, 1 if kind == "cpu" else None, kind) as capacity,
        start_task_runner(RayRuntime(capacity), spec, rules) as runner,
    ):
        for _, report in runner.run(lambda _: tasks.pop() if tasks else None, observer.waiting):
            if isinstance(report, Result):
                now = result_row(run, report)
            elif isinstance(report, FileChunk):
                files[_write_chunk(Path(str(dump)), report)] = None
            else:
                notes.append(f"The dump is incomplete: {report}")
        notes += (incident.text for incident in runner.incidents)
    if now is None:
        raise Incomplete("; ".join(notes) or "the case gave no result")
    return now, list(files), notes


def _write_chunk(directory: Path, chunk: FileChunk) -> Path:
    """Start or continue one file of the dump, and return its path."""
    path = directory / chunk.file_name
    with writing_to(directory), path.open("ab" if chunk.offset else "wb") as file:
        file.write(chunk.contents)
    return path


def _load_job(stored: StoredCase, path: Path | None) -> Job:
    """Return the job at `path`, or else the stored job, with only the row's environment.

    The store does not have the secret values of `env`, so those come from the job's original file.
    """
    (run, row), catalog = stored, backends.catalog()
    text = None if path else run.job_text
    job = read_job(path or Path(run.job_path), catalog, text, needs_suites=False)
    environment = _find_environment(job, row["environment"])
    if environment.secrets and not path:
        if not job.path.is_file():
            raise UserError(
                f"the store does not keep the values of `env`, and {job.path} does not exist; "
                "give the job file with --job"
            )
        original = read_job(job.path, catalog)
        # A bisection's environments are copies of the job's first, named after their versions.
        name = original.environments[0].name if run.command == "bisect" else environment.name
        env = {**_find_environment(original, name).env, **environment.public_env}
        environment = replace(environment, env=env)
    if row["commit"] and not path:
        environment = replace(environment, rev=row["commit"])
    return replace(job, environments=(environment,))


def _find_environment(job: Job, name: str) -> Environment:
    found = {each.name: each for each in job.environments}
    if name not in found:
        raise UserError(f"{job.path}: {unknown('environment', name, found)}")
    return found[name]


def _differences(stored: dict[Any, Any], now: dict[Any, Any]) -> list[Difference]:
    """Return the differences between the rows' fingerprints, even if their SKUs differ."""
    old, new = (
        pd.DataFrame([{key: row[key] for key in FINGERPRINT_COLUMNS}]).assign(device_name="")
        for row in (stored, now)
    )
    if stored["library_build_id"] == now["library_build_id"]:
        # A replay bundles only its own kernel, so that kernel is in another folder.
        new["library_path"] = old["library_path"]
    return differences(old, new) if stored["device_name"] else []
