"""Where in a row of versions a fault comes or goes."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import groupby

__all__ = ["BisectOutcome", "boundary", "is_monotonic", "search"]


class BisectOutcome(StrEnum):
    GOOD = "good"
    BAD = "bad"
    INCONCLUSIVE = "inconclusive"
    UNUSABLE = "unusable"
    """It cannot be installed or loaded, or refuses the cases."""


_DECIDED = (BisectOutcome.GOOD, BisectOutcome.BAD)


def search(
    outcomes: list[BisectOutcome | None],
    measure: Callable[[int], BisectOutcome],
    everything: bool = False,
) -> None:
    """Fills in `outcomes`, which are oldest first and begin with only their ends known.

    Halving can never contradict itself, so one more version is tried on each side afterwards.
    """
    _halve(outcomes, measure)
    before, after = boundary(outcomes)
    for side in (range(before, 0, -1), range(after, len(outcomes))):
        for place in (place for place in side if outcomes[place] is None):
            outcomes[place] = measure(place)
            if outcomes[place] in _DECIDED and not everything:
                break
    _halve(outcomes, measure)


def boundary(outcomes: Sequence[BisectOutcome | None]) -> tuple[int, int]:
    """The places of the first that is like the newest, and before it the last like the oldest."""
    after = outcomes.index(outcomes[-1])
    return max(place for place in range(after) if outcomes[place] == outcomes[0]), after


def is_monotonic(outcomes: Sequence[BisectOutcome | None]) -> bool:
    return len(list(groupby(each for each in outcomes if each in _DECIDED))) == 2


def _halve(outcomes: list[BisectOutcome | None], measure: Callable[[int], BisectOutcome]) -> None:
    while untried := [place for place in range(*boundary(outcomes)) if outcomes[place] is None]:
        middle = untried[len(untried) // 2]
        outcomes[middle] = measure(middle)
