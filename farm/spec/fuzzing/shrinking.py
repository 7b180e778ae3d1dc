"""Shrinks a failing case to a smaller and simpler one that still fails."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from farm.model.axes import LEADING_DIMENSIONS, OFFSETS, STRIDES, VIEWS, AxisGroup, axes_in
from farm.model.case import Case
from farm.spec.planning.single_case import axes_of, case_of

__all__ = ["shrink"]

_REQUIRED_AXES = ("backend", "dtype", *"mnk", "kind", "groups", "group_sizes", "ragged", "after")
_TYPES_AND_SCALES = axes_in(
    *(AxisGroup.TYPES, AxisGroup.MIXED_TYPES, AxisGroup.SCALES),
    *(AxisGroup.BLOCK_SCALES, AxisGroup.ACCUMULATION),
)
_NUMERIC_AXES = ("batch", "groups", *"kmn", *LEADING_DIMENSIONS, *OFFSETS, "gap")

# A fault often depends on a size modulo the tile size. Smaller sizes with the same remainder are
# therefore tried too, spaced by the factor `_SPACING`.
_TILES = (8, 64)
_SPACING = 1.1


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Return a case that still fails, and that no single step can simplify further.

    `still_fails` is called at most once per case.
    """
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
        while (simpler := first_failing(_simplifications(axes_of(case)))) != case:
            case = simpler
        for axis in _NUMERIC_AXES:
            axes = axes_of(case)
            case = first_failing(
                axes | {axis: value} for value in _smaller_values(axes.get(axis, 0))
            )
    return case


def _simplifications(axes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield simpler versions of the axes, starting with those that remove the most."""

    def without(*names: str) -> dict[str, Any]:
        return {axis: value for axis, value in axes.items() if axis not in names}

    yield without(*(axis for axis in axes if axis not in (*_REQUIRED_AXES, *_TYPES_AND_SCALES)))
    yield without("kind", *axes_in(AxisGroup.GROUPS, AxisGroup.GROUP_STORAGE))
    if "group_sizes" in axes:
        for sizes in _fewer_or_smaller(list(map(int, axes["group_sizes"].split(",")))):
            total = {axes.get("ragged", "m"): sum(sizes)}
            yield {**axes, "group_sizes": ",".join(map(str, sizes))} | total
    yield without(*_TYPES_AND_SCALES) | {"dtype": "f32"}
    if axes.get("layout") == "row" and axes.keys().isdisjoint(("kind", "scaling")):
        yield _as_column_major(without("layout"))
    yield without("batch", "batch_mode", *STRIDES, "gap")
    yield without("transpose", *LEADING_DIMENSIONS)
    yield from (without(axis) for axis in axes if axis not in _REQUIRED_AXES)


def _fewer_or_smaller(sizes: list[int]) -> Iterator[list[int]]:
    """Yield group sizes with half of the groups, with one group less, or with one group halved."""
    half, places = len(sizes) // 2, range(len(sizes))
    candidates = chain(
        (sizes[:half], sizes[half:]),
        (sizes[:place] + sizes[place + 1 :] for place in places),
        ([*sizes[:place], sizes[place] // 2, *sizes[place + 1 :]] for place in places),
    )
    return filter(sum, candidates)


def _as_column_major(axes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the equivalent column-major call, which computes C' = op(B)' op(A)'."""
    pairs = [("m", "n"), ("lda", "ldb"), *((a, b) for a, b, _ in (OFFSETS, STRIDES, VIEWS))]
    swapped = dict([*pairs, *((second, first) for first, second in pairs)])
    transposed = {swapped.get(axis, axis): value for axis, value in axes.items()}
    return transposed | {"transpose": axes.get("transpose", "NN")[::-1]}


def _smaller_values(value: int) -> list[int]:
    """Return the values below `value` that are worth trying, in ascending order.

    Subtracting each power of two lets repeated steps converge on a threshold.
    """
    powers = [1 << power for power in range(value.bit_length())]
    found = {*powers, *(value % p for p in powers), *(value - p for p in powers)}
    for tile in _TILES:
        tiles = float(value // tile)
        while (tiles := tiles / _SPACING) >= 1:
            found.add(int(tiles) * tile + value % tile)
    return sorted(each for each in found if 0 < each < value)
