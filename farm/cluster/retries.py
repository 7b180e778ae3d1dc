"""Trying failures again, on another card and then in a new process, and what that says of cards."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fleet import Target
from farm.model.run.result import FAILING, Status

__all__ = ["Retries", "Retry"]

# A process takes seconds to start on a GPU. A card's first retries get one each. A library that
# fails more than that fails widely, and they share one for every chunk.
_OWN_PROCESSES = 8
_MOST_RETRIES = 32

# Where a failure's two retries disagree, a flaky library makes either the one that fails, and a
# bad card nearly always its own. Wald's sequential test tells the two apart: it takes eight such
# cases, and a flaky library brings a sound card to the limit in one run in a hundred at most.
_ODDS_FOR, _ODDS_AGAINST = 0.95 / 0.5, 0.05 / 0.5
_ODDS_LIMIT = 100


class Retry(NamedTuple):
    entry: Entry
    environment: str
    target: Target
    """That of its row."""
    card: Target
    """The one on which it failed."""
    elsewhere: Status | None = None
    """What became of it on another card."""


class Retries:
    def __init__(self) -> None:
        self._waiting: dict[Purpose, defaultdict[Target, dict[Retry, None]]] = {
            Purpose.OTHER_CARD: defaultdict(dict),
            Purpose.NEW_PROCESS: defaultdict(dict),
        }
        """By the card on which they failed."""
        self._telling: Counter[Target] = Counter()
        """How many of those of the second kind another card has passed."""
        self._renewed: Counter[Target] = Counter()
        self._odds: dict[Target, float] = {}
        self.strikes: Counter[Target] = Counter()
        """By card: the cases that it failed twice and another card passed."""

    @property
    def lanes(self) -> set[Target]:
        """The shared targets and the cards that have retries to run."""
        others = self._waiting[Purpose.OTHER_CARD]
        return {*(card.shared for card in others), *self._waiting[Purpose.NEW_PROCESS]}

    def add(self, retries: Iterable[Retry], purpose: Purpose = Purpose.OTHER_CARD) -> None:
        for retry in retries:
            self._waiting[purpose][retry.card][retry] = None
            self._telling[retry.card] += retry.elsewhere == Status.PASS

    def of_peers(self, card: Target) -> list[Retry]:
        """Some that failed on one other card of its target."""
        for other, waiting in self._waiting[Purpose.OTHER_CARD].items():
            if other != card and other.shared == card.shared:
                return self._take(Purpose.OTHER_CARD, other, waiting, _MOST_RETRIES)
        return []

    def is_suspect(self, card: Target) -> bool:
        """Whether its own retries should go before other work, as they may get it set aside."""
        telling = self._telling[card]
        return bool(telling) and self._odds_after(card, telling) >= _ODDS_LIMIT

    def of_own(self, card: Target, has_peers: bool) -> list[Retry]:
        """Oldest first: to take first those that passed elsewhere would bias the test."""
        if not has_peers:
            self.add(self._waiting[Purpose.OTHER_CARD].pop(card, ()), Purpose.NEW_PROCESS)
        if not (waiting := self._waiting[Purpose.NEW_PROCESS].get(card)):
            return []
        self._renewed[card] += 1
        most = 1 if self._renewed[card] <= _OWN_PROCESSES else _MOST_RETRIES
        return self._take(Purpose.NEW_PROCESS, card, waiting, most)

    def settle(self, retry: Retry, purpose: Purpose, status: Status) -> None:
        if purpose == Purpose.OTHER_CARD:
            self.add([retry._replace(elsewhere=status)], Purpose.NEW_PROCESS)
        elif status in FAILING and retry.elsewhere == Status.PASS:
            self._odds[retry.card] = min(self._odds_after(retry.card, 1), _ODDS_LIMIT)
            self.strikes[retry.card] += 1
        elif status == Status.PASS and retry.elsewhere in FAILING:
            self._odds[retry.card] = self._odds_after(retry.card, 0) * _ODDS_AGAINST

    def is_bad(self, card: Target) -> bool:
        return self._odds_after(card, 0) >= _ODDS_LIMIT

    def clear(self) -> None:
        self._telling.clear()
        for waiting in self._waiting.values():
            waiting.clear()

    def _odds_after(self, card: Target, strikes: int) -> float:
        return self._odds.get(card, 1.0) * _ODDS_FOR ** min(strikes, 100)

    def _take(
        self, purpose: Purpose, card: Target, among: Iterable[Retry], most: int
    ) -> list[Retry]:
        """All of one environment."""
        environment = next(iter(among)).environment
        taken = list(islice((each for each in among if each.environment == environment), most))
        waiting = self._waiting[purpose]
        for retry in taken:
            del waiting[card][retry]
            self._telling[card] -= retry.elsewhere == Status.PASS
        if not waiting[card]:
            del waiting[card]
        return taken
