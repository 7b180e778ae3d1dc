"""Hunting: random cases on every card, and what they turn up as a job to keep."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm import backends
from farm.analysis.search.failure_groups import FailureGroup, FailureGroups
from farm.cluster.actor import WorkerSpec
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_task_runner
from farm.cluster.task_runner import TaskRunner
from farm.model.errors import ExitCode, Incomplete, UserError
from farm.model.kinds import (
    GEMM,
)
from farm.model.rules.decision import Decision, decide
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import DeviceId, Incident, Target
from farm.model.run.hunt import HuntCounts, HuntFinding
from farm.model.run.settings import DeviceKind
from farm.model.text import counted, listed
from farm.spec.job import Job, read_job
from farm.spec.writing.hunt_job import findings_job
from farm.store.files import check_writable
from farm.store.location import locate_store
from farm.workflows._output_files import check_folder, writing_to
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._tasks.hunt import SearchTask, ShrinkTask, ShrunkFailure
from farm.workflows.submit import run_job

__all__ = ["Hunt", "hunt"]

_USUAL_BACKENDS = {"gpu": ("cublas", "cublaslt"), "cpu": ("blas",)}

_LONGEST_MINUTES = 7 * 24 * 60

# Each costs a new process and some shrinking, and nobody reads more.
_MOST_FINDINGS = 40

_NEWS_SECONDS = 10.0


@dataclass
class Hunt:
    seed: int
    tally: HuntCounts = field(default_factory=HuntCounts)
    seconds: float = 0.0
    """Spent drawing."""
    fingerprints: Sequence[Fingerprint] = ()
    findings: list[HuntFinding] = field(default_factory=list)
    left_out: int = 0
    """Further groups of failures, which were not pursued."""
    waived: Counter[str] = field(default_factory=Counter)
    """Failures, by the reason of their known issue."""
    incidents: Sequence[Incident] = ()
    gaps: list[str] = field(default_factory=list)
    """Why it is incomplete."""
    suite: Path | None = None
    run_id: str | None = None

    @property
    def decision(self) -> Decision:
        confirmed = any(finding.confirmed for finding in self.findings)
        return decide(failed=confirmed, complete=not self.findings and not self.gaps)

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code


def hunt(
    job_path: str | Path | None = None,
    *,
    minutes: float | None = None,
    cases: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    store: str | Path | None = None,
    address: str | None = None,
    cpu_workers: int | None = None,
    observer: Observer | None = None,
) -> Hunt:
    """It ends after `minutes`, or after `cases` on each card. With neither, after one minute."""
    observer = observer or Observer()
    seconds = _seconds(minutes, cases)
    result = Hunt(secrets.randbelow(10**6) if seed is None else seed)
    if not 0 <= result.seed < 2**63:
        raise UserError("a seed is from 0 to 2**63 - 1")
    text = None if job_path else ""
    job = read_job(Path(job_path or "hunt.toml"), backends.catalog(), text, needs_suites=False)
    options = SubmitOptions(
        Path(), str(store) if store else None, address, cpu_workers, command="hunt"
    )
    path = Path(out or f"hunt-{options.run_id}.toml")
    _check_places(job, options, path)
    observer.loading(job.environments)
    with session(address, cpu_workers, options.required_kind(job)) as capacity:
        kind, names = _ground(job, capacity.kind)
        settings = replace(job.settings, seed=result.seed)
        spec = WorkerSpec(job.environments, settings, tuple(names), job.bundle_of(names))
        runtime = RayRuntime(replace(capacity, kind=kind))
        with start_task_runner(runtime, spec, replace(job.fleet, screened=frozenset())) as runner:
            observer.told(f"Hunting with seed {result.seed}, in {listed(names)}.")
            search = SearchTask(str(result.seed), kind, job.pinned, seconds, cases)
            interrupted = _stalk(runner, search, FailureGroups(job.known_issues), result, observer)
        if result.findings:
            with writing_to(path.parent), path.open("x", encoding="utf-8") as file:
                file.write(findings_job(job, path, result.seed, result.findings))
            result.suite = path
        if result.findings and not interrupted:
            _store(replace(options, job_path=path, time=False), result, observer)
    return result


def _seconds(minutes: float | None, cases: int | None) -> float:
    if minutes is not None and not 0 < minutes <= _LONGEST_MINUTES:
        raise UserError(f"a hunt takes more than 0 minutes, and {_LONGEST_MINUTES:,} at most")
    if cases is not None and cases < 1:
        raise UserError("a hunt takes one case or more")
    return 60 * (minutes or (math.inf if cases else 1))


def _check_places(job: Job, options: SubmitOptions, out: Path) -> None:
    check_folder(out.parent)
    if out.exists():
        raise UserError(f"{out} exists; name another file for the findings")
    check_writable(locate_store(options.store))
    options.check_paths(job)


def _ground(job: Job, kind: DeviceKind) -> tuple[DeviceKind, list[str]]:
    """The kind of device, and the backends to hunt in."""
    usual = _USUAL_BACKENDS[kind]
    suites = [suite for suite in job.suites if suite.enabled and suite.case_kind is GEMM]
    named = [name for suite in suites for name in suite.backend or usual]
    wanted = sorted(set(job.pinned.get("backend") or named or usual))
    if all(job.backends.get(name) == "cpu" for name in wanted):
        return "cpu", wanted
    if names := [name for name in wanted if job.backends.get(name, kind) == kind]:
        return kind, names
    raise UserError(f"{job.path}: {listed(wanted)} needs a GPU, and there is none here")


def _stalk(
    runner: TaskRunner,
    search: SearchTask,
    sightings: FailureGroups,
    result: Hunt,
    observer: Observer,
) -> bool:
    """Whether it was cut short. What has been seen is kept then, unconfirmed."""
    caught: dict[FailureGroup, ShrunkFailure] = {}
    try:
        _search(runner, search, sightings, result, observer)
        result.gaps += (f"{each} was not hunted" for each in runner.unreached)
        _pursue(runner, sightings.groups[:_MOST_FINDINGS], caught, observer)
        stopped = False
    except (KeyboardInterrupt, Incomplete) as stop:
        if not result.tally.drawn:
            raise
        result.gaps.append(str(stop) or "interrupted")
        stopped = True
    checked = {ground.environment for ground in result.tally.checked}
    idle = dict.fromkeys(f.environment for f in runner.fingerprints if f.environment not in checked)
    result.gaps += (f"nothing was checked in {name}" for name in idle)
    result.fingerprints, result.incidents = runner.fingerprints, runner.incidents
    result.waived, groups = sightings.waived, sightings.groups
    result.left_out = len(groups[_MOST_FINDINGS:])
    for group in groups[:_MOST_FINDINGS]:
        drawn, shrunk = caught.get(group, [group.smallest[0]] * 2)
        result.findings.append(HuntFinding(drawn, shrunk, group.count, confirmed=group in caught))
    return stopped


def _search(
    runner: TaskRunner,
    search: SearchTask,
    sightings: FailureGroups,
    result: Hunt,
    observer: Observer,
) -> None:
    streams: Counter[Target] = Counter()
    began = told = math.inf

    def task_for(card: DeviceId) -> SearchTask | None:
        """The cards of a SKU draw different cases, and every SKU draws the same."""
        nonlocal began
        began = min(began, now := time.monotonic())
        streams[card.target] += 1
        seed, left = f"{search.seed}/{streams[card.target]}", search.seconds - (now - began)
        return replace(search, seed=seed, seconds=left) if left > 0 else None

    for card, seen in runner.run(task_for, observer.waiting):
        result.tally.add(seen.tally)
        result.seconds = time.monotonic() - began
        sightings.add(card, seen.sightings)
        if time.monotonic() - (told := min(told, time.monotonic())) >= _NEWS_SECONDS:
            told, failures = time.monotonic(), sum(group.count for group in sightings.groups)
            kernels = counted(len(result.tally.kernel_names), "kernel")
            done = f"{result.seconds:.0f} s: {counted(result.tally.checked.total())}"
            observer.told(f"{done}, {kernels}, {counted(failures, 'failure')}")


def _pursue(
    runner: TaskRunner,
    groups: Sequence[FailureGroup],
    caught: dict[FailureGroup, ShrunkFailure],
    observer: Observer,
) -> None:
    def task_for(card: DeviceId) -> ShrinkTask | None:
        own = {place: group.smallest for place, group in enumerate(groups) if group.card == card}
        return ShrinkTask(own) if own else None

    if groups:
        observer.told(f"Confirming and shrinking {counted(len(groups), 'kind')} of failure.")
        for _, (place, quarry) in runner.run(task_for, observer.waiting):
            caught[groups[place]] = quarry


def _store(options: SubmitOptions, result: Hunt, observer: Observer) -> None:
    """Run the job that was written, so that its cases can be replayed."""
    try:
        run = run_job(options, observer)
    except (KeyboardInterrupt, Incomplete) as stop:
        result.gaps.append(f"the findings were not stored: {str(stop) or 'interrupted'}")
        return
    result.run_id = run.run_id
    failures = run.summary.failures
    failed = set(zip(failures["case_id"], failures["environment"], strict=True))
    result.findings = [
        replace(each, confirmed=True) if (each.drawn.case.id, each.environment) in failed else each
        for each in result.findings
    ]
