"""Making a failing case smaller and plainer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from farm.model.axes import (
    LEADING_DIMENSIONS,
    OFFSETS,
    STRIDES,
    AxisGroup,
    axes_in,
)
from farm.model.case import Case
from farm.spec.planning.single_case import axes_of, case_of

__all__ = ["shrink"]

_KEPT = ("backend", "dtype", *"mnk")
_TYPES_AND_SCALES = axes_in(AxisGroup.TYPES, AxisGroup.MIXED_TYPES, AxisGroup.SCALES)
_NUMBERS = ("batch", *"kmn", *LEADING_DIMENSIONS, *OFFSETS, "gap")

# A fault often hangs on a size's remainder by a tile. So sizes that keep it are tried too, spaced
# by this factor.
_TILES = (8, 64)
_SPACING = 1.1


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Ends when no one step gives a case that still fails. None is asked about twice."""
    tried = {case}

    def first_failing(candidates: Iterator[dict[str, Any]]) -> Case:
        for axes in candidates:
            with suppress(ValueError):
                if (other := case_of(axes)) not in tried:
                    tried.add(other)
                    if still_fails(other):
                        return other
        return case

    before = None
    while case != before:
        before = case
        while (plainer := first_failing(_plainer(axes_of(case)))) != case:
            case = plainer
        for axis in _NUMBERS:
            axes = axes_of(case)
            case = first_failing(axes | {axis: value} for value in _below(axes.get(axis, 0)))
    return case


def _plainer(axes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    def without(*names: str) -> dict[str, Any]:
        return {axis: value for axis, value in axes.items() if axis not in names}

    yield without(*(axis for axis in axes if axis not in (*_KEPT, *_TYPES_AND_SCALES)))
    yield without(*_TYPES_AND_SCALES) | {"dtype": "f32"}
    if axes.get("layout") == "row":
        yield _by_columns(without("layout"))
    yield without("batch", "batch_mode", *STRIDES, "gap")
    yield without("transpose", *LEADING_DIMENSIONS)
    yield from (without(axis) for axis in axes if axis not in _KEPT)


def _by_columns(axes: Mapping[str, Any]) -> dict[str, Any]:
    """The same call to a column-major library: C' = op(B)' op(A)'."""
    pairs = [("m", "n"), ("lda", "ldb"), *((f"{x}_a", f"{x}_b") for x in ("offset", "stride"))]
    swapped = dict([*pairs, *((second, first) for first, second in pairs)])
    turned = {swapped.get(axis, axis): value for axis, value in axes.items()}
    return turned | {"transpose": axes.get("transpose", "NN")[::-1]}


def _below(value: int) -> list[int]:
    """Smallest first. Taking away each power of two in turn closes in on a threshold."""
    powers = [1 << power for power in range(value.bit_length())]
    found = {*powers, *(value % p for p in powers), *(value - p for p in powers)}
    for tile in _TILES:
        tiles = float(value // tile)
        while (tiles := tiles / _SPACING) >= 1:
            found.add(int(tiles) * tile + value % tile)
    return sorted(each for each in found if 0 < each < value)
