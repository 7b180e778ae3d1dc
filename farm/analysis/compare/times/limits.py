"""States how large a slowdown a comparison has ruled out, when that is more than the threshold."""

from typing import NamedTuple

import pandas as pd

from farm.analysis.compare.times.gpu_spread import MOST_USEFUL_GPUS
from farm.model.text import counted

__all__ = ["Limits", "limit_gaps", "limits_of"]


class Limits(NamedTuple):
    """The limits of the cases whose two sides were timed on different GPUs, and are not slower."""

    cases: int
    median: float
    largest: float
    gpus: int
    """The number of GPUs from which the spread of a typical case was learned."""

    @property
    def claim(self) -> str:
        if f"{self.median:.1%}" == f"{self.largest:.1%}":
            return f"no slowdown above {self.largest:.1%}"
        return (
            f"no slowdown above {self.median:.1%} in a typical case, or {self.largest:.1%} in any"
        )

    @property
    def text(self) -> str:
        """Say why the threshold does not apply, and what would tighten the limits."""
        advice = "measure both sides on one GPU, for example as two environments of one job"
        if self.gpus < MOST_USEFUL_GPUS:
            more = counted(MOST_USEFUL_GPUS - self.gpus, "more GPU")
            advice = f"run the job with unchanged software on {more}, or {advice}"
        return (
            f"{counted(self.cases)} ran on different GPUs without being flagged. There is "
            f"{self.claim}, and a smaller one could be hidden. To tighten the limit, {advice}."
        )


def limits_of(cases: pd.DataFrame) -> Limits | None:
    """Summarize `Comparison.cases`. Return None if no limit is due to different GPUs."""
    across = cases.loc[(cases["spread"] > 0) & cases["limit"].notna(), ["limit", "gpus"]]
    if across.empty:
        return None
    limits = across["limit"]
    return Limits(len(across), limits.median(), limits.max(), int(across["gpus"].median()))


def limit_gaps(cases: pd.DataFrame, untimed: int, max_limit: float | None) -> list[str]:
    """Return the gap for cases that do not reach `max_limit`, or a suite's higher threshold."""
    if max_limit is None:
        return []
    above = cases["limit"][cases["limit"] > cases["threshold"].clip(lower=max_limit) + 1e-9]
    if not len(above) + untimed:
        return []
    reasons = [f"their limit is up to {above.max():.1%}"] if len(above) else []
    reasons += [f"{untimed:,} not timed"] if untimed else []
    return [
        f"a slowdown of {max_limit * 100:g}% (max_limit) cannot be ruled out in "
        f"{counted(len(above) + untimed)}: {', and '.join(reasons)}"
    ]
