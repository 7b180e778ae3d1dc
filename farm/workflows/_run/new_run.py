"""Describes a new run, and records one that was refused before it could load."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from farm import __version__
from farm.devices.discovery import local_platform
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import CPU
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.spec.job import Job
from farm.store.location import Store
from farm.workflows._run.options import SubmitOptions

__all__ = ["check_environments", "new_manifest"]


def new_manifest(options: SubmitOptions, job: Job, plan: Plan) -> Manifest:
    """Return the manifest of a new run. `steps.mark_running` adds its devices."""
    return Manifest(
        run_id=options.run_id,
        started_at=datetime.now(UTC),
        job=job.name,
        job_path=str(job.path.absolute()),
        job_text=job.public_text,
        settings=replace(job.settings_on(plan.kind), verify=options.verify, time=options.time),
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
        references=job.references,
        platform=plan.platform.name,
    )


def check_environments(store: Store, options: SubmitOptions, job: Job) -> None:
    """Raise UserError if an environment names a missing file, as it does after a failed build.

    If the job has run before, the refusal is stored as a run. Otherwise a gate would go on to judge
    the previous run.
    """
    try:
        options.check_paths(job)
    except UserError as error:
        with suppress(UserError, Incomplete):
            if options.resume is None and store.manifests():
                _record_refusal(store, options, job, str(error))
        raise


def _record_refusal(store: Store, options: SubmitOptions, job: Job, reason: str) -> None:
    from farm.store.manifests import list_runs
    from farm.store.terms import check_labels
    from farm.store.writer import write_run

    if any(run.job == job.name for run in list_runs(store)):
        check_labels(options.labels)
        plan = options.plan(job, CPU if options.cpu_workers else local_platform())
        manifest = replace(new_manifest(options, job, plan), stopped_by=reason)
        with write_run(store, manifest, plan.all_entries):
            pass
