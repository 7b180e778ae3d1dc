"""The base class of the generators from which a hunt draws its cases."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from farm.model.case import Case
from farm.model.platforms import DeviceKind
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.drafts import Draft
from farm.spec.fuzzing.refusals import Refusals

__all__ = ["MAX_TRIES", "CaseSource", "RandomCase"]

# If this many draws in a row are invalid or too expensive, there is no case to draw.
MAX_TRIES = 20_000


class RandomCase(NamedTuple):
    """A drawn case."""

    case: Case
    draft: Draft
    """The values from which the case was built. A variation starts from them."""


class CaseSource(ABC):
    """Draws the cases of a hunt, and defines the space in which a search may move from one."""

    def __init__(self, seed: str, kind: DeviceKind, pinned: Mapping[str, AxisValues]) -> None:
        """`pinned` has the allowed values of some axes."""
        self._random, self.kind, self._pinned = Random(seed), kind, pinned
        self.refusals = Refusals()

    @abstractmethod
    def draw(self) -> RandomCase:
        """Return the next case. Raises UserError if there is none."""

    @abstractmethod
    def can_change(self, axis: str, value: Any = None) -> bool:
        """Return whether a search may give an axis this value or, with None, its default."""

    @abstractmethod
    def _unpinned_sizes(self, draw: RandomCase, size: str) -> range: ...

    def sizes(self, draw: RandomCase, size: str) -> Sequence[int]:
        """Return the values of m, n or k that a search from this case may try, in order."""
        if size not in self._pinned:
            return self._unpinned_sizes(draw, size)
        first, *others = self._pinned[size].parts
        return first if isinstance(first, range) and not others else sorted({*self._pinned[size]})

    def record_kernels(self, draw: RandomCase, kernels: Iterable[str]) -> dict[str, str]:
        """Record what a drawn case launched. Return a draft to store for each new kernel."""
        return {}
