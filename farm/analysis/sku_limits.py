"""Finds the rows that a suite's `skus` rule out, and leaves them out of comparisons."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from farm.analysis.compare.side import Side
from farm.model.run.manifest import Manifest
from farm.model.run.result import Status
from farm.model.text import listed, quoted

__all__ = ["is_ruled_out", "ruled_out_suites", "without_ruled_out"]

_CASE_ON_SKU = ["case_id", "device_name"]


def is_ruled_out(rows: pd.DataFrame, runs: Sequence[Manifest]) -> "pd.Series[bool]":
    """Return whether each row's suite is limited to other SKUs, in all the jobs that have it.

    The newest run of a job on a SKU decides. `runs` must be sorted oldest first.
    """
    keys = [(sku, name) for sku, names in ruled_out_suites(runs).items() for name in names]
    if not keys:
        return pd.Series(False, rows.index)
    return pd.Series(_keys(rows, ["device_name", "suite"]).isin(keys), rows.index)


def ruled_out_suites(runs: Sequence[Manifest]) -> dict[str, list[str]]:
    """Return the names of the suites that `is_ruled_out` finds, for each SKU that has any."""
    found = {}
    for sku, newest in _newest_by_sku(runs).items():
        suites = [suite for run in newest for suite in run.suites if not suite.disabled]
        allowed = {suite.name for suite in suites if suite.runs_on(sku)}
        if names := [suite.name for suite in suites if suite.name not in allowed]:
            found[sku] = list(dict.fromkeys(names))
    return found


def without_ruled_out(base: Side, candidate: Side) -> tuple[Side, Side]:
    """Leave out the cases that the candidate's job limits to other SKUs, from both sides.

    They are not missing, even if the baseline ran them before their suite was limited.
    """
    if not ruled_out_suites(base.runs) and not ruled_out_suites(candidate.runs):
        return base, candidate
    old, new = base.rows, candidate.rows
    ruled_out = is_ruled_out(new, candidate.runs)
    # A case may be in another suite in the baseline, or in a second suite in the candidate.
    old_cases, new_cases = _keys(old, _CASE_ON_SKU), _keys(new, _CASE_ON_SKU)
    unwanted = is_ruled_out(old, candidate.runs) | old_cases.isin(new_cases[ruled_out.to_numpy()])
    unwanted &= ~old_cases.isin(new_cases[~ruled_out.to_numpy()])
    unwanted |= is_ruled_out(old, base.runs) & (old["status"] == Status.SKIPPED)

    newest = _newest_by_sku(candidate.runs)
    idle = [sku for sku, runs in newest.items() if all(sku in run.idle_skus for run in runs)]
    shown = set(candidate.stacks["device_name"])
    notes = [
        f"Not run on {sku}, as limited to other SKUs: {listed(map(quoted, names))}."
        for sku, names in ruled_out_suites(candidate.runs).items()
        if sku in shown
    ]
    candidate = replace(candidate, notes=[*candidate.notes, *notes])
    return _without(base, unwanted, idle), _without(candidate, ruled_out, idle)


def _newest_by_sku(runs: Sequence[Manifest]) -> dict[str, list[Manifest]]:
    """Return the newest run of each job on each SKU."""
    by_job: defaultdict[str, dict[str, Manifest]] = defaultdict(dict)
    for run in runs:
        for sku in sorted(run.planned_skus):
            by_job[sku][run.job] = run
    return {sku: list(newest.values()) for sku, newest in by_job.items()}


def _keys(rows: pd.DataFrame, columns: list[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows[columns])


def _without(side: Side, unwanted: "pd.Series[bool]", idle_skus: Sequence[str]) -> Side:
    """Remove rows from a side, and the fingerprints of the SKUs on which no suite runs."""
    rows = side.rows[~unwanted]
    empty = set(idle_skus) - set(rows["device_name"].unique())
    return replace(
        side,
        rows=rows,
        setups=side.setups[side.setups["row"].isin(rows.index)],
        stacks=side.stacks[~side.stacks["device_name"].isin(empty)],
    )
