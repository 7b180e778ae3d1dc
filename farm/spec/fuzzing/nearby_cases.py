"""Draws cases around those of an application, for `--near`."""

from collections.abc import Mapping, Sequence
from typing import Any

from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.platforms import DeviceKind
from farm.model.time_estimates import quick_check_seconds
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.case_source import MAX_TRIES, CaseSource, RandomCase
from farm.spec.fuzzing.samplers import among
from farm.spec.fuzzing.variations import alignment_of, varied

__all__ = ["NearbyGenerator"]

# A size stays within this factor of the application's.
_REACH = 2
# A size changes with this probability, and then keeps its alignment with the second.
_CHANGED, _STILL_ALIGNED = 0.6, 0.8
# A case that takes x times this long is kept once in x draws.
_CHEAP_SECONDS = {"gpu": 0.02, "cpu": 0.1}


class NearbyGenerator(CaseSource):
    """Draws one of the given cases, and changes only its sizes."""

    def __init__(
        self, seed: str, kind: DeviceKind, pinned: Mapping[str, AxisValues], cases: Sequence[Case]
    ) -> None:
        super().__init__(seed, kind, pinned)
        self._cases = cases
        costs = (quick_check_seconds(each, kind) for each in cases)
        self._weights = [1 / max(each, _CHEAP_SECONDS[kind]) for each in costs]

    def draw(self) -> RandomCase:
        for _ in range(MAX_TRIES):
            (origin,) = self._random.choices(self._cases, self._weights)
            case = varied(origin, **{size: self._near(origin, size) for size in "mnk"})
            if case and self._random.random() < self.refusals.probability(case):
                return RandomCase(case, {size: getattr(origin, size) for size in "mnk"})
        raise UserError("[hunt] leaves no case to draw near those of --near")

    def can_change(self, axis: str, value: Any = None) -> bool:
        return False

    def _unpinned_sizes(self, draw: RandomCase, size: str) -> range:
        return range(-(-draw.draft[size] // _REACH), draw.draft[size] * _REACH + 1)

    def _near(self, origin: Case, size: str) -> int:
        random, value = self._random, int(getattr(origin, size))
        if size in self._pinned:
            return int(among(self._pinned[size])(random))
        if random.random() > _CHANGED:
            return value
        step = alignment_of(value) if random.random() < _STILL_ALIGNED else 1
        units = round(value * _REACH ** random.uniform(-1, 1) / step)
        return max(units, -(-value // (_REACH * step))) * step
