"""What sets a bad version apart from a good one, and whether a third version has it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from farm.analysis.bisection import Outcome
from farm.analysis.comparison import Comparison
from farm.model.result import FAILING, Status
from farm.model.verdict import Verdict

__all__ = ["Reading", "Symptom", "symptom_of"]

_KEY = ["device_name", "case_id"]


class Reading(NamedTuple):
    outcome: Outcome
    struck: int = 0
    """Of the symptom's cases."""
    others: int = 0
    """Further cases that are worse than with the good version. They decide nothing."""
    ratio: float | None = None
    """The geometric mean over the symptom's slow cases."""


@dataclass(frozen=True)
class Symptom:
    cases: pd.DataFrame
    """Those that got worse, by SKU and id: `suite`, `is_slow`, and `halfway` to the bad ratio."""

    @property
    def needs_times(self) -> bool:
        return bool(self.cases["is_slow"].any())

    def read(self, comparison: Comparison) -> Reading:
        """A doubtful time clears a case if it is surely nearer to the good one than to the bad."""
        worse = _worse(comparison)
        struck = int(worse.index.isin(self.cases.index).sum())
        now = comparison.cases.set_index(_KEY).reindex(self.cases.index)
        ran = now["status"].isin([Status.PASS, Status.UNSUPPORTED])
        timed = now["both_pass"].isin([True]) & (now["verdict"] != Verdict.INCONCLUSIVE)
        cleared = ran & (~self.cases["is_slow"] | timed | (now["high"] < self.cases["halfway"]))
        outcome = Outcome.BAD if struck else Outcome.GOOD if cleared.all() else Outcome.INCONCLUSIVE
        ratios = now["ratio"][self.cases["is_slow"]].dropna()
        mean = float(np.exp(np.log(ratios).mean())) if len(ratios) else None
        return Reading(outcome, struck, len(worse) - struck, mean)


def symptom_of(ends: Comparison) -> Symptom:
    worse = _worse(ends)
    halfway = (worse["ratio"] ** 0.5).where(worse["time_verdict"] == Verdict.SLOWER)
    return Symptom(
        worse[["suite"]].assign(is_slow=worse["verdict"] == Verdict.SLOWER, halfway=halfway)
    )


def _worse(comparison: Comparison) -> pd.DataFrame:
    cases = comparison.cases
    return cases[cases["gates"] & ~cases["base_status"].isin(FAILING)].set_index(_KEY)
