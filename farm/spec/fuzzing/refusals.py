"""Learns which draws the backends refuse, so that a hunt spends little time on them."""

from collections import Counter
from collections.abc import Hashable
from operator import attrgetter

from farm.model.case import Case

__all__ = ["Refusals"]

_AXES = (
    *("kind", "out_dtype", "compute", "b_dtype", "scaling", "epilogue", "algo", "api"),
    *("batch_mode", "pointer_mode", "c_input", "fast_accum", "sm_count", "group_layout"),
)
_values_of = attrgetter(*_AXES)

# A trait that has been refused n times and never run is kept with the probability (_TRIES / n)².
# That never reaches 0, because the trait may be supported in a form that has not been drawn yet.
_TRIES = 4
_LEAST_PROBABILITY = 0.02


class Refusals:
    """Counts refusals by trait: a value of one axis in a backend, alone or with the dtype."""

    def __init__(self) -> None:
        self._refused: Counter[Hashable] = Counter()
        self._accepted: set[Hashable] = set()

    def record(self, case: Case, refused: bool) -> None:
        if refused:
            self._refused.update(_traits(case))
        else:
            self._accepted.update(_traits(case))

    def probability(self, case: Case) -> float:
        """Return the probability with which a drawn case should be kept."""
        unproven = (self._refused[each] for each in _traits(case) if each not in self._accepted)
        return max((_TRIES / max([_TRIES, *unproven])) ** 2, _LEAST_PROBABILITY)


def _traits(case: Case) -> list[Hashable]:
    values = list(enumerate(_values_of(case)))
    return [(case.backend, dtype, value) for dtype in (None, case.dtype) for value in values]
