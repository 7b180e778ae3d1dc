"""Names the fault behind a wrong output, by trying the call again with one thing changed."""

from dataclasses import replace
from typing import NamedTuple

from farm.devices.base import Deviation, ReferenceCheck
from farm.measure.bench import Bench
from farm.measure.oracle.failures import CheckFailed, explaining, recomputed
from farm.measure.oracle.operands import Contents
from farm.model.backend import Call
from farm.model.matrix import Fill, Pattern
from farm.model.run.result import Check

__all__ = ["wrong_output"]

# Every format that has a NaN holds it, and the exact pass cannot produce it.
_MARKER = Pattern(Fill.CONSTANT, scale=0.375)

_UNWRITTEN = Check.UNWRITTEN, "the output was left unwritten"
_BETA_ZERO = Check.BETA_ZERO, "C was read although beta is 0"


class _Counts(NamedTuple):
    """Of the output's elements."""

    nans: int
    markers: int


def wrong_output(
    bench: Bench,
    call: Call,
    contents: Contents,
    comparison: ReferenceCheck,
    deviation: Deviation,
    check: Check,
    what: str,
) -> CheckFailed:
    """A failure of `check`, unless a guard explains it better."""
    device, operands = bench.device, comparison.operands

    def digest() -> int:
        return device.digest(operands.c).inside

    with explaining(check, what):
        elements = recomputed(device, comparison, contents, deviation.first_wrong)
        first = digest()
        contents.restore_output(device, operands)
        untouched = digest() == first
        contents.write(device, operands)
        bench.run([call])
        if digest() != first:
            what += ", and results differ between calls"
        elif untouched and (comparison.beta or operands.c.format.integer):
            check, what = _UNWRITTEN
        elif deviation.nan_count:
            source = _source_of_nans(bench, call, contents, comparison, deviation.nan_count)
            check, what = source or (check, what)
    return CheckFailed(check, what, deviation.wrong_count, elements)


def _source_of_nans(
    bench: Bench, call: Call, contents: Contents, comparison: ReferenceCheck, nan_count: int
) -> tuple[Check, str] | None:
    """Take the planted NaNs away, place by place, until the output has none."""
    device, operands = bench.device, comparison.operands

    def retry(other: Contents) -> _Counts:
        other.write(device, operands)
        bench.run([call])
        found = device.compare(ReferenceCheck(operands, _MARKER, alpha=0, beta=1, floor=1, limit=0))
        return _Counts(found.nan_count, operands.c.size - found.wrong_count)

    marked = contents if comparison.beta else replace(contents, c=_MARKER)
    counts = retry(marked)
    if not counts.nans:
        return _UNWRITTEN if counts.markers >= nan_count else _BETA_ZERO
    if not comparison.alpha and not retry(replace(marked, a=_MARKER, b=_MARKER)).nans:
        return Check.ALPHA_ZERO, "A or B was read although alpha is 0"
    if not retry(replace(marked, input_padding=_MARKER)).nans:
        return Check.OVERREAD, "memory outside A or B reached the result"
    return None
