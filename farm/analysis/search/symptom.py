"""Finds how a bad version differs from a good one, and tests other versions for that symptom."""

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
    """The result of testing one version for a symptom."""

    outcome: BisectOutcome
    struck: int = 0
    """The number of the symptom's cases that are worse than with the good version."""
    others: int = 0
    """The number of other cases that are worse. They do not affect the outcome."""
    ratio: float | None = None
    """The geometric mean of the time ratios of the cases that are slower with the bad version."""
    unlike: bool = False
    """Whether all of the `struck` cases are worse in a different way than with the bad version."""


@dataclass(frozen=True)
class Symptom:
    """The cases that are worse with the bad version than with the good version."""

    cases: pd.DataFrame
    """Indexed by SKU and case id. It has the `suite` and the kind of `regression`. For a slowdown,
    `midpoint` is the geometric mean of 1 and the bad version's time ratio."""

    @property
    def needs_times(self) -> bool:
        """Whether the symptom includes a slowdown, so that versions must be timed."""
        return bool((self.cases["regression"] == Verdict.SLOWER).any())

    def read(self, comparison: Comparison) -> VersionResult:
        """Judge a version from its comparison with the good version.

        An inconclusive time counts as good if its whole interval is below the `midpoint`.
        """
        regressed, expected = _regressions(comparison), self.cases["regression"]
        observed = regressed["regression"].reindex(expected.index)
        is_slowdown = expected == Verdict.SLOWER
        # If a version does not support a case, the case says nothing about that version.
        unsupported = (observed == Status.UNSUPPORTED) & (observed != expected)
        affected = observed.notna() & ~unsupported
        cases = comparison.cases.set_index(_KEY).reindex(expected.index)
        below_midpoint = cases["high"] < self.cases["midpoint"]
        decided = (cases["verdict"] != Verdict.INCONCLUSIVE) | below_midpoint
        cleared = cases["both_pass"].isin([True]) & (~is_slowdown | decided)
        outcomes = {
            BisectOutcome.BAD: affected.any(),
            BisectOutcome.GOOD: cleared.all(),
            BisectOutcome.UNUSABLE: (cleared | unsupported).all(),
        }
        ratios = cases["ratio"][is_slowdown].dropna()
        return VersionResult(
            next(
                (outcome for outcome, applies in outcomes.items() if applies),
                BisectOutcome.INCONCLUSIVE,
            ),
            int(affected.sum()),
            len(regressed) - int(observed.notna().sum()),
            float(np.exp(np.log(ratios).mean())) if len(ratios) else None,
            unlike=bool(affected.any() and not (observed == expected).any()),
        )


def symptom_of(comparison: Comparison) -> Symptom:
    """Return the symptom that a comparison of the bad version with the good version shows."""
    regressed = _regressions(comparison)
    midpoint = (regressed["ratio"] ** 0.5).where(regressed["time_verdict"] == Verdict.SLOWER)
    return Symptom(regressed[["suite", "regression"]].assign(midpoint=midpoint))


def _regressions(comparison: Comparison) -> pd.DataFrame:
    """Return the gating cases that passed in the baseline, each with its kind of `regression`."""
    cases = comparison.cases
    regressed = cases[cases["gates"] & (cases["base_status"] == Status.PASS)].set_index(_KEY)
    verdict = regressed["verdict"]
    kind = verdict.where(verdict.isin([Verdict.SLOWER, Verdict.LESS_ACCURATE]))
    # A case that passes and has neither of those verdicts can gate only because of its output bits.
    kind = kind.fillna(regressed["failure"].replace(Status.PASS.value, Flag.BITS_CHANGED.value))
    return regressed.assign(regression=kind)
