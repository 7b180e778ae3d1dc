"""A checked job's way through the cluster and into the store."""

import gc
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain

from farm import __version__
from farm.analysis.known_issues import ISSUE_COLUMNS
from farm.analysis.run.summary import SUMMARY_COLUMNS, in_suite_order, summarize
from farm.analysis.run.variants import VARIANT_COLUMNS, passing_variants
from farm.cluster.ray.session import session
from farm.cluster.scheduler import Scheduler
from farm.cluster.startup import start_scheduler
from farm.model.errors import Incomplete, UserError
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import FAILING
from farm.model.run.settings import DeviceKind, Settings
from farm.spec.job import Job
from farm.store.files import check_writable
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.selector import check_labels
from farm.store.writer import RunWriter, continue_run, write_run
from farm.workflows._load.sides import RunSelector
from farm.workflows._run.assign import Assigner
from farm.workflows._run.confirm import Confirmer
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.outcome import Run
from farm.workflows._run.resume import ResumedRun, take_over

__all__ = ["conduct", "kind_named"]


def conduct(
    options: SubmitOptions,
    job: Job,
    plan: Plan,
    store: Store,
    observer: Observer,
    bundle: bytes | None = None,
) -> Run:
    check_labels(options.labels)
    check_writable(store)
    writer = None
    try:
        # The cards are freed first, since closing a large run takes a while.
        with ExitStack() as storing, ExitStack() as cluster:
            earlier = (
                storing.enter_context(take_over(store, options.run_id)) if options.resume else None
            )
            run = earlier.run if earlier else _manifest(options, job, plan)
            if earlier and earlier.is_finished:
                return _conclude(store, run, Confirmer(store, run), None)
            if run.baseline is not None:
                RunSelector(store, before=run).runs_before(run.baseline, run)
            plan, scheduler = _muster(cluster, options, job, plan, earlier, observer, bundle)
            run = _with_crew(
                _reopened(run) if earlier else _manifest(options, job, plan), scheduler
            )
            confirmer = Confirmer(store, run)
            planned = chain(plan.entries, (entry for entry, _ in plan.skipped))
            opening = (
                continue_run(earlier.lease, run) if earlier else write_run(store, run, planned)
            )
            writer = storing.enter_context(opening)
            observer.started(run, plan)
            if earlier:
                observer.resumed(earlier.counts)
            _work(plan, scheduler, confirmer, writer, earlier, observer)
        stopped_by = writer.manifest.stopped_by
    except Incomplete as error:
        if writer is None:
            raise
        stopped_by = str(error)
    return _conclude(store, writer.manifest, confirmer, stopped_by)


def _muster(
    cluster: ExitStack,
    options: SubmitOptions,
    job: Job,
    plan: Plan,
    earlier: ResumedRun | None,
    observer: Observer,
    bundle: bytes | None,
) -> tuple[Plan, Scheduler]:
    """The plan for the kind of device that the cluster has, and those devices, loaded."""
    kind = plan.kind if earlier else kind_named(options, job)
    capacity = cluster.enter_context(session(options.address, options.cpu_workers, kind))
    if capacity.kind != plan.kind:
        plan = options.plan(job, capacity.kind)
    if earlier:
        earlier.check_plan(plan)
    backends = {entry.case.backend for entry in plan.entries}
    if all(job.backends.get(backend) == "cpu" for backend in backends):
        capacity = replace(capacity, kind="cpu")
    disabled = {suite.name for suite in plan.suites if suite.disabled}
    observer.loading(job.environments)
    hiring = start_scheduler(
        capacity,
        job.environments,
        earlier.run.settings if earlier else _settings(options, job, plan),
        backends,
        replace(job.fleet, screened=job.fleet.screened - disabled),
        revisits=options.baseline is not None or len(job.environments) > 1,
        earlier=earlier.run.coverage if earlier else None,
        owed=earlier.owed if earlier else (),
        bundle=bundle,
    )
    return plan, cluster.enter_context(hiring)


