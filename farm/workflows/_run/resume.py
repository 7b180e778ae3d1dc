"""Taking up a run that was cut short."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pandas as pd

from farm.devices.discovery import local_kind
from farm.model.errors import UserError
from farm.model.run.attempt import Recurrence
from farm.model.run.fleet import Target
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import FAILING, Status
from farm.model.run.settings import DeviceKind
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
    """What the store has of the run."""

    manifest: Manifest
    lease: Lease
    done: dict[str, set[str]]
    """Case ids by the name of their target. A case's rows are stored all together or not at all."""
    not_retried: pd.DataFrame
    """The failures that are still to be tried again."""
    counts: Counter[Status]

    @property
    def is_finished(self) -> bool:
        return (
            self.manifest.state == "complete" and self.counts.total() == self.manifest.planned_rows
        )

    @property
    def unfinished_targets(self) -> set[Target]:
        """The shared targets that lack rows."""
        cases: Counter[bool] = Counter()
        for suite in self.manifest.suites:
            cases[suite.every_gpu] += suite.kept + suite.skipped
        return {
            target.shared
            for target in self.manifest.coverage.targets
            if len(self.done.get(target.name, ())) < cases[target.card is not None]
        }

    def check_plan(self, plan: Plan) -> None:
        if plan.suites != self.manifest.suites:
            raise UserError(
                f"cannot resume {self.manifest.run_id}: this gemm-farm plans other cases"
            )


def original_options(
    store: Store, options: SubmitOptions, job: Job
) -> tuple[SubmitOptions, DeviceKind]:
    """The order with the options that the run began with, and the run. Raises UserError."""
    run = select_one(store, str(options.resume))
    refusal = f"cannot resume {run.run_id}"
    if run.kind is None:
        raise UserError(f"{refusal}: an earlier gemm-farm made it, which recorded no targets")
    if run.command == "bisect":
        raise UserError(f"{refusal}: it is a step of a bisection; bisect again, with nearer ends")
    old, new = ({"name": n, **tomllib.loads(t)} for n, t in _texts(run, job))
    if changed := [key for key in old | new if key != "fleet" and old.get(key) != new.get(key)]:
        raise UserError(f"{refusal}: {job.path} has changed, in: {listed(changed)}")
    if _patterns(old) != _patterns(new):
        raise UserError(f"{refusal}: {job.path} has changed, in: fleet.skus")
    variables = {environment.name: environment.variables for environment in job.environments}
    if any(each.variables != variables[each.environment] for each in run.fingerprints):
        raise UserError(f"{refusal}: {job.path} has changed, in: a value of env")
    if options.cpu_workers and run.kind == "gpu":
        raise UserError(f"{refusal} with --cpu-workers: it ran on GPUs")
    is_local = not options.address
    if run.kind == "gpu" and run.state != "complete" and is_local and local_kind() == "cpu":
        raise UserError(f"{refusal}: it ran on GPUs, and there is none here")
    mask = None if run.param_mask is None else int(run.param_mask, 16)
    given = {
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
    if other := [option for option, differs in given.items() if differs]:
        raise UserError(f"{refusal}: it began without this {other[0]}; leave the option out")
    kept = replace(options, param_mask=mask, keywords=run.keywords, baseline=run.baseline)
    kept = replace(kept, instance_index=run.instance_index, include_disabled=run.include_disabled)
    settings = run.settings
    return replace(kept, run_id=run.run_id, verify=settings.verify, time=settings.time), run.kind


@contextmanager
def take_over(store: Store, run_id: str) -> Iterator[ResumedRun]:
    """The cases of a damaged part count as not run."""
    with take_lease(store, run_id) as lease:
        repair(store, run_id)
        rows = read_rows(store, [run_id], _COLUMNS)
        settled = rows["recurrence"].notna() & (rows["recurrence"] != Recurrence.FLAKY_OR_CARD)
        yield ResumedRun(
            read_manifest(store, run_id),
            lease,
            {str(target): set(ids) for target, ids in rows.groupby("target")["case_id"]},
            rows[rows["status"].isin(FAILING) & ~settled],
            Counter(
                {Status(str(status)): n for status, n in rows["status"].value_counts().items()}
            ),
        )


def _texts(run: Manifest, job: Job) -> list[tuple[str, str]]:
    """The values of `env` are in neither. The fingerprints have a hash of them."""
    return [(run.job, run.job_text), (job.name, job.public_text)]


def _patterns(tables: dict[str, dict[str, object]]) -> object:
    """The rest of [fleet] changes no row, and a longer wait may be just what the run needs."""
    return tables.get("fleet", {}).get("skus")
