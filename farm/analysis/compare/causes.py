"""Explains why a case has a flag, as far as its rows show."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from farm.analysis.compare.kernel_changes import grid_change, kernel_change
from farm.model.rules.verdict import Flag
from farm.model.run.attempt import RECURRENCE_WORDS, Recurrence
from farm.model.run.result import Status, is_unnamed

__all__ = ["CAUSE_COLUMNS", "Cause", "cause_of"]

_BOTH_SIDES = ("status", "message", "kernel", "grid", "sm_clock_mhz", "special_values")
CAUSE_COLUMNS = [
    *_BOTH_SIDES,
    *(f"base_{column}" for column in _BOTH_SIDES),
    *("failure", "base_failed_check", "device_kind", "same_card", "ratio", "calibration"),
    *("allowance", "threshold", "low", "time_verdict", "timed", "recurrence", "device_uuid"),
    *("spread", "kernel_changed", "run_slowdown", "base_time_us", "verified"),
]

# The clock or the calibration is named as the cause if it accounts for this fraction of a change.
_MIN_EXPLAINED_FRACTION = 0.5


class Cause(NamedTuple):
    """The likely cause of one flag of one case."""

    kind: str
    """Only cases whose causes have the same kind are grouped into one finding."""
    detail: str
    """The text that is shown."""
    distinct: bool = False
    """Whether causes of this kind with different details should be separate findings."""


def cause_of(flag: str, values: Sequence[Any]) -> Cause:
    """Return the cause of a flag. `values` are the case's values of `CAUSE_COLUMNS`."""
    return _CAUSES[flag](SimpleNamespace(**dict(zip(CAUSE_COLUMNS, values, strict=True))))


def _simple(text: str) -> Cause:
    return Cause(text, text)


def _failure_cause(case: Any) -> Cause:
    """Describe a failure. One that is flaky, or limited to one device, gets its own finding."""
    kind = case.failure
    if case.recurrence in (Recurrence.FLAKY, Recurrence.AFTER_CALLS):
        kind += f" ({RECURRENCE_WORDS[case.recurrence]})"
    elif case.recurrence in (Recurrence.THIS_CARD, Recurrence.FLAKY_OR_CARD):
        kind += f" (on {case.device_uuid}; it passes on another device)"
    return Cause(kind, f"{kind}: {case.message}")


def _kernel_change(case: Any) -> Cause | None:
    """Describe the change in the case's kernels or grids, or return None if there is none."""
    if not _has_names(case):
        # Only the grids can show a change, and they do not say whether the kernels are the same.
        differs = _differs(case.base_grid, case.grid)
        return _simple("different grids; the kernels' names are unknown") if differs else None
    if _differs(case.base_kernel, case.kernel):
        detail = kernel_change(case.base_kernel, case.kernel)
        return Cause("different kernels", detail, distinct=True)
    if _differs(case.base_grid, case.grid):
        detail = grid_change(case.kernel, case.base_grid, case.grid)
        return Cause("the same kernels with different grids", detail, distinct=True)
    return None


def _has_names(case: Any) -> bool:
    return not is_unnamed(case.base_kernel) and not is_unnamed(case.kernel)


def _knows_kernels(case: Any) -> bool:
    """The kernels that a CPU library runs are not known, nor are those under an old driver."""
    return case.device_kind == "gpu" and _has_names(case)


def _speed_cause(case: Any) -> Cause:
    if cause := _kernel_change(case):
        return cause
    old, new = case.base_sm_clock_mhz, case.sm_clock_mhz
    if pd.notna(old) and pd.notna(new) and _explains(old / new, case.ratio):
        return Cause("clock", f"the SM clock changed from {old:,} to {new:,} MHz")
    if _explains(case.calibration, case.ratio):
        return Cause(
            "calibration", f"the calibration time also changed, by {case.calibration - 1:+.1%}"
        )
    return _simple("the same kernel, at about the same clock" if _knows_kernels(case) else "")


