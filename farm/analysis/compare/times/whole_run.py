"""Detects a slowdown of most of a run's cases that is too small to be flagged in any one of them.

Single cases differ by several percent between GPUs, but their median differs by far less.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from farm.analysis.compare.side import TIMING_MODE
from farm.model.case import BURST
from farm.model.rules.verdict import Criteria, Verdict
from farm.model.text import counted

__all__ = ["MIN_CASES", "MIN_LIMIT", "RunShift", "is_paired_sample", "judge_whole_run"]

# The fewest cases whose median means anything.
MIN_CASES = 20

# Cases of similar duration and bandwidth form a class. Between GPUs, a whole class can move by up
# to this much, so the limit for the median is this value divided by the root of the classes.
_CLASS_SPREAD = 0.055
# Times and bandwidths within this factor of each other count as similar.
_CLASS_WIDTH = 4
# A baseline that directly follows a heavy job can be slow by this much.
MIN_LIMIT = 0.01
# At least this fraction of the cases must have slowed by more than their threshold.
_MIN_SLOWED_FRACTION = 1 / 3
# Shorter times, in microseconds, all move by one step of the timer.
_MIN_TIME_US = 1

_COLUMNS = [
    *(*TIMING_MODE, "time_verdict", "ratio", "threshold", "device_slowdown", "paired"),
    *("allowance", "same_card"),
    *("remeasured", "base_us", "candidate_us", "base_time_us", "base_gbps"),
]


class RunShift(NamedTuple):
    """The change in the median case of one SKU and timing mode."""

    sku: str
    cases: int
    ratio: float
    """The median of the candidate's time divided by the baseline's."""
    limit: float
    """The largest relative slowdown of the median that the GPUs or noise could hide or explain."""
    allowance: float
    """The part of `limit` that is due to a difference in the GPUs' overall speed."""
    slower: bool
    undecided: bool
    """Whether the run is slower, but it is not clear that its other GPU is the cause."""

    @property
    def text(self) -> str:
        text = (
            f"the median of {counted(self.cases)} changed by {self.ratio - 1:+.1%}, and the limit "
            f"for a whole run is {self.limit:.1%}"
        )
        gpus = f", of which {self.allowance:.1%} is for the calibration or `card_offset`"
        return text + gpus * bool(self.allowance)


def judge_whole_run(
    cases: pd.DataFrame, waived: "pd.Series[bool]", new_driver_skus: Collection[str]
) -> tuple[list[RunShift], "pd.Series[str]"]:
    """Return the shift of each SKU and mode, and a cause for each case that is part of a slowdown.

    `cases` has the columns of `judge_speed`, and `waived` says in which cases a known issue waives
    slowdowns. Paired cases are left out, because each of them is judged precisely.
    """
    shifts: list[RunShift] = []
    causes = pd.Series(None, cases.index, dtype=str)
    eligible = (cases["device_kind"] == "gpu") & (cases["base_us"] >= _MIN_TIME_US) & ~waived
    # Under sustained load, all cases move together with the GPU's temperature and efficiency.
    eligible &= cases["load"] == BURST
    if (eligible & ~cases["paired"]).sum() < MIN_CASES:
        return shifts, causes
    for (sku, *_), of_mode in cases.loc[eligible, _COLUMNS].groupby(TIMING_MODE):
        group = of_mode[~of_mode["paired"] & (of_mode["time_verdict"] != Verdict.SLOWER)]
        if len(group) < MIN_CASES:
            continue
        shifts.append(
            shift := _shift(str(sku), group, _is_refuted(of_mode), sku in new_driver_skus)
        )
        if shift.slower:
            causes[group.index[group["ratio"] > 1 + group["threshold"]]] = shift.text
    return shifts, causes


def _shift(sku: str, cases: pd.DataFrame, is_refuted: bool, new_driver: bool) -> RunShift:
    ratio, excused, allowance = cases[["ratio", "device_slowdown", "allowance"]].median()
    limit = max(MIN_LIMIT, _CLASS_SPREAD / np.sqrt(_effective_classes(cases)))
    slowed = (cases["ratio"] > 1 + cases["threshold"]).mean()
    seems_slower = ratio > 1 + limit and slowed >= _MIN_SLOWED_FRACTION and not is_refuted
    slower = bool(seems_slower and ratio > 1 + limit + excused)
    # The calibration shows that the other GPU is slower. That settles it, unless the driver could
    # have slowed the calibration, or the GPU is slower than a healthy one would be.
    doubtful = not cases["same_card"].all() and (new_driver or excused > 2 * Criteria.card_offset)
    undecided = bool(seems_slower and not slower and doubtful)
    return RunShift(sku, len(cases), ratio, limit + allowance, allowance, slower, undecided)


def is_paired_sample(cases: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each case is slower than the stored baseline, and was paired with it later."""
    slower = cases["candidate_us"] / cases["base_time_us"] > 1 + cases["threshold"] / 2
    return cases["remeasured"] & slower


def _is_refuted(cases: pd.DataFrame) -> bool:
    """Return whether the baseline's software proved to be just as slow on the candidate's GPU."""
    ratios = cases["ratio"][is_paired_sample(cases)]
    return bool(len(ratios) >= MIN_CASES and ratios.median() < 1 + MIN_LIMIT)


def _effective_classes(cases: pd.DataFrame) -> float:
    """Return the number of classes, counting small ones less (the inverse Simpson index)."""
    sizes = cases[["base_us", "base_gbps"]].clip(lower=1)
    shares = pd.DataFrame(np.log(sizes) // np.log(_CLASS_WIDTH)).value_counts(normalize=True)
    return float(1 / (shares**2).sum())
