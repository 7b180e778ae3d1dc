"""The comparisons that a run ends with: of its environments, its baseline and its canaries."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from farm.analysis.canary import canaries, is_canary
from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import Side
from farm.model.errors import NoMatch
from farm.model.run.manifest import Manifest
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.selector import Selection
from farm.workflows._load.read_side import check_comparable, fingerprints_of, load_side
from farm.workflows._load.run_selection import RunSelector

__all__ = ["check_baseline", "compare_run", "load_baseline"]


def check_baseline(store: Store, run: Manifest) -> None:
    """Raise UserError if the run's baseline selector finds nothing. It reads no rows."""
    if run.baseline is not None:
        if not (runs := list_runs(store)):
            raise NoMatch(f"the store {store.root} has no runs yet; submit once without --baseline")
        RunSelector(store, run, runs).runs_before(run.baseline, run)


def load_baseline(store: Store, run: Manifest, runs: Sequence[Manifest] = ()) -> Side | None:
    """Load the stored baseline that the run names, if any. Raises UserError if it is unusable.

    `runs` are the store's runs, if they have been read already.
    """
    if run.baseline is None:
        return None
    baseline = RunSelector(store, run, runs).baseline_before(run.baseline, run)
    if run.fingerprints:
        check_comparable(baseline.stacks, fingerprints_of(Selection([run], {}), [run]))
    return baseline


def compare_run(store: Store, run: Manifest, baseline: Side | None) -> list[Comparison]:
    """Compare the first environment with the baseline, and each other one with the first.

    Those comparisons leave out references and canaries. A canary's environments are compared with
    each other, and its first environment is compared with the rest of its SKU.
    """
    fingerprints = fingerprints_of(Selection([run], {}), [run])
    canary_drivers = canaries(fingerprints)
    if not run.fingerprints or not (baseline or canary_drivers or run.judged_environments[1:]):
        return []
    sides = [
        load_side(store, f"environment={name}", Selection([run], {"environment": name}))
        for name in run.judged_environments
    ]
    first, *others = (
        _without_canaries(side, fingerprints) if canary_drivers else side for side in sides
    )
    pairs = [(_without_canaries(baseline, baseline.stacks), first)] if baseline else []
    pairs += [(first, other) for other in others]
    driver_pairs = []
    for sku, usual_driver, driver in canary_drivers:
        if sku in run.idle_skus:
            continue
        canary_first, *canary_others = (_on_target(side, sku, driver) for side in sides)
        pairs += [(canary_first, other) for other in canary_others]
        driver_pairs.append((_on_target(sides[0], sku, usual_driver), canary_first))

    compare = partial(
        compare_sides,
        known_issues=run.known_issues,
        partial=run.filtered,
        among=len(pairs) + len(driver_pairs),
    )
    # A canary is always another GPU, so it cannot reach the precision that the job may demand.
    lenient = replace(run.criteria, max_inconclusive=1.0, max_limit=None)
    return [
        *(compare(old, new, run.criteria) for old, new in pairs),
        *(compare(old, new, lenient, of_canary=True) for old, new in driver_pairs),
    ]


def _on_target(side: Side, sku: str, driver: str) -> Side:
    def keep(rows: pd.DataFrame) -> "pd.Series[bool]":
        return (rows["device_name"] == sku) & (rows["driver_version"] == driver)

    narrowed = side.only(keep, f"{side.selector},device={sku},driver={driver}")
    # A canary is another node, so its other GPU needs no warning.
    return replace(narrowed, asked=side.asked | {"driver_version", "device_uuid"})


def _without_canaries(side: Side, fingerprints: pd.DataFrame) -> Side:
    return side.only(lambda rows: ~is_canary(rows, fingerprints), side.selector)
