"""Running a job: from its file to rows in the store, and to a verdict."""

from collections.abc import Mapping
from pathlib import Path

from farm.devices.discovery import local_kind
from farm.model.errors import UserError
from farm.model.run.settings import DeviceKind
from farm.spec.tables.environments import check_paths
from farm.store.location import locate_store
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.outcome import Run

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
    """Raises UserError for bad input, and Incomplete if no run could begin or be stored."""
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
    job, store = options.job(), locate_store(options.store)
    kind: DeviceKind = "cpu" if options.cpu_workers else "gpu" if options.address else local_kind()
    # Ray and pandas take over a second to load, and a mistake in the job need not wait for them.
    if options.resume is not None:
        from farm.workflows._run.resume import as_begun

        options, run = as_begun(store, options, job)
        if (run.kind, kind) == ("gpu", "cpu") and run.state != "complete":
            raise UserError(f"cannot resume {run.run_id}: it ran on GPUs, and there is none here")
        kind = run.kind or kind
    plan = options.plan(job, kind)
    bundle = options.bundle(job)
    if not options.address:
        for environment in job.environments:
            check_paths(job.path, environment)
    from farm.workflows._run.execute import conduct

    return conduct(options, job, plan, store, observer, bundle)
