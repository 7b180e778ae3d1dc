"""The cases that are still to run, handed out in chunks."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from farm.model.case import Entry
from farm.model.run.fleet import Target
from farm.model.run.settings import DeviceKind
from farm.model.time_estimates import estimated_seconds

__all__ = ["WorkQueue", "longest_first"]

# Long enough to make Ray's round trip negligible and to spread a case's set-ups in time; short
# enough that rows reach the store every few seconds.
_CHUNK_SECONDS = 1.0
_MOST_CASES = 64

# The weight of the newest chunk in the running pace.
_PACE_WEIGHT = 0.5


def longest_first(entries: Iterable[Entry], kind: DeviceKind) -> list[Entry]:
    """So that no card starts on a long case when the others are about to end."""
    return sorted(entries, key=lambda entry: estimated_seconds(entry.case, kind), reverse=True)


class WorkQueue:
    """A lane for each shared target, and one for each card."""

    def __init__(self, kind: DeviceKind) -> None:
        self._kind = kind
        self._lanes: defaultdict[Target, deque[Entry]] = defaultdict(deque)
        self._done: Counter[Target] = Counter()
        self._paces: dict[Target, float] = {}
        """Seconds measured for each second of nominal effort."""
        self.alone: set[Entry] = set()
        """Cases that share their chunk with no other."""

    @property
    def lanes(self) -> list[Target]:
        """Those that have cases."""
        return [lane for lane, waiting in self._lanes.items() if waiting]

    def add(self, entries: Iterable[Entry], lane: Target) -> None:
        self._lanes[lane].extend(entries)

    def put_back(self, entries: Sequence[Entry], lane: Target) -> None:
        """Each in its place by length. Only the head of the lane that is longer is touched."""
        if not entries:
            return
        waiting, entries = self._lanes[lane], longest_first(entries, self._kind)
        shortest, longer = estimated_seconds(entries[-1].case, self._kind), []
        while waiting and estimated_seconds(waiting[0].case, self._kind) > shortest:
            longer.append(waiting.popleft())
        merged = heapq.merge(
            entries, longer, key=lambda entry: -estimated_seconds(entry.case, self._kind)
        )
        waiting.extendleft(reversed(list(merged)))

    def withdraw(self, lane: Target) -> list[Entry]:
        return list(self._lanes.pop(lane, ()))

    def take(self, card: Target, peers: int) -> list[Entry]:
        """The card's own cases first, then no more than its share of its target's. Maybe none."""
        waiting, sharers, target = self._lanes[card], 1, card.shared
        if not waiting:
            waiting, sharers = self._lanes[target], peers
        # Chunks start small and double, because the pace is a guess until some have been timed.
        most = min(_MOST_CASES, self._done[target] + 1, -(-len(waiting) // sharers))
        chunk: list[Entry] = []
        seconds, pace = 0.0, self._paces.get(target, 1.0)
        while len(chunk) < most:
            seconds += estimated_seconds(waiting[0].case, self._kind) * pace
            lone = bool(self.alone) and not self.alone.isdisjoint([waiting[0], *chunk[:1]])
            if chunk and (seconds > _CHUNK_SECONDS or lone):
                break
            chunk.append(waiting.popleft())
        return chunk

    def record(self, target: Target, chunk: Sequence[Entry], seconds: float) -> None:
        self._done[target] += len(chunk)
        pace = seconds / sum(estimated_seconds(entry.case, self._kind) for entry in chunk)
        before = self._paces.get(target, pace)
        self._paces[target] = _PACE_WEIGHT * pace + (1 - _PACE_WEIGHT) * before
