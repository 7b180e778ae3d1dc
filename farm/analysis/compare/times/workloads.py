"""Estimates how a comparison changes the total time of an application's weighted cases."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from farm.model.text import counted

__all__ = ["WorkloadChange", "workload_changes"]


class WorkloadChange(NamedTuple):
    """The change in the total time of one job on one SKU."""

    sku: str
    job: str
    ratio: float
    """The candidate's total time divided by the baseline's. A total is the sum of each case's time
    multiplied by its weight."""
    low: float
    high: float
    """`low` and `high` put every case at the same end of its own interval, because the errors of
    the cases may be correlated."""
    timed: int
    """The number of cases in the totals, which are those that were timed on both sides."""
    cases: int

    @property
    def text(self) -> str:
        interval = f"{self.low - 1:+.1%} to {self.high - 1:+.1%}"
        if self.low > 1 or self.high < 1:
            change = f"gets {abs(self.ratio - 1):.1%} {'slower' if self.ratio > 1 else 'faster'}"
        else:
            change = f"shows no clear change in time: {self.ratio - 1:+.1%}"
        part = f", as measured by {self.timed:,} of its {counted(self.cases)}"
        return f"The workload {self.job} {change} ({interval}){part * (self.timed < self.cases)}."


def workload_changes(cases: pd.DataFrame, weighted_jobs: Collection[str]) -> list[WorkloadChange]:
    """Return the change for each SKU and job in `Comparison.cases` that has weights and times."""
    changes = []
    for (sku, job), group in cases.groupby(["device_name", "job"], sort=False):
        weights, ratios = group["weight"].fillna(1.0), group[["ratio", "low", "high"]]
        base_times = (weights * group["base_us"])[group["both_pass"] & group["ratio"].notna()]
        if len(base_times) and (job in weighted_jobs or (weights != 1).any()):
            totals = ratios.loc[base_times.index].mul(base_times, axis=0).sum(skipna=False)
            ratio, low, high = (totals / base_times.sum()).tolist()
            changes.append(
                WorkloadChange(str(sku), str(job), ratio, low, high, len(base_times), len(group))
            )
    return changes
