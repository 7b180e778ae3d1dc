"""Running a job: from its file to rows in the store, and to a verdict."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from farm import __version__
from farm.model.errors import ExitCode, Incomplete
from farm.model.manifest import Manifest
from farm.model.plan import Plan
from farm.model.result import Result, Setback, Status
from farm.model.settings import DeviceKind
from farm.spec.environments import check_paths
from farm.spec.job import Job
from farm.spec.planner import make_plan
from farm.store.location import Store, locate_store
from farm.workflows.observer import Observer
from farm.workflows.plan import plan_job

if TYPE_CHECKING:
    from farm.analysis.comparison import Comparison
    from farm.analysis.summary import Summary

__all__ = ["Observer", "Run", "submit"]


@dataclass(frozen=True)
class Run:
    run_id: str
    store: Store
    summary: "Summary"
    stopped_by: str | None
    """Why the run ended early, if it did."""
    comparisons: Sequence["Comparison"] = ()
    """The first environment against the baseline, and each other one against the first."""
    notes: Sequence[str] = ()

    @property
    def exit_code(self) -> ExitCode:
        """With comparisons, a failure of the baseline's alone is none of the run's."""
        codes = {each.exit_code for each in self.comparisons} or {self.summary.exit_code}
        if ExitCode.FAILED in codes:
            return ExitCode.FAILED
        whole = self.summary.complete and not self.stopped_by
        return max(codes) if whole else ExitCode.INCOMPLETE

    @property
    def headlines(self) -> list[str]:
        """Those of the comparisons, and the run's own if it is not whole."""
        lines = [
            f"{each.candidate.selector} against {each.base.selector}. {each.headline}"
            for each in self.comparisons
        ]
        if not self.summary.complete or self.stopped_by:
            lines.append(f"The run is incomplete: {self.stopped_by or self.summary.tally}.")
        return lines


def submit(
    job_path: str | Path,
    *,
    store: str | Path | None = None,
    address: str | None = None,
    cpu_workers: int | None = None,
    labels: Mapping[str, str] | None = None,
    param_mask: int | None = None,
    keywords: str | None = None,
    verify: bool = True,
    time: bool = True,
    observer: Observer | None = None,
    baseline: str | None = None,
) -> Run:
    """Raises UserError for bad input, and Incomplete if no run could begin or be stored."""
    kind: DeviceKind | None = "cpu" if cpu_workers else "gpu" if address else None
    job, plan = plan_job(job_path, kind=kind, param_mask=param_mask, keywords=keywords)
    target, observer, stopped_by = locate_store(store), observer or Observer(), None
    if not address:
        for environment in job.environments:
            check_paths(job.path, environment)
    if not verify and not time:
        raise Incomplete("with --no-verify and --no-time, nothing would be verified or timed")

    # Ray and pandas take over a second to load, and a mistake in the job need not wait for them.
    from farm.cluster.crew import hire
    from farm.cluster.session import session
    from farm.store.selector import check_labels
    from farm.store.writer import check_writable, write_run
    from farm.workflows.judge import Judge
    from farm.workflows.sides import Chooser

    check_labels(labels or {})
    check_writable(target)
    if baseline is not None:
        Chooser(target).runs_before(baseline, _manifest(job, plan))
    with ExitStack() as stack:
        capacity = stack.enter_context(session(address, cpu_workers))
        if capacity.kind != plan.kind:
            plan = make_plan(job, capacity.kind, param_mask, keywords)
        settings = replace(job.settings_on(plan.kind), verify=verify, time=time)
        backends = {entry.case.backend for entry in plan.entries}
        observer.loading(job.environments)
        crew = stack.enter_context(hire(capacity, job.environments, settings, backends))
        manifest = replace(
            _manifest(job, plan),
            settings=settings,
            fingerprints=crew.fingerprints,
            param_mask=None if param_mask is None else hex(param_mask),
            keywords=keywords,
            labels=dict(labels or {}),
        )
        judge = Judge(target, manifest, baseline)
        planned = chain(plan.entries, (entry for entry, _ in plan.skipped))
        writer = stack.enter_context(write_run(target, manifest, planned))
        try:
            observer.started(manifest, plan)
            judge.assign(crew, plan.entries)
            for results in chain(_skipped(job, plan), crew.results()):
                writer.append(results)
                observer.received(results)
            judge.confirm(crew, writer, plan.entries, observer)
        except (KeyboardInterrupt, Incomplete) as stop:
            stopped_by = str(stop) or "interrupted"
    summary = _summary(target, manifest)
    return Run(manifest.run_id, target, summary, stopped_by, judge.comparisons(), judge.notes)


def _summary(store: Store, run: Manifest) -> "Summary":
    from farm.analysis.summary import SUMMARY_COLUMNS, summarize
    from farm.analysis.waivers import ISSUE_COLUMNS
    from farm.store.reader import read_rows

    columns = {*SUMMARY_COLUMNS, *(ISSUE_COLUMNS if run.known_issues else ())}
    rows = read_rows(store, [run.run_id], list(columns))
    return summarize(rows, run.planned_rows - len(rows), run.known_issues)


def _manifest(job: Job, plan: Plan) -> Manifest:
    now = datetime.now(UTC)
    return Manifest(
        run_id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        started_at=now,
        job=job.name,
        job_path=str(job.path.absolute()),
        job_text=job.text,
        settings=job.settings,
        environments=tuple(environment.name for environment in job.environments),
        suites=plan.suites,
        fingerprints=[],
        farm_version=__version__,
        criteria=job.criteria,
        known_issues=job.known_issues,
    )


def _skipped(job: Job, plan: Plan) -> Iterator[list[Result]]:
    for entry, reason in plan.skipped:
        setback = Setback(Status.SKIPPED, reason)
        yield [Result(entry, environment.name, None, setback) for environment in job.environments]
