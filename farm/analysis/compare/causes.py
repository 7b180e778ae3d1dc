"""Why a case has a flag, as far as its rows show."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from farm.analysis.kernel_names import short_name
from farm.model.rules.verdict import Flag
from farm.model.run.attempt import RECURRENCE_WORDS, Recurrence
from farm.model.run.result import Status

__all__ = ["CAUSE_COLUMNS", "Cause", "cause_of"]

_OF_BOTH = ("status", "message", "kernel", "grid", "sm_clock_mhz")
CAUSE_COLUMNS = [
    *_OF_BOTH,
    *(f"base_{column}" for column in _OF_BOTH),
    *("failure", "base_failed_check", "device_kind", "same_card", "ratio", "calibration"),
    *("allowance", "threshold", "low", "time_verdict", "timed", "recurrence", "device_uuid"),
]

# The clock or the calibration is named when it accounts for this much of a change.
_TELLING_SHARE = 0.5


class Cause(NamedTuple):
    kind: str
    """What cases must share to be one finding."""
    detail: str
    distinct: bool = False
    """Whether each detail deserves a finding of its own."""


def cause_of(flag: str, values: Sequence[Any]) -> Cause:
    """`values` are a case's `CAUSE_COLUMNS`."""
    return _CAUSES[flag](SimpleNamespace(**dict(zip(CAUSE_COLUMNS, values, strict=True))))


def _plain(text: str) -> Cause:
    return Cause(text, text)


def _failure(case: Any) -> Cause:
    """What the retries did not lay at the library's door is a finding of its own."""
    kind = case.failure
    if case.recurrence == Recurrence.FLAKY:
        kind += f" ({RECURRENCE_WORDS[case.recurrence]})"
    elif case.recurrence in (Recurrence.THIS_CARD, Recurrence.FLAKY_OR_CARD):
        kind += f" (on {case.device_uuid}; it passes on another card)"
    return Cause(kind, f"{kind}: {case.message}")


def _other_code(case: Any) -> Cause | None:
    if _differs(case.base_kernel, case.kernel):
        old, new = short_name(case.base_kernel), short_name(case.kernel)
        change = f"{old} became {new}" if old != new else f"{old} has other template arguments"
        return Cause("other kernels", f"kernel {change}", True)
    if _differs(case.base_grid, case.grid):
        detail = f"the same kernel, whose grid {case.base_grid} became {case.grid}"
        return Cause("the same kernels on other grids", detail, True)
    return None


def _other_speed(case: Any) -> Cause:
    if cause := _other_code(case):
        return cause
    old, new = case.base_sm_clock_mhz, case.sm_clock_mhz
    if pd.notna(old) and pd.notna(new) and _tells(old / new, case.ratio):
        return Cause("clock", f"the clock went from {old:,} to {new:,} MHz")
    if _tells(case.calibration, case.ratio):
        return Cause(
            "calibration", f"the calibration's time moved too, by {case.calibration - 1:+.1%}"
        )
    # A CPU's kernels cannot be seen.
    return _plain("the same kernel, at about the same clock" if case.device_kind == "gpu" else "")


def _other_output(case: Any) -> Cause:
    return _other_code(case) or _plain("the same kernel" if case.device_kind == "gpu" else "")


def _doubt(case: Any) -> Cause:
    if case.base_status != Status.PASS:
        return _plain("it failed before, and was not verified now")
    if pd.isna(case.ratio):
        return _plain("the baseline was not timed" if case.timed else "not timed")
    if case.time_verdict != Flag.INCONCLUSIVE:
        return _plain("the host's time may have grown")
    if case.low > 1 + case.threshold:
        return _plain("probably slower, but not proven")
    if not case.same_card:
        return _plain("measured on different cards, which may differ by more than the threshold")
    if case.allowance and _tells(case.calibration, case.ratio):
        change = f"the calibration's time moved by {case.calibration - 1:+.1%}"
        return Cause("card", f"the card itself was not as fast in both runs: {change}")
    return _plain("too noisy, or too near the threshold")


def _absence(side: str, status: object, message: object) -> Cause:
    if not isinstance(status, str):
        return _plain(f"the {side} has no row in this SKU and timing mode")
    return Cause(str(status), f"{status} in the {side}: {message}")


def _differs(old: object, new: object) -> bool:
    return isinstance(old, str) and isinstance(new, str) and old != new


def _tells(explanation: float, ratio: float) -> bool:
    return ratio != 1 and (explanation - 1) / (ratio - 1) >= _TELLING_SHARE


def _was(case: Any) -> Cause:
    before = case.base_failed_check if isinstance(case.base_failed_check, str) else case.base_status
    return _plain(f"{before} became {case.status}")


_CAUSES: dict[str, Callable[[Any], Cause]] = {
    Flag.BROKEN: _failure,
    Flag.FAILING: _failure,
    Flag.LESS_ACCURATE: _other_output,
    Flag.SLOWER: _other_speed,
    Flag.HOST_SLOWER: lambda case: _plain(""),
    Flag.BITS_CHANGED: lambda case: _plain("other kernels or grids" if _other_code(case) else ""),
    Flag.MISSING: lambda case: _absence("candidate", case.status, case.message),
    Flag.INCONCLUSIVE: _doubt,
    Flag.NOT_RUN: lambda case: _absence("candidate", case.status, case.message),
    Flag.UNSUPPORTED: lambda case: Cause("", case.message),
    Flag.NEW: lambda case: _absence("baseline", case.base_status, case.base_message),
    Flag.FIXED: _was,
    Flag.FASTER: _other_speed,
}