def _work(
    plan: Plan,
    scheduler: Scheduler,
    confirmer: Confirmer,
    writer: RunWriter,
    earlier: ResumedRun | None,
    observer: Observer,
) -> None:
    def keep_up() -> None:
        writer.revise(_with_crew(writer.manifest, scheduler))
        observer.changed(writer.manifest)

    stopped_by = None
    # A collection that went through the plan and every module would keep all cards waiting.
    gc.freeze()
    try:
        for results in scheduler.results(
            Assigner(plan, scheduler, confirmer, earlier, observer).assign
        ):
            if scheduler.has_news():
                keep_up()
            writer.append(results)
            observer.waiting(scheduler.waiting)
            observer.received(results)
        confirmer.confirm(scheduler, writer, plan.entries, observer)
        keep_up()
        stopped_by = "; ".join(scheduler.shortfall) or None
    except (KeyboardInterrupt, Incomplete, UserError) as stop:
        stopped_by = str(stop) or "interrupted"
        if isinstance(stop, UserError) and not scheduler.fingerprints:
            raise
    finally:
        gc.unfreeze()
        writer.revise(replace(_with_crew(writer.manifest, scheduler), stopped_by=stopped_by))
    writer.flush()


def _conclude(store: Store, run: Manifest, confirmer: Confirmer, stopped_by: str | None) -> Run:
    columns = {*SUMMARY_COLUMNS, *(ISSUE_COLUMNS if run.known_issues else ())}
    try:
        # The axes would double a large run's memory, and only a failure needs them.
        fails = read_rows(store, [run.run_id], ["status"])["status"].isin(FAILING).any()
        rows = read_rows(store, [run.run_id], list(columns.union(VARIANT_COLUMNS if fails else ())))
        comparisons = confirmer.comparisons(run)
    except UserError as error:
        raise Incomplete(stopped_by or str(error)) from None
    rows = in_suite_order(rows, run.suites)
    rows["passing_variants"] = passing_variants(rows)
    summary = summarize(rows, run.planned_rows - len(rows), run.known_issues)
    notes = [f"Suite {s.name} is disabled: {s.disabled}" for s in run.suites if s.disabled]
    notes += confirmer.notes
    return Run(run.run_id, store, summary, stopped_by, comparisons, notes, run.incidents)


def kind_named(options: SubmitOptions, job: Job) -> DeviceKind | None:
    """A cluster whose GPUs are yet to join must not turn a job that names them into a CPU run."""
    of_gpus = any(not pattern.upper().startswith("CPU") for pattern in job.fleet.skus)
    return "gpu" if options.address and of_gpus else None


def _settings(options: SubmitOptions, job: Job, plan: Plan) -> Settings:
    return replace(job.settings_on(plan.kind), verify=options.verify, time=options.time)


def _manifest(options: SubmitOptions, job: Job, plan: Plan) -> Manifest:
    return Manifest(
        run_id=options.run_id,
        started_at=datetime.now(UTC),
        job=job.name,
        job_path=str(job.path.absolute()),
        job_text=job.public_text,
        settings=_settings(options, job, plan),
        environments=tuple(environment.name for environment in job.environments),
        suites=plan.suites,
        fingerprints=[],
        farm_version=__version__,
        param_mask=None if options.param_mask is None else hex(options.param_mask),
        keywords=options.keywords,
        labels=options.labels,
        criteria=job.criteria,
        known_issues=job.known_issues,
        kind=plan.kind,
        baseline=options.baseline,
        command=options.command,
        instance_index=options.instance_index,
        include_disabled=options.include_disabled,
    )


def _reopened(run: Manifest) -> Manifest:
    return replace(run, state="running", finished_at=None, stopped_by=None)


def _with_crew(run: Manifest, scheduler: Scheduler) -> Manifest:
    return replace(
        run,
        fingerprints=list(dict.fromkeys([*run.fingerprints, *scheduler.fingerprints])),
        coverage=scheduler.coverage,
        incidents=tuple(dict.fromkeys([*run.incidents, *scheduler.incidents])),
        waiting_for=tuple(wait.what for wait in scheduler.waiting),
    )
