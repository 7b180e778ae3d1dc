"""Computes the flags of each pair of cases, and the verdict that follows from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import fdtri

from farm.analysis.compare.side import PROBLEM_KEY
from farm.model.axes import Effect, axes_with
from farm.model.kinds import UNTIMED_KINDS
from farm.model.number_formats import FORMATS
from farm.model.rules.verdict import Criteria, Flag, Verdict
from farm.model.run.result import FAILING, Status

__all__ = [
    "HARMLESS_ERROR_GROWTH",
    "bits_compared",
    "error_growth",
    "raise_flags",
    "verdicts_of",
]

# A different summation order changes the error by up to this factor. A different precision changes
# it by far more.
HARMLESS_ERROR_GROWTH = 2
# A baseline may be exact by chance, so its error counts as at least this many unit roundoffs of the
# output type.
_MIN_ERROR_ROUNDOFFS = 0.25

_VERDICTS = {
    **{Flag(verdict): verdict for verdict in Verdict if verdict != Verdict.SAME},
    **dict.fromkeys((Flag.RUN_SLOWER, Flag.HOST_SLOWER), Verdict.SLOWER),
    Flag.NOT_RUN: Verdict.MISSING,
}


def raise_flags(cases: pd.DataFrame, criteria: Criteria, false_alarms: float) -> pd.DataFrame:
    """Return a boolean column for each `Flag`.

    `cases` are pairs with the columns of `judge_speed`, `bits_compared`, `error_growth` and
    `run_slowdown`. `false_alarms` is the family-wise error rate of the test for accuracy.
    """
    old, new = cases["base_status"], cases["status"]
    old_pass, new_pass = old == Status.PASS, new == Status.PASS
    old_fail, new_fail = old.isin(FAILING), new.isin(FAILING)
    old_unsupported, new_unsupported = old == Status.UNSUPPORTED, new == Status.UNSUPPORTED
    old_ran, new_ran = old_pass | old_fail | old_unsupported, new_pass | new_fail | new_unsupported
    verified = cases["verified"].fillna(False).astype(bool)
    both = cases["both_pass"]
    time, host = cases["time_verdict"], cases["host_verdict"]
    host_unclear = (host != Verdict.SLOWER) & (cases["host_ratio"] > 1 + criteria.host_threshold)
    untimed = time.isna() & ~cases["kind"].isin(UNTIMED_KINDS)
    flags = {
        Flag.BROKEN: (old_pass & (new_fail | new_unsupported)) | (old_unsupported & new_fail),
        Flag.FAILING: new_fail & ~old_pass & ~old_unsupported,
        Flag.LESS_ACCURATE: both & _less_accurate(cases, false_alarms),
        Flag.SLOWER: time == Verdict.SLOWER,
        Flag.RUN_SLOWER: cases["run_slowdown"].notna(),
        Flag.HOST_SLOWER: host == Verdict.SLOWER,
        Flag.SPECIAL_VALUES_CHANGED: _special_values_compared(cases)
        & (cases["special_values"] != cases["base_special_values"]),
        Flag.BITS_CHANGED: cases["bits_compared"] & (cases["digest"] != cases["base_digest"]),
        Flag.MISSING: old_ran & ~new_ran,
        Flag.INCONCLUSIVE: (both & (untimed | (time == Verdict.INCONCLUSIVE) | host_unclear))
        | (old_fail & new_pass & ~verified),
        Flag.NOT_RUN: ~old_ran & ~new_ran,
        Flag.UNSUPPORTED: new_unsupported & ~old_pass,
        Flag.NEW: ~old_ran & new_ran,
        Flag.FIXED: (old_fail & new_pass & verified) | (old_unsupported & new_pass),
        Flag.FASTER: time == Verdict.FASTER,
    }
    # A case with a worse verdict is not also inconclusive, so that all counts of those agree.
    for worse in (Flag.LESS_ACCURATE, Flag.SLOWER, Flag.RUN_SLOWER, Flag.HOST_SLOWER):
        flags[Flag.INCONCLUSIVE] &= ~flags[worse]
    return pd.DataFrame({flag.value: flags[flag].to_numpy(bool) for flag in Flag}, cases.index)


def verdicts_of(flags: pd.DataFrame) -> "pd.Series[str]":
    """Return each pair's verdict, which is the worst one that its flags imply.

    If they imply none, the verdict is `same`. That includes a case that fails on both sides.
    """
    ranked = sorted(_VERDICTS, key=lambda flag: list(Verdict).index(_VERDICTS[flag]))
    conditions = [flags[flag] for flag in ranked]
    chosen = np.select(conditions, [_VERDICTS[flag] for flag in ranked], Verdict.SAME)
    return pd.Series(chosen, flags.index, dtype=str)


def bits_compared(cases: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each pair's output bits are comparable.

    They are if both sides passed the oracle on the same operands.
    """
    return _both_have(cases, "digest", PROBLEM_KEY)


def _special_values_compared(cases: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether both sides of each pair passed, and were given the same special values."""
    return _both_have(cases, "special_values", axes_with(Effect.RESULT))


def _both_have(cases: pd.DataFrame, column: str, key: Sequence[str]) -> "pd.Series[bool]":
    """Return whether both sides passed, have a value in the column, and agree in the `key`."""
    comparable = cases["both_pass"] & cases[column].notna() & cases[f"base_{column}"].notna()
    equal = [(cases[each] == cases[f"base_{each}"]).to_numpy(bool, na_value=False) for each in key]
    return comparable & pd.Series(np.all(equal, axis=0), cases.index)


def error_growth(cases: pd.DataFrame) -> "pd.Series[float]":
    """Return the candidate's Frobenius error divided by the baseline's."""
    roundoffs = cases["base_out_dtype"].map({name: each.roundoff for name, each in FORMATS.items()})
    floor = _MIN_ERROR_ROUNDOFFS * roundoffs.astype(float)
    return cases["frobenius_error"] / cases["base_frobenius_error"].clip(lower=floor)


def _less_accurate(cases: pd.DataFrame, false_alarms: float) -> "pd.Series[bool]":
    """Return whether each pair's error grew by more than summation order and chance can explain.

    The errors of a small output differ by chance. The ratio of their squares has an F distribution,
    with one degree of freedom per element on each side. This is a one-sided F-test with a
    Bonferroni correction.
    """
    elements = cases["m"].astype(float) * cases["n"].astype(float)
    sizes, position = np.unique(elements.clip(upper=1e6), return_inverse=True)
    by_chance = np.sqrt(1 / fdtri(sizes, sizes, false_alarms / max(len(cases), 1)))[position]
    grew: pd.Series[bool] = cases["error_growth"] > HARMLESS_ERROR_GROWTH * by_chance
    return grew
