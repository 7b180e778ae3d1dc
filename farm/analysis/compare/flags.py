"""What there is to report of each pair of results, and the verdict that follows."""

import numpy as np
import pandas as pd
from scipy.special import fdtri

from farm.analysis.compare.side import PROBLEM
from farm.model.formats import FORMATS
from farm.model.kinds import (
    UNTIMED_KINDS,
)
from farm.model.rules.verdict import Criteria, Flag, Verdict
from farm.model.run.result import FAILING, Status

__all__ = ["bits_compared", "error_growth", "raise_flags", "verdicts_of"]

# Another order of summing moves the error by up to this much; another precision, by far more.
_CLEAR_GROWTH = 2
# A baseline that happens to be exact is taken to err by this many roundoffs of its output.
_LEAST_ERROR = 0.25

_VERDICTS = {Flag.HOST_SLOWER: Verdict.SLOWER, Flag.NOT_RUN: Verdict.MISSING} | {
    Flag(verdict): verdict for verdict in Verdict if verdict != Verdict.SAME
}


def raise_flags(cases: pd.DataFrame, criteria: Criteria, false_alarms: float) -> pd.DataFrame:
    """A column for each flag. `cases` are pairs with their verdicts on time."""
    old, new = cases["base_status"], cases["status"]
    passed, passes = old == Status.PASS, new == Status.PASS
    failed, fails = old.isin(FAILING), new.isin(FAILING)
    refused, refuses = old == Status.UNSUPPORTED, new == Status.UNSUPPORTED
    ran, runs = passed | failed | refused, passes | fails | refuses
    verified = cases["verified"].fillna(False).astype(bool)
    both = cases["both_pass"]
    time, host = cases["time_verdict"], cases["host_verdict"]
    doubted_host = (host != Verdict.SLOWER) & (cases["host_ratio"] > 1 + criteria.host_threshold)
    untimed = time.isna() & ~cases["kind"].isin(UNTIMED_KINDS)
    flags = {
        Flag.BROKEN: (passed & (fails | refuses)) | (refused & fails),
        Flag.FAILING: fails & ~passed & ~refused,
        Flag.LESS_ACCURATE: both & _less_accurate(cases, false_alarms),
        Flag.SLOWER: time == Verdict.SLOWER,
        Flag.HOST_SLOWER: host == Verdict.SLOWER,
        Flag.BITS_CHANGED: cases["bits_compared"] & (cases["digest"] != cases["base_digest"]),
        Flag.MISSING: ran & ~runs,
        Flag.INCONCLUSIVE: (both & (untimed | (time == Verdict.INCONCLUSIVE) | doubted_host))
        | (failed & passes & ~verified),
        Flag.NOT_RUN: ~ran & ~runs,
        Flag.UNSUPPORTED: refuses & ~passed,
        Flag.NEW: ~ran & runs,
        Flag.FIXED: (failed & passes & verified) | (refused & passes),
        Flag.FASTER: time == Verdict.FASTER,
    }
    return pd.DataFrame({flag.value: flags[flag] for flag in Flag}).astype(bool)


def verdicts_of(flags: pd.DataFrame) -> "pd.Series[str]":
    """With no flag that has a verdict, nothing has changed: a case may fail on both sides."""
    ranked = sorted(_VERDICTS, key=lambda flag: list(Verdict).index(_VERDICTS[flag]))
    conditions = [flags[flag] for flag in ranked]
    chosen = np.select(conditions, [_VERDICTS[flag] for flag in ranked], Verdict.SAME)
    return pd.Series(chosen, flags.index, dtype=str)


def bits_compared(cases: pd.DataFrame) -> "pd.Series[bool]":
    """Where both sides passed the oracle on the same operands."""
    found = cases["both_pass"] & cases["digest"].notna() & cases["base_digest"].notna()
    for column in PROBLEM:
        found &= (cases[column] == cases[f"base_{column}"]).fillna(False).astype(bool)
    return found


def error_growth(cases: pd.DataFrame) -> "pd.Series[float]":
    roundoffs = cases["base_out_dtype"].map({name: each.roundoff for name, each in FORMATS.items()})
    before = cases["base_frobenius_error"].clip(lower=_LEAST_ERROR * roundoffs.astype(float))
    return cases["frobenius_error"] / before


def _less_accurate(cases: pd.DataFrame, false_alarms: float) -> "pd.Series[bool]":
    """The errors of a few elements differ by chance: their squares' ratio is F-distributed."""
    elements = cases["m"].astype(float) * cases["n"].astype(float)
    sizes, position = np.unique(elements.clip(upper=1e6), return_inverse=True)
    by_chance = np.sqrt(1 / fdtri(sizes, sizes, false_alarms / max(len(cases), 1)))[position]
    grew: pd.Series[bool] = cases["error_growth"] > _CLEAR_GROWTH * by_chance
    return grew
