"""Puts the results of two SKUs side by side. Nothing is judged, as SKUs are meant to differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from farm.analysis.compare.findings import span
from farm.analysis.kernel_names import lacks_names
from farm.model.platforms import CPU, platform_of_sku
from farm.model.run.result import FAILING, Status
from farm.model.text import counted

__all__ = ["SKU_COLUMNS", "SkuTable", "sku_table"]

# The columns of rows that this module needs.
SKU_COLUMNS = (
    *("case_id", "name", "suite", "weight", "device_name", "cache", "method_version"),
    *("status", "time_us", "kernel"),
)

_IDENTITY = ["suite", "name", "weight"]
# If a case has several rows on a SKU, the status with the highest rank represents it.
_RANKS = {Status.SKIPPED: -1, Status.PASS: 1, **dict.fromkeys(FAILING, 2)}
# A smaller difference would be printed as 0.0%.
_SMALLEST_FACTOR = 1.0005


@dataclass(frozen=True)
class SkuTable:
    """The cases of a baseline SKU and a candidate SKU."""

    base_sku: str
    candidate_sku: str
    cases: pd.DataFrame
    """One row per case that either SKU has, with these columns:

    - `case_id`, `suite`, `name` and `weight`.
    - `base_status` and `status`, which are null if that SKU has no row.
    - `base_us` and `candidate_us`: the median time of the case's rows, if it passed.
    - `ratio`: the candidate's time divided by the baseline's, if their timing modes are the same.
    - `base_kernel`, `kernel`, and `kernel_changed`, which is false unless both are known.
    """

    @property
    def ratio(self) -> float | None:
        """The weighted geometric mean of the ratios, or None if no case has one."""
        return _mean_ratio(self.cases)

    @cached_property
    def suites(self) -> pd.DataFrame:
        """One row per suite, with its number of `cases`, and how many have a ratio (`timed`).

        `ratio` is their weighted geometric mean, and `lowest` and `highest` are the extremes.
        `other_kernels` counts the cases that launch different kernels on the two SKUs.
        """
        groups = self.cases.groupby("suite", sort=False)
        table = groups.agg(
            cases=("case_id", "size"),
            timed=("ratio", "count"),
            lowest=("ratio", "min"),
            highest=("ratio", "max"),
            other_kernels=("kernel_changed", "sum"),
        )
        table.insert(2, "ratio", np.array([_mean_ratio(each) for _, each in groups], float))
        return table.reset_index()

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """The cases that were tried on both SKUs, and pass on only one. Failures come first."""
        statuses = self.cases[["base_status", "status"]]
        tried = (statuses.notna() & (statuses != Status.SKIPPED)).all(axis=1)
        differ = tried & ((statuses == Status.PASS).sum(axis=1) == 1)
        fails = statuses.isin(FAILING).any(axis=1)
        return pd.concat([self.cases[differ & fails], self.cases[differ & ~fails]])

    @property
    def headline(self) -> str:
        """How the times compare on average, and how many cases pass on only one SKU."""
        new, old, ratio = self.candidate_sku, self.base_sku, self.ratio
        if ratio is None:
            text = f"No case was timed in the same way on {old} and {new}."
        else:
            factor = max(ratio, 1 / ratio)
            change = f"{span(factor, factor)} {'faster' if ratio < 1 else 'slower'} than"
            timed = counted(int(self.cases["ratio"].count()))
            speed = change if factor >= _SMALLEST_FACTOR else "as fast as"
            text = f"{new} is {speed} {old}, on average over {timed}."
        if differ := len(self.disagreements):
            text += f" {counted(differ)} {'passes' if differ == 1 else 'pass'} on only one of them."
        return text


def sku_table(base: pd.DataFrame, candidate: pd.DataFrame) -> SkuTable:
    """Pair the cases of two SKUs by their ids, or else as counterparts of two vendors.

    Each side has the `SKU_COLUMNS` of at least one row, all of one SKU, with the oldest run first.
    """
    base_sku, candidate_sku = (rows["device_name"].dropna().iloc[0] for rows in (base, candidate))
    old, new = _by_case(base), _by_case(candidate)
    old = old.rename(index=_counterparts(old, new, base_sku, candidate_sku))
    ids = old.index.union(new.index, sort=False)
    old, new = old.reindex(ids), new.reindex(ids)
    same_mode = (old["cache"] == new["cache"]) & (old["method_version"] == new["method_version"])
    both_known = old["kernel"].notna() & new["kernel"].notna()
    both_known &= ~lacks_names(old["kernel"]) & ~lacks_names(new["kernel"])
    identity = new[_IDENTITY].combine_first(old[_IDENTITY])
    cases = identity.assign(
        base_status=old["status"],
        status=new["status"],
        base_us=old["time_us"],
        candidate_us=new["time_us"],
        ratio=(new["time_us"] / old["time_us"]).where(same_mode.fillna(False)),
        base_kernel=old["kernel"],
        kernel=new["kernel"],
        kernel_changed=both_known & (old["kernel"] != new["kernel"]),
    )
    return SkuTable(base_sku, candidate_sku, cases.reset_index())


def _counterparts(
    old: pd.DataFrame, new: pd.DataFrame, old_sku: str, new_sku: str
) -> dict[str, str]:
    """Map the ids of old cases to those of new ones that differ only in the vendor's library."""
    first, second = platform_of_sku(old_sku), platform_of_sku(new_sku)
    if first is second or CPU in (first, second):
        return {}
    libraries = {first.backend: second.backend, first.lt_backend: second.lt_backend}
    # A case's name ends with its backend.
    ids = dict(zip(new["name"], new.index, strict=True))
    found = {}
    for case_id, name in zip(old.index, old["name"], strict=True):
        axes, _, backend = name.rpartition("-")
        if other := ids.pop(f"{axes}-{libraries.get(backend)}", None):
            found[case_id] = other
    return found


def _by_case(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the worst row of each case, or in a tie the newest, indexed by the case's id.

    A case that passed gets the median time of its rows that have the same timing mode.
    """
    rows = rows[list(SKU_COLUMNS)].reset_index(drop=True)
    modes = rows.groupby(["case_id", "cache", "method_version"], dropna=False, observed=True)
    times = modes["time_us"].transform("median").where(rows["status"] == Status.PASS)
    ranks = rows["status"].astype(object).map(_RANKS).fillna(0)
    ranked = rows.assign(time_us=times).loc[ranks.sort_values(kind="stable").index]
    chosen = ranked.drop_duplicates("case_id", keep="last").set_index("case_id")
    return chosen.reindex(rows["case_id"].unique())


def _mean_ratio(cases: pd.DataFrame) -> float | None:
    timed = cases[cases["ratio"].notna()]
    if timed.empty:
        return None
    return float(np.exp(np.average(np.log(timed["ratio"]), weights=timed["weight"].fillna(1.0))))
