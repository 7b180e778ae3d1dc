"""Searches a sequence of versions for the point at which a fault appears or disappears."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import groupby

__all__ = ["BisectOutcome", "boundary", "is_monotonic", "search"]


class BisectOutcome(StrEnum):
    """The result of testing one version."""

    GOOD = "good"
    BAD = "bad"
    INCONCLUSIVE = "inconclusive"
    UNUSABLE = "unusable"
    """The version cannot be installed or loaded, or it does not support the cases."""


_DECIDED = (BisectOutcome.GOOD, BisectOutcome.BAD)


def search(
    outcomes: list[BisectOutcome | None],
    measure: Callable[[int], BisectOutcome],
    everything: bool = False,
) -> None:
    """Fill in `outcomes` by binary search, calling `measure` with the index of each version to try.

    `outcomes` is ordered from the oldest version, and at first only its two ends are known. A
    binary search cannot notice that a fault comes and goes, so afterwards one more version is
    decided on each side of the boundary. With `everything`, all remaining versions are tried.
    """
    _binary_search(outcomes, measure)
    before, after = boundary(outcomes)
    for side in (range(before, 0, -1), range(after, len(outcomes))):
        for index in (index for index in side if outcomes[index] is None):
            outcomes[index] = measure(index)
            if outcomes[index] in _DECIDED and not everything:
                break
    _binary_search(outcomes, measure)


def boundary(outcomes: Sequence[BisectOutcome | None]) -> tuple[int, int]:
    """Return the indexes of the versions before and after the first change of outcome.

    The second is the first version that has the outcome of the newest. The first is the last
    version before that one that has the outcome of the oldest.
    """
    after = outcomes.index(outcomes[-1])
    return max(index for index in range(after) if outcomes[index] == outcomes[0]), after


def is_monotonic(outcomes: Sequence[BisectOutcome | None]) -> bool:
    """Return whether the outcomes change between good and bad exactly once."""
    return len(list(groupby(each for each in outcomes if each in _DECIDED))) == 2


def _binary_search(
    outcomes: list[BisectOutcome | None], measure: Callable[[int], BisectOutcome]
) -> None:
    while untried := [index for index in range(*boundary(outcomes)) if outcomes[index] is None]:
        middle = untried[len(untried) // 2]
        outcomes[middle] = measure(middle)
