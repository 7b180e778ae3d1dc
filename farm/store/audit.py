"""Checks the rows in the store against the plans of their runs."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from farm.model.run.manifest import Manifest
from farm.model.run.row_counts import RowCount, missing_manifest
from farm.store.lease import is_alive, with_current_state
from farm.store.location import Store
from farm.store.parts import scan_runs
from farm.store.rows import KEY

__all__ = ["audit_rows", "runs_without_manifest", "warn_about_rows"]

_LOG = logging.getLogger("farm")


def audit_rows(store: Store, runs: Sequence[Manifest]) -> list[RowCount]:
    """Return a count for each run and SKU that lacks planned rows, or has some twice."""
    found = []
    for run in runs:
        # The rows of a run that has ended do not change, so they are counted once per command.
        key = run.run_id, run.finished_at
        if run.state == "running" or key not in store.audits:
            counts = _counts_by_sku(with_current_state(store, run), *_count_rows(store, run))
            store.audits[key] = [each for each in counts if each.problem]
        found += store.audits[key]
    return found


def runs_without_manifest(store: Store) -> list[str]:
    """Return the ids of the runs that have rows or a plan, but no manifest.

    The store's runs must have been listed. A run that is just starting is not included.
    """
    return [
        run_id
        for run_id, has_results in sorted(store.without_manifest.items())
        if has_results or not (is_alive(store, run_id) or store.exists(store.manifest(run_id)))
    ]


def warn_about_rows(store: Store, runs: Sequence[Manifest], *, unfinished: bool = True) -> None:
    """Log a warning for each run that has no manifest, or whose rows do not match its plan.

    Without `unfinished`, there is none for rows that a run has not written.
    """
    for run_id in runs_without_manifest(store):
        _LOG.warning("warning: %s", missing_manifest(run_id))
    for count in audit_rows(store, runs):
        if unfinished or count.lost or count.duplicates:
            _LOG.warning("warning: %s", count.problem)


def _count_rows(store: Store, run: Manifest) -> tuple[Counter[str | None], Counter[str | None]]:
    """Return the number of distinct rows and of duplicates, by the name of their target."""
    keys = scan_runs(store, [run.run_id], columns=list(KEY))
    copies = keys.group_by(KEY).aggregate([([], "count_all")])
    by_target = copies.group_by("target").aggregate([("count_all", "count"), ("count_all", "sum")])
    distinct: Counter[str | None] = Counter()
    duplicates: Counter[str | None] = Counter()
    for each in by_target.to_pylist():
        distinct[each["target"]] = each["count_all_count"]
        duplicates[each["target"]] = each["count_all_sum"] - each["count_all_count"]
    return distinct, duplicates


def _counts_by_sku(
    run: Manifest, distinct: Mapping[str | None, int], duplicates: Mapping[str | None, int]
) -> Iterator[RowCount]:
    """Yield a count for each SKU among the run's targets, and one for all other rows."""
    written = run.planned_rows if run.state == "complete" else run.written_rows or 0
    lost = sum(distinct.values()) < written
    sku_of: dict[str | None, str] = {target.name: target.sku for target in run.coverage.targets}
    planned: defaultdict[str | None, int] = defaultdict(int)
    for target in run.coverage.targets:
        planned[target.sku] += run.cases_of(target) * len(run.environments)
    planned[None] = run.planned_rows - sum(planned.values())
    for sku, rows in planned.items():
        stored, twice = (
            sum(number for target, number in counts.items() if sku_of.get(target) == sku)
            for counts in (distinct, duplicates)
        )
        yield RowCount(run, sku, rows, stored, twice, lost)
