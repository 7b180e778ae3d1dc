"""Chooses the runs that determine the overall status."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta

from farm.model.run.manifest import Manifest

__all__ = ["current_runs", "last_complete_runs"]

# Runs that started within this time of the newest run are judged together, because one night can
# have runs of several jobs and SKUs.
_CURRENT_WINDOW = timedelta(hours=24)


def current_runs(runs: Sequence[Manifest], scheduled: Collection[str] = ()) -> list[Manifest]:
    """Return the runs that determine the overall status. Both lists are sorted oldest first.

    These are the runs that started within 24 hours of the newest one, and those whose ids are in
    `scheduled`, unless a later run supersedes them. If one of them is filtered or unfinished, its
    job's last complete and unfiltered run is included too, however old it is.
    """
    recent = [
        run
        for run in runs
        if runs[-1].started_at - run.started_at < _CURRENT_WINDOW or run.run_id in scheduled
    ]
    run_ids = {run.run_id for run in recent}
    for (job, sku), complete_run in last_complete_runs(runs).items():
        # A run that has not found its devices yet has no SKUs, and so counts for every SKU.
        if any(run.job == job and not run.whole and sku in (run.skus or {sku}) for run in recent):
            run_ids.add(complete_run.run_id)
    included = [run for run in runs if run.run_id in run_ids]
    return [
        run
        for position, run in enumerate(included)
        if not any(_supersedes(later, run) for later in included[position + 1 :])
    ]


def last_complete_runs(runs: Sequence[Manifest]) -> dict[tuple[str, str], Manifest]:
    """Return the newest complete and unfiltered run of each job and SKU."""
    return {(run.job, sku): run for run in runs if run.whole for sku in run.skus}


def _supersedes(later: Manifest, run: Manifest) -> bool:
    """Return whether `later` repeated all of `run`: its cases, environments and targets."""

    def driver_counts(each: Manifest) -> Counter[object]:
        """Count the drivers of each environment and SKU. A canary adds one. An upgrade does not."""
        devices = (fingerprint.device for fingerprint in each.fingerprints)
        targets = {(device.device_name, device.driver_version) for device in devices}
        return Counter([(name, sku) for sku, _ in targets for name in each.environments])

    covers_targets = driver_counts(later) >= driver_counts(run) and later.skus >= run.unreached_skus
    covers_environments = set(later.environments) >= set(run.environments)
    return later.repeats(run) and covers_targets and covers_environments
