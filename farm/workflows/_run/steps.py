"""The steps of a run, in the order in which `submit.run_job` calls them."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import chain

from farm.analysis.history.outlier_devices import survey_burn_in
from farm.analysis.known_issues import ISSUE_COLUMNS
from farm.analysis.references import REFERENCE_COLUMNS, with_shares
from farm.analysis.run.summary import SUMMARY_COLUMNS, in_suite_order, summarize_rows_of
from farm.analysis.run.variants import VARIANT_COLUMNS, passing_variants
from farm.cluster.actor import WorkerSpec
from farm.cluster.pool.targets import stored_coverage
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.runtime import Capacity
from farm.cluster.scheduler import Assignment, Scheduler
from farm.cluster.startup import start_scheduler
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import Platform, caveats
from farm.model.run.fleet import Coverage, Target, combined_limit
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import FAILING
from farm.model.run.row_counts import missing_rows
from farm.model.text import listed
from farm.spec.job import Job
from farm.store.audit import audit_rows
from farm.store.files import check_writable
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.terms import check_labels
from farm.store.writer import RunWriter, continue_run, write_run
from farm.workflows._load.burn_in import burn_in_rows
from farm.workflows._run.assign import Assigner
from farm.workflows._run.confirm import Confirmer
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.outcome import Run
from farm.workflows._run.plans import Plans
from farm.workflows._run.resume import ResumedRun

__all__ = [
    "check_store",
    "mark_running",
    "open_writer",
    "recording_a_failed_start",
    "recording_the_end",
    "run_first_pass",
    "start_devices",
    "summarize_run",
]

# Python collects garbage after 700 new objects by default, which is a few dozen results.
_OBJECTS_PER_COLLECTION = 50_000


def check_store(store: Store, options: SubmitOptions) -> None:
    """Raise UserError if the store cannot be written, or if a label is not valid."""
    check_labels(options.labels)
    check_writable(store)


def start_devices(
    capacity: Capacity,
    job: Job,
    plans: Plans,
    writer: RunWriter,
    bundle: bytes | None,
    resumed: ResumedRun | None,
) -> AbstractContextManager[Scheduler]:
    """Start the actors that the plan needs. If all its backends run on a CPU, they take no GPU."""
    plan, manifest = plans.first, writer.manifest
    if all(job.backends.get(backend) == "cpu" for backend in plan.backend_skus()):
        capacity = replace(capacity, kind="cpu")

    @cache
    def spec_for(platform: Platform) -> WorkerSpec:
        backends, skus = _backends(job, plans.of(platform), capacity.kind == "gpu")
        return WorkerSpec(job.environments, manifest.settings, backends, bundle, skus)

    def add_plan(other: Plan) -> None:
        if resumed:
            resumed.check_plan(other)
        writer.add_plan(other)

    plans.on_added = add_plan
    screened = [suite for suite in plan.suites if suite.every_gpu and not suite.disabled]
    rules = replace(
        job.fleet,
        screened=frozenset(suite.name for suite in screened),
        screened_skus=combined_limit(suite.skus for suite in screened),
    )

    def record_targets(coverage: Coverage) -> None:
        for target in coverage.targets:
            plans.on(target.sku)
        writer.revise(replace(writer.manifest, coverage=coverage))
        writer.flush()

    return start_scheduler(
        RayRuntime(capacity),
        spec_for(plan.platform),
        rules,
        spec_for=spec_for,
        keep_devices=manifest.baseline is not None or len(job.judged_environments) > 1,
        resumed=stored_coverage(manifest) if resumed else None,
        unfinished=resumed.unfinished_targets if resumed else (),
        on_discovery=None if resumed else record_targets,
    )


def _backends(
    job: Job, plan: Plan, on_gpus: bool
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """Return the backends that the plan's workers load, and the SKUs that need each."""
    skus = plan.backend_skus()
    on_device = [backend for backend in skus if job.backends.get(backend) != "cpu"]
    if not on_gpus or len(on_device) == len(skus) > 0:
        return tuple(skus), skus
    # A worker finds its GPU through a backend, so it must not be left with CPU backends alone.
    if not on_device:
        return (*skus, plan.platform.backend), {}
    return tuple(skus), {} if all(skus[each] for each in on_device) else skus


@contextmanager
def recording_a_failed_start(writer: RunWriter) -> Iterator[None]:
    """If the block raises, record the reason in the manifest, and let the error pass."""
    try:
        yield
    except (KeyboardInterrupt, Incomplete, UserError) as stop:
        writer.revise(replace(writer.manifest, stopped_by=str(stop) or "interrupted"))
        raise


def mark_running(writer: RunWriter, scheduler: Scheduler, resumed: ResumedRun | None) -> Manifest:
    """Store and return the manifest with the devices. A new run starts when these are ready."""
    started_at = writer.manifest.started_at if resumed else datetime.now(UTC)
    running = replace(
        writer.manifest, started_at=started_at, state="running", finished_at=None, stopped_by=None
    )
    writer.revise(_with_fleet(running, scheduler))
    writer.flush()
    return writer.manifest


