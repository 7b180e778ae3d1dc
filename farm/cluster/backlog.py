"""The work of a run: what each card does next, and what becomes of work that was lost."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from farm.cluster.queue import WorkQueue
from farm.cluster.retries import Retries, Retry
from farm.model.case import Entry
from farm.model.run.attempt import LOST, Attempt, Purpose
from farm.model.run.fleet import Target
from farm.model.run.result import FAILING, Failure, Result, Status
from farm.model.run.settings import DeviceKind

__all__ = ["Backlog", "Chunk"]

# A case may itself be what brings nodes down. After two losses it travels alone, so that others
# do not share its fate, and after four it is given up before it can empty the fleet.
_LOSSES_IN_COMPANY = 2
_MOST_LOSSES = 4

_SKIPS_AT_ONCE = 2_000


@dataclass
class Chunk:
    card: Target
    purpose: Purpose
    entries: list[Entry]
    retries: Mapping[Entry, Retry] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.owed = dict.fromkeys(self.entries)

    @property
    def environment(self) -> str | None:
        """None: all."""
        return next((retry.environment for retry in self.retries.values()), None)


class Backlog:
    def __init__(
        self, kind: DeviceKind, environments: Sequence[str], screened: frozenset[str]
    ) -> None:
        self.queue, self.retries = WorkQueue(kind), Retries()
        self.visit = 0
        self.given_up: list[Entry] = []
        self._environments, self._screened = environments, screened
        self._lost: dict[tuple[Entry, Target, str | None], tuple[Attempt, ...]] = {}
        self._skips: deque[Iterator[tuple[Entry, str, Target]]] = deque()

    @property
    def has_skips(self) -> bool:
        return bool(self._skips)

    def skip(self, cases: Iterable[tuple[Entry, str]], target: Target) -> None:
        """They get rows that give the reason, and go to no card."""
        self._skips.append((entry, reason, target) for entry, reason in cases)

    def skipped(self) -> list[Result]:
        """The next of them."""
        if not self._skips:
            return []
        if len(cases := list(islice(self._skips[0], _SKIPS_AT_ONCE))) < _SKIPS_AT_ONCE:
            self._skips.popleft()
        return [
            Result(entry, environment, None, Failure(Status.SKIPPED, reason), target=target)
            for entry, reason, target in cases
            for environment in self._environments
        ]

    def next_for(self, card: Target, peers: int, aside: bool) -> Chunk | None:
        """`peers` counts the cards that work for its target, itself too unless it is set aside.

        Its own retries come last, since each new process costs the card seconds.
        """
        if not aside:
            if retries := self.retries.of_peers(card):
                return _retrying(card, Purpose.OTHER_CARD, retries)
            if not self.retries.is_suspect(card) and (entries := self.queue.take(card, peers)):
                return Chunk(card, Purpose.VISIT if self.visit else Purpose.FIRST, entries)
        retries = self.retries.of_own(card, has_peers=peers > (not aside))
        return _retrying(card, Purpose.NEW_PROCESS, retries) if retries else None

    def deliver(self, chunk: Chunk, results: Sequence[Result]) -> list[Result]:
        """The results with their place in the run."""
        placed = []
        for result in results:
            entry, target = result.entry, self._target(chunk, result.entry)
            lost = self._lost.get((entry, target, chunk.environment), ()) if self._lost else ()
            attempts = tuple(replace(a, purpose=chunk.purpose) for a in (*lost, *result.attempts))
            placed.append(replace(result, target=target, purpose=chunk.purpose, attempts=attempts))
            if chunk.retries:
                self.retries.settle(chunk.retries[entry], chunk.purpose, result.status)
            elif result.status in FAILING:
                self.retries.add([Retry(entry, result.environment, target, chunk.card)])
        for result in placed:
            chunk.owed.pop(result.entry, None)
            if self._lost and result.target:
                self._lost.pop((result.entry, result.target, chunk.environment), None)
        return placed

    def lose(self, chunk: Chunk, host: str, reason: str, counts: bool = True) -> None:
        """No library runs in an actor, so its cases are not to blame: they wait again."""
        attempt, again = Attempt(chunk.purpose, LOST, host, chunk.card.card, reason), []
        for entry in chunk.owed:
            key = entry, self._target(chunk, entry), chunk.environment
            losses = self._lost[key] = (*self._lost.get(key, ()), *[attempt] * counts)
            if len(losses) >= _LOSSES_IN_COMPANY:
                self.queue.alone.add(entry)
            if len(losses) < _MOST_LOSSES:
                again.append(entry)
            elif chunk.purpose == Purpose.FIRST:
                self.given_up.append(entry)
        if chunk.retries:
            self.retries.add((chunk.retries[entry] for entry in again), chunk.purpose)
        else:
            self.queue.put_back(again, chunk.card)
        self.share_out(chunk.card)

    def share_out(self, card: Target) -> None:
        """What the card was only preferred for goes to its peers."""
        if not self.visit:
            own = self.queue.withdraw(card)
            self.queue.add((entry for entry in own if entry.suite in self._screened), card)
            self.queue.put_back([e for e in own if e.suite not in self._screened], card.shared)

    def abandon(self, card: Target, reason: str) -> None:
        """The card will run no more cases. Those that no other can run in its place are skipped."""
        self.share_out(card)
        if (own := self.queue.withdraw(card)) and not self.visit:
            self.skip(((entry, reason) for entry in own), card)

    def clear(self) -> None:
        self.retries.clear()
        for lane in self.queue.lanes:
            self.queue.withdraw(lane)

    def _target(self, chunk: Chunk, entry: Entry) -> Target:
        if chunk.retries:
            return chunk.retries[entry].target
        return chunk.card if entry.suite in self._screened else chunk.card.shared


def _retrying(card: Target, purpose: Purpose, retries: Sequence[Retry]) -> Chunk:
    by_entry = {retry.entry: retry for retry in retries}
    return Chunk(card, purpose, list(by_entry), by_entry)
