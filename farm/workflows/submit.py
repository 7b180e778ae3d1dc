"""Runs a job: from its file to rows in the store, and to a decision."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from farm.cluster.lazy_session import LazySession
from farm.model.errors import Incomplete
from farm.store.location import locate_store
from farm.workflows._run.new_run import check_environments, new_manifest
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.outcome import Run
from farm.workflows._run.plans import Plans

__all__ = ["Observer", "Run", "run_job", "submit"]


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
    resume: str | None = None,
    instance_index: int | None = None,
    include_disabled: bool = False,
    setups: int | str | None = None,
) -> Run:
    """Verify and time a job's cases, store the results, and compare its environments.

    The keywords are the options of `farm submit`. `observer` is notified of progress.

    A failure or a regression raises nothing: see `Run.exit_code`. Raises UserError for bad input,
    and Incomplete if the run could not start or could not be stored.
    """
    options = SubmitOptions(
        Path(job_path),
        store=str(store) if store else None,
        address=address,
        cpu_workers=cpu_workers,
        labels=dict(labels or {}),
        param_mask=param_mask,
        keywords=keywords,
        verify=verify,
        time=time,
        baseline=baseline,
        resume=resume,
        instance_index=instance_index,
        include_disabled=include_disabled,
        setups=setups,
    )
    return run_job(options, observer or Observer())


def run_job(options: SubmitOptions, observer: Observer) -> Run:
    """Do the whole of a run. `submit`, `tune`, `hunt` and `bisect` all come through here."""
    job, store = options.read_job(), locate_store(options.store)
    kind, platforms = options.required_kind(job), None
    if options.resume is not None:
        from farm.workflows._run.resume import original_options

        options, platform = original_options(store, options, job)
        kind, platforms = platform.kind, [platform]
    bundle = options.bundle(job)
    check_environments(store, options, job)

    started = False
    try:
        # The cluster is closed first, so that its devices are free while a large run is compacted.
        with ExitStack() as storage, LazySession(options.address, options.cpu_workers, kind) as ray:
            # If only the cluster knows the kind of device, `ray.platforms` joins it.
            plans = Plans(options, job, platforms or ray.platforms)
            plan = plans.first

            # These load Ray and pandas, which takes over a second, so they follow the planning.
            from farm.workflows._load.run_comparisons import check_baseline, load_baseline
            from farm.workflows._run import steps
            from farm.workflows._run.assign import Assigner
            from farm.workflows._run.confirm import Confirmer
            from farm.workflows._run.k_phases import with_k_phases
            from farm.workflows._run.resume import take_over

            # Describe the run, or take over a stored one.
            steps.check_store(store, options)
            resumed = (
                storage.enter_context(take_over(store, options.run_id)) if options.resume else None
            )
            manifest = resumed.manifest if resumed else new_manifest(options, job, plan)
            if resumed and resumed.is_finished:
                confirmer = Confirmer(store, load_baseline(store, manifest))
                return steps.summarize_run(store, manifest, confirmer, stopped_by=None)
            if resumed:
                resumed.check_plan(plan)
            elif not job.k_phase_written:
                manifest = with_k_phases(store, manifest, options.derived_from or job.name)
            check_baseline(store, manifest)

            # Store the run before its environments load, so that a failure to load is not lost.
            capacity = ray.capacity
            writer = storage.enter_context(steps.open_writer(store, manifest, plan, resumed))

            # Start one actor per device, and load the environments in each.
            with steps.recording_a_failed_start(writer):
                observer.loading(job.environments)
                scheduler = ray.enter_context(
                    steps.start_devices(capacity, job, plans, writer, bundle, resumed)
                )
                manifest = steps.mark_running(writer, scheduler, resumed)
                baseline = load_baseline(store, manifest)
            confirmer, started = Confirmer(store, baseline, job.environments), True

            # Run every case once, and then measure the suspects again.
            observer.started(manifest, plans.largest(manifest.planned_skus))
            if resumed:
                observer.resumed(resumed.counts)
            with steps.recording_the_end(writer, scheduler, observer):
                assigner = Assigner(plans, baseline, resumed)
                steps.run_first_pass(scheduler, assigner, writer, observer)
                confirmer.confirm(scheduler, writer, assigner, observer)
        stopped_by = writer.manifest.stopped_by
    except Incomplete as error:
        # Once the run has started, an error while closing it must not hide its results.
        if not started:
            raise
        stopped_by = str(error)
    return steps.summarize_run(store, writer.manifest, confirmer, stopped_by)
