"""Checks that an incomplete run can be resumed, and takes it over."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pandas as pd

from farm.devices.discovery import local_kind
from farm.model.errors import UserError
from farm.model.platforms import Platform
from farm.model.run.attempt import Recurrence
from farm.model.run.fleet import Target
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import FAILING, Status
from farm.model.text import listed, quoted
from farm.spec.job import Job
from farm.store.lease import Lease, take_lease
from farm.store.location import Store
from farm.store.manifests import read_manifest
from farm.store.parts import repair
from farm.store.reader import read_rows
from farm.store.selector import select_one
from farm.workflows._run.options import SubmitOptions

__all__ = ["ResumedRun", "original_options", "take_over"]

_COLUMNS = ("case_id", "environment", "target", "status", "recurrence", "device_uuid")


@dataclass(frozen=True)
class ResumedRun:
    """The stored state of a run that this submitter has taken over."""

    manifest: Manifest
    lease: Lease
    done: dict[str, set[str]]
    """The ids of the stored cases, by target name. A case has either all its rows or none."""
    not_retried: pd.DataFrame
    """The failing rows that still need a retry."""
    counts: Counter[Status]
    """The number of stored rows per status."""

    @property
    def is_finished(self) -> bool:
        """Whether the run is complete and has all its rows, so that nothing is left to run."""
        return (
            self.manifest.state == "complete" and self.counts.total() == self.manifest.planned_rows
        )

    @property
    def unfinished_targets(self) -> set[Target]:
        """The shared targets (a SKU with a driver) that still lack rows."""
        return {
            target.shared
            for target in self.manifest.coverage.targets
            if len(self.done.get(target.name, ())) < self.manifest.cases_of(target)
        }

    def check_plan(self, plan: Plan) -> None:
        """Raise UserError if the new plan's counts per suite differ from the stored ones."""
        run = self.manifest
        is_first = plan.platform is run.first_platform
        stored = run.suites if is_first else run.other_suites.get(plan.platform.name, plan.suites)
        if plan.suites != stored:
            raise UserError(
                f"cannot resume {self.manifest.run_id}: this version of gemm-farm plans different "
                "cases for the job"
            )


def original_options(
    store: Store, options: SubmitOptions, job: Job
) -> tuple[SubmitOptions, Platform]:
    """Return `options` with the resumed run's id and original settings, and its first platform.

    Raises UserError if the run cannot be resumed, if the job has changed, or if an option
    contradicts the one that the run started with.
    """
    run = select_one(store, str(options.resume))
    refusal = f"cannot resume {run.run_id}"
    if run.kind is None:
        raise UserError(f"{refusal}: it is from an older gemm-farm, which did not record targets")
    if run.command == "bisect":
        raise UserError(
            f"{refusal}: it is a step of a bisection; bisect again, with --good and --bad closer "
            "together"
        )
    old, new = ({"name": name, **tomllib.loads(text)} for name, text in _job_texts(run, job))
    if changed := [key for key in old | new if key != "fleet" and old.get(key) != new.get(key)]:
        included = job.suite_files and {"suite", "known_issue", "ship"}.intersection(changed)
        where = f"{job.path} or in a file that it includes" if included else job.path
        raise UserError(f"{refusal}: {listed(changed)} changed in {where}")
    if _sku_patterns(old) != _sku_patterns(new):
        raise UserError(f"{refusal}: fleet.skus changed in {job.path}")
    variables = {environment.name: environment.variables for environment in job.environments}
    if any(each.variables != variables[each.environment] for each in run.fingerprints):
        raise UserError(f"{refusal}: a value of env changed in {job.path}")
    if options.cpu_workers and run.kind == "gpu":
        raise UserError(f"{refusal} with --cpu-workers: it ran on GPUs")
    is_local = not options.address
    if run.kind == "gpu" and run.state != "complete" and is_local and local_kind() == "cpu":
        raise UserError(f"{refusal}: it ran on GPUs, but this machine has none")
    mask = None if run.param_mask is None else int(run.param_mask, 16)
    conflicts = {
        "--param-mask": options.param_mask not in (None, mask),
        "-k": options.keywords not in (None, run.keywords),
        "--instance-index": options.instance_index not in (None, run.instance_index),
        "--include-disabled": options.include_disabled and not run.include_disabled,
        "--baseline": options.baseline not in (None, run.baseline),
        "--setups": options.setups is not None and job.settings.setups != run.settings.setups,
        "--no-verify": run.settings.verify and not options.verify,
        "--no-time": run.settings.time and not options.time,
        **{f"--label {quoted(k)}": run.labels.get(k) != v for k, v in options.labels.items()},
    }
    if conflicting := [option for option, differs in conflicts.items() if differs]:
        raise UserError(
            f"{refusal}: {conflicting[0]} differs from the run's original options; omit it"
        )
    kept = replace(options, param_mask=mask, keywords=run.keywords, baseline=run.baseline)
    kept = replace(kept, instance_index=run.instance_index, include_disabled=run.include_disabled)
    settings = run.settings
    kept = replace(kept, run_id=run.run_id, verify=settings.verify, time=settings.time)
    return kept, run.first_platform


@contextmanager
def take_over(store: Store, run_id: str) -> Iterator[ResumedRun]:
    """Take the run's lease for the duration of the block, and yield what the store has of the run.

    The cases of a damaged part count as not run. Raises UserError if the run's submitter is alive.
    """
    with take_lease(store, run_id) as lease:
        repair(store, run_id)
        rows = read_rows(store, [run_id], _COLUMNS)
        retried = rows["recurrence"].notna() & (rows["recurrence"] != Recurrence.FLAKY_OR_CARD)
        yield ResumedRun(
            read_manifest(store, run_id),
            lease,
            {str(target): set(ids) for target, ids in rows.groupby("target")["case_id"]},
            rows[rows["status"].isin(FAILING) & ~retried],
            Counter(
                {Status(str(status)): n for status, n in rows["status"].value_counts().items()}
            ),
        )


def _job_texts(run: Manifest, job: Job) -> list[tuple[str, str]]:
    """Return the name and the text of the stored job, and those of the current job.

    Neither text has the values of `env`. Those are compared through their hash in the fingerprints.
    """
    return [(run.job, run.job_text), (job.name, job.public_text)]


def _sku_patterns(tables: dict[str, dict[str, object]]) -> object:
    """Return `skus`, which is the only key of [fleet] that must not change on resuming.

    The other keys affect no row, and the run may need a longer `wait_s` to finish.
    """
    return tables.get("fleet", {}).get("skus")
