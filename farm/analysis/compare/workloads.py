"""What a comparison means for the application whose calls gave the weights."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from farm.model.text import counted

__all__ = ["WorkloadChange", "workload_changes"]


class WorkloadChange(NamedTuple):
    sku: str
    job: str
    ratio: float
    """Of the total times: each case's, times its weight."""
    low: float
    high: float
    """As if every case were at that end of its own interval, since their errors may be shared."""
    timed: int
    cases: int

    @property
    def text(self) -> str:
        change = f"{abs(self.ratio - 1):.1%} {'slower' if self.ratio > 1 else 'faster'}"
        span = f"{self.low - 1:+.1%} to {self.high - 1:+.1%}"
        verdict = f"gets {change} ({span})"
        if not (self.low > 1 or self.high < 1):
            verdict = f"shows no clear change in time: {self.ratio - 1:+.1%} ({span})"
        part = f", by {self.timed:,} of its {counted(self.cases)}" * (self.timed < self.cases)
        return f"The workload {self.job} {verdict}{part}."


def workload_changes(cases: pd.DataFrame, weighted_jobs: Collection[str]) -> list[WorkloadChange]:
    """For each SKU and job that has weights and times. `cases` are a comparison's."""
    changes = []
    for (sku, job), own in cases.groupby(["device_name", "job"], sort=False):
        weights, ratios = own["weight"].fillna(1.0), own[["ratio", "low", "high"]]
        seconds = (weights * own["base_us"])[own["both_pass"] & own["ratio"].notna()]
        if len(seconds) and (job in weighted_jobs or (weights != 1).any()):
            totals = ratios.loc[seconds.index].mul(seconds, axis=0).sum(skipna=False)
            ratio, low, high = (totals / seconds.sum()).tolist()
            changes.append(
                WorkloadChange(str(sku), str(job), ratio, low, high, len(seconds), len(own))
            )
    return changes
