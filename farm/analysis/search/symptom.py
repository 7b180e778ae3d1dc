"""What sets a bad version apart from a good one, and whether a third version has it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.search.bisection import BisectOutcome
from farm.model.rules.verdict import Flag, Verdict
from farm.model.run.result import Status

__all__ = ["Symptom", "VersionResult", "symptom_of"]

_KEY = ["device_name", "case_id"]


class VersionResult(NamedTuple):
    outcome: BisectOutcome
    struck: int = 0
    """Of the symptom's cases."""
    others: int = 0
    """Further cases that are worse than with the good version. They decide nothing."""
    ratio: float | None = None
    """The geometric mean over the symptom's slow cases."""
    unlike: bool = False
    """Every case that is struck is so in another way than at the bad end."""


@dataclass(frozen=True)
class Symptom:
    cases: pd.DataFrame
    """Those that got worse, by SKU and id: `suite`, `harm`, and `halfway` to the bad ratio."""

    @property
    def needs_times(self) -> bool:
        return bool((self.cases["harm"] == Verdict.SLOWER).any())

    def read(self, comparison: Comparison) -> VersionResult:
        """A doubtful time clears a case if it is surely nearer to the good one than to the bad."""
        worse, sought = _worse(comparison), self.cases["harm"]
        harm, is_slow = worse["harm"].reindex(sought.index), sought == Verdict.SLOWER
        # A version that refuses a case says nothing of what it would do to it.
        refused = (harm == Status.UNSUPPORTED) & (harm != sought)
        struck = harm.notna() & ~refused
        now = comparison.cases.set_index(_KEY).reindex(sought.index)
        settled = (now["verdict"] != Verdict.INCONCLUSIVE) | (now["high"] < self.cases["halfway"])
        cleared = now["both_pass"].isin([True]) & (~is_slow | settled)
        outcomes = {
            BisectOutcome.BAD: struck.any(),
            BisectOutcome.GOOD: cleared.all(),
            BisectOutcome.UNUSABLE: (cleared | refused).all(),
        }
        ratios = now["ratio"][is_slow].dropna()
        return VersionResult(
            next(
                (outcome for outcome, holds in outcomes.items() if holds),
                BisectOutcome.INCONCLUSIVE,
            ),
            int(struck.sum()),
            len(worse) - int(harm.notna().sum()),
            float(np.exp(np.log(ratios).mean())) if len(ratios) else None,
            unlike=bool(struck.any() and not (harm == sought).any()),
        )


def symptom_of(ends: Comparison) -> Symptom:
    worse = _worse(ends)
    halfway = (worse["ratio"] ** 0.5).where(worse["time_verdict"] == Verdict.SLOWER)
    return Symptom(worse[["suite", "harm"]].assign(halfway=halfway))


def _worse(comparison: Comparison) -> pd.DataFrame:
    cases = comparison.cases
    worse = cases[cases["gates"] & (cases["base_status"] == Status.PASS)].set_index(_KEY)
    # That a case gates with neither of these verdicts is for its bits.
    harm = worse["verdict"].where(worse["verdict"].isin([Verdict.SLOWER, Verdict.LESS_ACCURATE]))
    harm = harm.fillna(worse["failure"].replace(Status.PASS.value, Flag.BITS_CHANGED.value))
    return worse.assign(harm=harm)
