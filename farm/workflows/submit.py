"""Running a job: from its file to rows in the store."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from farm import __version__
from farm.model.errors import Incomplete
from farm.model.manifest import Manifest
from farm.model.plan import Plan
from farm.model.result import Result, Setback, Status
from farm.model.settings import DeviceKind
from farm.spec.environments import check_paths
from farm.spec.job import Job
from farm.spec.planner import make_plan
from farm.store.location import Store, locate_store
from farm.workflows.plan import plan_job

if TYPE_CHECKING:
    from farm.analysis.summary import Summary

__all__ = ["Observer", "Run", "submit"]


class Observer:
    """Told of a run's progress. This one ignores it."""

    def started(self, manifest: Manifest, plan: Plan) -> None:
        pass

    def received(self, results: Sequence[Result]) -> None:
        """Called about twice a second or more, with no results if none have come."""


@dataclass(frozen=True)
class Run:
    run_id: str
    store: Store
    summary: "Summary"
    stopped_by: str | None
    """Why the run ended early, if it did."""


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
) -> Run:
    """Raises UserError for bad input, and Incomplete if no run could begin or be stored."""
    kind: DeviceKind | None = "cpu" if cpu_workers else "gpu" if address else None
    job, plan = plan_job(job_path, kind=kind, param_mask=param_mask, keywords=keywords)
    settings = replace(job.settings, verify=verify, time=time)
    target, observer, stopped_by = locate_store(store), observer or Observer(), None
    if not address:
        for environment in job.environments:
            check_paths(job.path, environment)
    if not verify and not time:
        raise Incomplete("with --no-verify and --no-time, nothing would be verified or timed")

    # Ray and pandas take over a second to load, and a mistake in the job need not wait for them.
    from farm.analysis.summary import SUMMARY_COLUMNS, summarize
    from farm.cluster.crew import hire
    from farm.cluster.session import session
    from farm.store.reader import read_rows
    from farm.store.selector import check_labels
    from farm.store.writer import check_writable, write_run

    check_labels(labels or {})
    check_writable(target)
    with ExitStack() as stack:
        capacity = stack.enter_context(session(address, cpu_workers))
        if capacity.kind != plan.kind:
            plan = make_plan(job, capacity.kind, param_mask, keywords)
        backends = {entry.case.backend for entry in plan.entries}
        crew = stack.enter_context(hire(capacity, job.environments, settings, backends))
        manifest = replace(
            _manifest(job, plan),
            settings=settings,
            fingerprints=crew.fingerprints,
            param_mask=None if param_mask is None else hex(param_mask),
            keywords=keywords,
            labels=dict(labels or {}),
        )
        planned = chain(plan.entries, (entry for entry, _ in plan.skipped))
        writer = stack.enter_context(write_run(target, manifest, planned))
        try:
            observer.started(manifest, plan)
            crew.add(plan.entries)
            for results in chain(_skipped(job, plan), crew.results()):
                writer.append(results)
                observer.received(results)
        except (KeyboardInterrupt, Incomplete) as stop:
            stopped_by = str(stop) or "interrupted"

    rows = read_rows(target, [manifest.run_id], SUMMARY_COLUMNS)
    summary = summarize(rows, missing=manifest.planned_rows - len(rows))
    return Run(manifest.run_id, target, summary, stopped_by)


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
    )


def _skipped(job: Job, plan: Plan) -> Iterator[list[Result]]:
    for entry, reason in plan.skipped:
        setback = Setback(Status.SKIPPED, reason)
        yield [Result(entry, environment.name, None, setback) for environment in job.environments]
