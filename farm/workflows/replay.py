"""Running one stored case again."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from farm import backends
from farm.analysis.compare.fingerprints import STACK_COLUMNS, Difference, differences
from farm.cluster.actor import WorkerSpec
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_task_runner
from farm.devices.discovery import local_kind
from farm.model.case import EVERY_ALGO, Case, Entry
from farm.model.errors import ExitCode, Incomplete, UserError
from farm.model.kinds import (
    kind_of,
)
from farm.model.rules.decision import decide
from farm.model.run.fleet import FleetRules
from farm.model.run.result import FAILING, Result, Status
from farm.model.run.settings import DeviceKind, Environment
from farm.model.text import unknown
from farm.repro.program import check_reproducible, program_for
from farm.repro.report import report_on
from farm.spec.job import Job, read_job
from farm.spec.tables.environments import check_paths
from farm.store.location import Store, locate_store
from farm.store.rows import result_row
from farm.store.schema import RESULT_SCHEMA
from farm.workflows._load.stored_case import StoredCase, counterparts, find_case
from farm.workflows._output_files import check_folder, writing_to
from farm.workflows._run.observer import Observer
from farm.workflows._tasks.replay import FileChunk, ReplayTask

__all__ = ["Replay", "replay"]


@dataclass(frozen=True)
class Replay:
    stored: dict[Any, Any]
    now: dict[Any, Any]
    """Two rows. A gap is None."""
    differences: list[Difference]
    exit_code: ExitCode
    """Of the new row alone, with no known issue waived."""
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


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
    """`case` is an id, the start of one, or a name. The store gets no new run."""
    place = locate_store(store)
    stored = find_case(place, case, run, environment)
    _check_outputs(stored, dump, repro)
    # First, so that a machine which cannot run the case can still write it.
    files = _write_repro(place, stored, Path(repro)) if repro else []
    try:
        job = _job(stored, Path(job_path) if job_path else None)
        kind = _kind(job, stored, address)
    except UserError as error:
        if files:
            raise Incomplete(f"wrote {files[0]} from the stored row, but {error}") from None
        raise
    now, dumped, notes = _examine(job, stored, kind, address, dump, observer or Observer())
    if repro and now["status"] in FAILING:
        files = _write_repro(place, StoredCase(stored.run, now), Path(repro))
    passed = now["status"] == Status.PASS
    code = decide(failed=now["status"] in FAILING, complete=passed and not notes).exit_code
    return Replay(stored.row, now, _differences(stored.row, now), code, files + dumped, notes)


def _check_outputs(stored: StoredCase, dump: str | Path | None, repro: str | Path | None) -> None:
    if dump and kind_of(stored.case).is_probe:
        raise UserError("--dump: a contract case has no result to write")
    if repro:
        check_reproducible(stored.case)
        if stored.row["status"] not in (Status.PASS, *FAILING):
            raise UserError(f"--repro: the stored case did not run: {stored.row['message']}")
    for folder in filter(None, (dump, repro)):
        check_folder(Path(folder))


def _at_fault(stored: StoredCase) -> tuple[Case, str | None]:
    """The case with one instance, and its failed check or status. A sweep names several."""
    case, row = stored.case, stored.row
    if case.algo == EVERY_ALGO:
        instances = () if row["instances"] is None else row["instances"]
        row = next((each for each in instances if each["status"] in FAILING), row)
        case = case._replace(algo=row["algo"].replace(EVERY_ALGO, "default"))
    return case, (row["failed_check"] or row["status"]) if row["status"] in FAILING else None


def _write_repro(store: Store, stored: StoredCase, folder: Path) -> list[Path]:
    case, cause = _at_fault(stored)
    program = program_for(case, stored.run.settings, cause)
    report = report_on(case, stored.row, program, counterparts(store, stored))
    texts = {folder / program.file_name: program.text, folder / "report.md": report}
    with writing_to(folder):
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    return list(texts)


def _kind(job: Job, stored: StoredCase, address: str | None) -> DeviceKind:
    if stored.row["device_kind"] == "cpu":
        kind: DeviceKind = "cpu"
    elif (kind := "gpu" if address else local_kind()) == "cpu":
        raise UserError(f"{stored.case.name} needs a GPU, and there is none here")
    if not address:
        check_paths(job.path, job.environments[0])
    return job.backends.get(stored.case.backend, kind)


def _examine(
    job: Job,
    stored: StoredCase,
    kind: DeviceKind,
    address: str | None,
    dump: str | Path | None,
    observer: Observer,
) -> tuple[dict[Any, Any], list[Path], list[str]]:
    """The new row, the dump's files, and why they are not whole."""
    case, sku = stored.case, stored.row["device_name"]
    # A cluster has many kinds of card. This machine has the one that the user means.
    rules = FleetRules((sku,) if address and sku else (), 1, job.fleet.wait_s)
    tasks = [ReplayTask(Entry(stored.row["suite"], case), _at_fault(stored)[0] if dump else None)]
    settings = replace(stored.run.settings, verify=True, time=True)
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
                now = dict.fromkeys(RESULT_SCHEMA.names) | result_row(run, report)
            elif isinstance(report, FileChunk):
                files[_append(Path(str(dump)), report)] = None
            else:
                notes.append(f"The dump is not whole: {report}")
        notes += (incident.text for incident in runner.incidents)
    if now is None:
        raise Incomplete("; ".join(notes) or "the case gave no result")
    return now, list(files), notes


def _append(folder: Path, piece: FileChunk) -> Path:
    path = folder / piece.file_name
    with writing_to(folder), path.open("ab" if piece.offset else "wb") as file:
        file.write(piece.contents)
    return path


def _job(stored: StoredCase, path: Path | None) -> Job:
    """With just the row's own environment."""
    (run, row), catalog = stored, backends.catalog()
    text = None if path else run.job_text
    job = read_job(path or Path(run.job_path), catalog, text, needs_suites=False)
    environment = _environment(job, row["environment"])
    if environment.env and not path:
        if not job.path.is_file():
            raise UserError(
                f"the store has no values of `env`, and there is no {job.path}; "
                "name the job's file with --job"
            )
        written = read_job(job.path, catalog)
        # A bisection names its environments for their versions, and makes all from the first.
        name = written.environments[0].name if run.command == "bisect" else environment.name
        environment = replace(environment, env=_environment(written, name).env)
    return replace(job, environments=(environment,))


def _environment(job: Job, name: str) -> Environment:
    found = {each.name: each for each in job.environments}
    if name not in found:
        raise UserError(f"{job.path}: {unknown('environment', name, found)}")
    return found[name]


def _differences(stored: dict[Any, Any], now: dict[Any, Any]) -> list[Difference]:
    """Between two SKUs too."""
    old, new = (
        pd.DataFrame([{key: row[key] for key in STACK_COLUMNS}]).assign(device_name="")
        for row in (stored, now)
    )
    return differences(old, new) if stored["device_name"] else []