def open_writer(
    store: Store, manifest: Manifest, plan: Plan, resumed: ResumedRun | None
) -> AbstractContextManager[RunWriter]:
    """Create the run in the store, or reopen it."""
    if resumed:
        return continue_run(resumed.lease, manifest)
    return write_run(store, manifest, plan.all_entries)


@contextmanager
def recording_the_end(
    writer: RunWriter, scheduler: Scheduler, observer: Observer
) -> Iterator[None]:
    """Record in the manifest why the run stopped early or lacks rows, if it does.

    An interrupt or a lost cluster ends the block without an exception, so that the results so far
    are kept and reported.
    """
    stopped_by = None
    try:
        with _reduced_garbage_collection():
            yield
        _update_manifest(writer, scheduler, observer)
        stopped_by = "; ".join(scheduler.gaps) or None
    except (KeyboardInterrupt, Incomplete, UserError) as stop:
        stopped_by = str(stop) or "interrupted"
        if isinstance(stop, UserError) and not scheduler.fingerprints:
            raise
    finally:
        writer.revise(replace(_with_fleet(writer.manifest, scheduler), stopped_by=stopped_by))
    writer.flush()


@contextmanager
def _reduced_garbage_collection() -> Iterator[None]:
    """Keep the collector from scanning the plan and the modules, and make it run less often."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def run_first_pass(
    scheduler: Scheduler, assigner: Assigner, writer: RunWriter, observer: Observer
) -> None:
    """Run every case once on every target, retry the failures, and store the results."""

    def assign(target: Target) -> Assignment:
        assignment = assigner.assign(target, scheduler.devices)
        observer.assigned(list(chain.from_iterable(assignment.cases.values())))
        return assignment

    for results in scheduler.run(assign):
        if scheduler.has_changed():
            _update_manifest(writer, scheduler, observer)
        writer.append(results)
        observer.waiting(scheduler.waits)
        observer.received(results)


def summarize_run(
    store: Store, manifest: Manifest, confirmer: Confirmer, stopped_by: str | None
) -> Run:
    """Read the run's rows back from the store, and return its outcome."""
    columns = {*SUMMARY_COLUMNS, *(ISSUE_COLUMNS if manifest.known_issues else ())}
    columns.update(REFERENCE_COLUMNS if manifest.references else ())
    try:
        # The axes would double a large run's memory, and only failures need them.
        if read_rows(store, [manifest.run_id], ["status"])["status"].isin(FAILING).any():
            columns.update(VARIANT_COLUMNS)
        rows = read_rows(store, [manifest.run_id], list(columns))
        counts = audit_rows(store, [manifest])
        comparisons = confirmer.comparisons(manifest)
        sustained_rows = burn_in_rows(store, manifest)
    except UserError as error:
        raise Incomplete(stopped_by or str(error)) from None
    rows = in_suite_order(rows, manifest.suites)
    rows["passing_variants"] = passing_variants(rows)
    summary = summarize_rows_of(manifest, rows, missing_rows(counts))
    stopped_by = stopped_by or next((each.problem for each in counts if each.duplicates), None)
    notes = [f"Suite {s.name} is disabled: {s.disabled}" for s in manifest.suites if s.disabled]
    notes += (
        f"Suite {suite.name} did not run: {suite.limit}, but the run has "
        f"{listed(sorted(manifest.planned_skus))}."
        for suite in manifest.unmatched_suites
    )
    if len(sustained_rows) and not manifest.settings.time:
        notes.append("With --no-time, no device was put under sustained load.")
    notes += confirmer.notes
    if not comparisons:
        notes += caveats(sorted(manifest.skus))
    # A comparison has its own table of speeds.
    needs_speeds = manifest.references and not comparisons
    speeds = with_shares(rows, manifest.references) if needs_speeds else None
    return Run(
        *(manifest.run_id, store, summary, stopped_by, comparisons, notes, manifest.incidents),
        speeds=speeds,
        rows=rows[list(SUMMARY_COLUMNS)],
        burn_in=survey_burn_in(sustained_rows, manifest),
    )


def _update_manifest(writer: RunWriter, scheduler: Scheduler, observer: Observer) -> None:
    writer.revise(_with_fleet(writer.manifest, scheduler))
    observer.changed(writer.manifest)


def _with_fleet(manifest: Manifest, scheduler: Scheduler) -> Manifest:
    return replace(
        manifest,
        fingerprints=list(dict.fromkeys([*manifest.fingerprints, *scheduler.fingerprints])),
        coverage=scheduler.coverage,
        incidents=tuple(dict.fromkeys([*manifest.incidents, *scheduler.incidents])),
        waiting_for=tuple(wait.what for wait in scheduler.waits),
    )
