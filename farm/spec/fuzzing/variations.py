"""Builds the valid cases that differ from a given one in a few axes."""

from contextlib import suppress
from math import gcd
from typing import Any

from farm.model.axes import LEADING_DIMENSIONS
from farm.model.case import Case, tight_dimensions
from farm.spec.planning.single_case import axes_of, case_of

__all__ = ["alignment_of", "rounded_up", "varied"]

# Libraries choose kernels by the alignment of a size, up to this many elements.
_MAX_ALIGNMENT = 16


def alignment_of(size: int) -> int:
    """Return the largest power of two that divides a size and matters to a library."""
    return gcd(size, _MAX_ALIGNMENT)


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def varied(case: Case, **changes: Any) -> Case | None:
    """Return the case with these values, or None if that is invalid. None resets an axis.

    A padded leading dimension keeps its padding and its alignment when the sizes change.
    """
    axes = {axis: value for axis, value in (axes_of(case) | changes).items() if value is not None}
    placement = axes.get("transpose", "NN"), axes.get("layout", "col")
    old = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
    new = tight_dimensions(axes["m"], axes["n"], axes["k"], *placement)
    for axis, old_minimum, minimum in zip(LEADING_DIMENSIONS, old, new, strict=True):
        if axis in axes and axis not in changes:
            step = alignment_of(axes[axis])
            axes[axis] += rounded_up(minimum, step) - rounded_up(old_minimum, step)
    with suppress(ValueError):
        return case_of(axes)
    return None
