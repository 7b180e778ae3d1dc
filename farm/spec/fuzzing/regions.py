"""Climbs from a slow case to the worst one nearby, and finds the edges of the slow region."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from farm.model.axes import LEADING_DIMENSIONS
from farm.model.case import Case
from farm.model.number_formats import USUAL_OUTPUT
from farm.model.time_estimates import quick_check_seconds
from farm.spec.fuzzing.case_source import CaseSource, RandomCase
from farm.spec.fuzzing.variations import alignment_of, rounded_up, varied

__all__ = ["RegionSearch", "SlowRegion"]

# A climb tries each size at these multiples of its value, and makes at most this many moves.
_FACTORS = (0.5, 2.0, 0.8, 1.25)
_MAX_MOVES = 24
# A move must raise the ratio by this factor, or the climb would follow noise.
_MIN_GAIN = 1.03
# An axis is reset to its default if the slowdown keeps this share of its size.
_KEPT_SHARE = 0.75

# A case is in the region if it has half of the worst slowdown, or else this ratio.
_CLEARLY_SLOW = 1.3
# Noise can make a fast case seem slow. So next to a much worse case, a ratio of up to this much
# counts only if it recurs in this many more measurements.
_MOST_NOISE, _RECHECKS = 4.0, 2

# A search makes hundreds of measurements. So a case may cost at most this much, or else this many
# times as much as the drawn one.
_MAX_SECONDS = 0.02
_MAX_COST_FACTOR = 3

# A slowdown may affect only the multiples of a tile size. These distances are tried in order.
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)

_ALTERNATIVES = {"dtype": tuple(USUAL_OUTPUT), "transpose": ("NN", "NT", "TN", "TT")}
_TYPE_AXES = ("out_dtype", "compute", "b_dtype")
_GROUP_AXES = ("kind", "groups", "group_sizes", "routing", "ragged")


class _Span(NamedTuple):
    """The slow values of one size. An end is None if the search reached no edge there."""

    low: int | None
    high: int | None
    step: int

    def has(self, value: int) -> bool:
        return (self.low or value) <= value <= (self.high or value)

    def text(self, size: str) -> str:
        if self.low and self.low == self.high:
            return f"{size} = {self.low}"
        if self.low and self.high:
            text = f"{self.low} ≤ {size} ≤ {self.high}"
        elif self.low or self.high:
            text = f"{size} ≥ {self.low}" if self.low else f"{size} ≤ {self.high}"
        else:
            text = f"any {size}"
        return text + f" in steps of {self.step}" * (self.step > 1)


@dataclass(frozen=True)
class SlowRegion:
    """The slow values of each axis, when all other axes have the values of the worst case."""

    worst: Case
    spans: Mapping[str, _Span]
    values: Mapping[str, Sequence[str] | None]
    """The slow dtypes and transposes, or None if others ran and all of them were slow."""
    required: Mapping[str, object]
    """The other axes of the worst case without which it is not slow, or cannot be tried."""

    def has(self, case: Case) -> bool:
        """Return whether the case is inside the region, or differs only in further axes."""
        return (
            case.backend == self.worst.backend
            and all(span.has(getattr(case, size)) for size, span in self.spans.items())
            and all(not slow or getattr(case, axis) in slow for axis, slow in self.values.items())
            and self.required.items() <= case.departures().items()
        )

    @property
    def text(self) -> str:
        """A description such as `f16 or bf16, TN, 96 ≤ m ≤ 112, any n, k ≥ 2048`."""
        terms = [" or ".join(slow) if slow else f"any {axis}" for axis, slow in self.values.items()]
        terms += (span.text(size) for size, span in self.spans.items())
        return ", ".join([*terms, *(f"{axis} = {x}" for axis, x in self.required.items())])


class RegionSearch:
    """Searches around one drawn case."""

    def __init__(
        self,
        source: CaseSource,
        draw: RandomCase,
        measure: Callable[[Case], float | None],
        least_ratio: float,
    ) -> None:
        """`measure` returns a case's ratio of times, or None if the case cannot run.

        A ratio below `least_ratio` may be noise.
        """
        self._source, self._measure, self._least_ratio = source, measure, least_ratio
        self._sizes = {size: source.sizes(draw, size) for size in "mnk"}
        own_seconds = quick_check_seconds(draw.case, source.kind)
        self._max_seconds = max(_MAX_SECONDS, _MAX_COST_FACTOR * own_seconds)
        self._ratios: dict[Case, float | None] = {}
        self._doubtful_range = (0.0, 0.0)
        """A ratio between these is measured again. The range is empty during the climb."""

    def climb(self, case: Case, deadline: float) -> Case:
        """Return the worst case that is found nearby, without the axes that it does not need."""
        for axes in self._resets(case):
            simpler = varied(case, **dict.fromkeys(axes))
            if simpler and self._excess(simpler) > _KEPT_SHARE * self._excess(case) > 0:
                case = simpler
        for _ in range(_MAX_MOVES):
            needed = (1 + self._excess(case)) * _MIN_GAIN - 1
            tried = (each for each in self._neighbors(case) if time.monotonic() < deadline)
            if not (worse := next((each for each in tried if self._excess(each) > needed), None)):
                break
            case = worse
        return case

    def region(self, worst: Case) -> SlowRegion:
        """Return the region around the worst case."""
        limit = max(self._least_ratio, min(1 + self._excess(worst) / 2, _CLEARLY_SLOW)) - 1
        certain = min(_MOST_NOISE, (1 + self._excess(worst)) ** 0.5)
        self._doubtful_range = (1 + limit, certain)
        self._ratios = {
            case: ratio for case, ratio in self._ratios.items() if not self._is_doubtful(ratio)
        }
        values = {}
        for axis, alternatives in _ALTERNATIVES.items():
            own, resets = getattr(worst, axis), dict.fromkeys(_TYPE_AXES * (axis == "dtype"))
            allowed = (x for x in alternatives if x != own and self._source.can_change(axis, x))
            others = {x: varied(worst, **resets, **{axis: x}) for x in allowed}
            ran = [x for x, each in others.items() if self._ratio(each)]
            slow = [x for x in ran if self._excess(others[x]) > limit]
            values[axis] = (
                None if slow == ran != [] and self._source.can_change(axis) else [own, *slow]
            )
        # Leading dimensions follow the sizes, and the other types follow the dtype.
        ignored = (*values, *LEADING_DIMENSIONS, *_TYPE_AXES * (values["dtype"] != [worst.dtype]))
        required = {
            axis: value
            for axis, value in worst.departures().items()
            if axis not in ignored and not self._is_slow_without(worst, axis, limit)
        }
        spans = {size: self._span(worst, size, limit) for size in "mnk"}
        return SlowRegion(worst, spans, values, required)

    def _is_slow_without(self, case: Case, axis: str, limit: float) -> bool:
        may_reset = axis not in _GROUP_AXES and self._source.can_change(axis)
        other = varied(case, **{axis: None}) if may_reset else None
        return other != case and self._excess(other) > limit

    def _ratio(self, case: Case | None) -> float | None:
        if case is None or quick_check_seconds(case, self._source.kind) > self._max_seconds:
            return None
        if case not in self._ratios:
            ratio = self._measure(case)
            for _ in range(_RECHECKS):
                ratio = self._measure(case) if self._is_doubtful(ratio) else ratio
            self._ratios[case] = ratio
        return self._ratios[case]

    def _is_doubtful(self, ratio: float | None) -> bool:
        low, high = self._doubtful_range
        return ratio is not None and low < ratio < high

    def _excess(self, case: Case | None) -> float:
        return (self._ratio(case) or 1.0) - 1

    def _resets(self, case: Case) -> list[list[str]]:
        """Return the sets of axes to reset: first all that a search may change, and then each."""
        fixed = {*_ALTERNATIVES, *_GROUP_AXES}
        axes = [x for x in case.departures() if x not in fixed and self._source.can_change(x)]
        return [axes, *([each] for each in axes)]

    def _neighbors(self, case: Case) -> Iterator[Case]:
        for factor in _FACTORS:
            for size, allowed in self._sizes.items():
                value = getattr(case, size)
                wanted = rounded_up(round(value * factor), alignment_of(value))
                nearest = allowed[min(bisect_left(allowed, wanted), len(allowed) - 1)]
                if nearest != value and (other := varied(case, **{size: nearest})):
                    yield other

    def _span(self, worst: Case, size: str, limit: float) -> _Span:
        """Find both edges of one size. Distances are in positions among the allowed values."""
        allowed, value = self._sizes[size], getattr(worst, size)
        start = bisect_left(allowed, value)

        def is_slow(distance: int) -> bool | None:
            """Return None if the case at this distance cannot be measured."""
            if not 0 <= start + distance < len(allowed):
                return None
            ratio = self._ratio(varied(worst, **{size: allowed[start + distance]}))
            return None if ratio is None else ratio - 1 > limit

        step = next((each for each in _STEPS if is_slow(each) or is_slow(-each)), None)
        if step is None:
            return _Span(value, value, 1)
        low, high = (
            _edge(is_slow, stride, room // step)
            for stride, room in ((-step, start), (step, len(allowed) - 1 - start))
        )
        ends = (None if each is None else allowed[start + each] for each in (low, high))
        return _Span(next(ends), next(ends), step * (allowed[1] - allowed[0]) if step > 1 else 1)


def _edge(is_slow: Callable[[int], bool | None], stride: int, most: int) -> int | None:
    """Return the distance of the last slow case in one direction, or None if no fast one follows.

    It doubles the number of strides, up to `most`, until a case is not slow, and then bisects.
    """
    inside, outside = 0, min(1, most)
    while outside > inside and is_slow(outside * stride):
        inside, outside = outside, min(2 * outside, most)
    while outside - inside > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if is_slow(middle * stride) else (inside, middle)
    return inside * stride if outside > inside and is_slow(outside * stride) is False else None