def _accuracy_cause(case: Any) -> Cause:
    return _kernel_change(case) or _simple("the same kernel" if _knows_kernels(case) else "")


def _bits_cause(case: Any) -> Cause:
    return _simple("different kernels or grids" if _kernel_change(case) else "")


def _special_values_cause(case: Any) -> Cause:
    """Name each behavior that changed, as in `subnormal=kept became subnormal=flushed`."""
    old, new = case.base_special_values.split(), case.special_values.split()
    removed, added = (
        " ".join(each for each in x if each not in y) for x, y in ((old, new), (new, old))
    )
    return _simple(f"{removed} became {added}")


def _inconclusive_cause(case: Any) -> Cause:
    if case.base_status != Status.PASS:
        return _simple("it failed in the baseline, and the candidate was not verified")
    if pd.isna(case.base_time_us) and not case.timed:
        return _simple("correct, and not timed" if case.verified else "not timed")
    if pd.isna(case.ratio):
        return _simple("the baseline was not timed" if case.timed else "not timed in the candidate")
    if case.time_verdict != Flag.INCONCLUSIVE:
        return _simple("the host time may have increased")
    if case.spread and case.allowance and _explains(case.calibration, case.ratio):
        return _calibration_cause(case)
    if case.spread and case.kernel_changed:
        return _simple("a different kernel seems slower, but different GPUs could explain that")
    if case.spread:
        return _simple("measured on different GPUs, and close to the limit of what they explain")
    if case.low > 1 + case.threshold:
        return _simple("probably slower, but not proven")
    if not case.same_card:
        return _simple("measured on different devices, which may differ by twice `card_offset`")
    if case.allowance and _explains(case.calibration, case.ratio):
        return _calibration_cause(case)
    return _simple("too noisy, or too close to the threshold")


def _calibration_cause(case: Any) -> Cause:
    change = f"the calibration time changed by {case.calibration - 1:+.1%}"
    return Cause("card", f"the device's own speed differed between the runs: {change}")


def _absence_cause(side: str, status: object, message: object) -> Cause:
    if not isinstance(status, str):
        return _simple(f"the {side} has no result for this SKU and timing mode")
    return Cause(str(status), f"{status} in the {side}: {message}")


def _fixed_cause(case: Any) -> Cause:
    before = case.base_failed_check if isinstance(case.base_failed_check, str) else case.base_status
    return _simple(f"{before} became {case.status}")


def _differs(old: object, new: object) -> bool:
    """Return whether two texts differ. A missing value differs from nothing."""
    return isinstance(old, str) and isinstance(new, str) and old != new


def _explains(factor: float, ratio: float) -> bool:
    """Return whether a factor, such as the ratio of clocks, accounts for enough of a time ratio."""
    return ratio != 1 and (factor - 1) / (ratio - 1) >= _MIN_EXPLAINED_FRACTION


_CAUSES: dict[str, Callable[[Any], Cause]] = {
    Flag.BROKEN: _failure_cause,
    Flag.FAILING: _failure_cause,
    Flag.LESS_ACCURATE: _accuracy_cause,
    Flag.SLOWER: _speed_cause,
    Flag.RUN_SLOWER: lambda case: _simple(case.run_slowdown),
    Flag.HOST_SLOWER: lambda case: _simple(""),
    Flag.SPECIAL_VALUES_CHANGED: _special_values_cause,
    Flag.BITS_CHANGED: _bits_cause,
    Flag.MISSING: lambda case: _absence_cause("candidate", case.status, case.message),
    Flag.INCONCLUSIVE: _inconclusive_cause,
    Flag.NOT_RUN: lambda case: _absence_cause("candidate", case.status, case.message),
    Flag.UNSUPPORTED: lambda case: Cause("", case.message),
    Flag.NEW: lambda case: _absence_cause("baseline", case.base_status, case.base_message),
    Flag.FIXED: _fixed_cause,
    Flag.FASTER: _speed_cause,
}
