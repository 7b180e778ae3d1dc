"""The queues of cases that are waiting to run, and the size of the chunks taken from them."""

import heapq
from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from farm.model.case import Entry
from farm.model.platforms import DeviceKind
from farm.model.run.fleet import DeviceId, Target
from farm.model.time_estimates import estimated_seconds

__all__ = ["QueueKey", "WorkQueue", "longest_first", "running_order", "target_of"]

QueueKey = Target | DeviceId
"""A target's queue is shared by all its devices. A device's queue is for that device alone."""

# A chunk should be long enough to hide Ray's round trip and to spread a case's replicates over
# time, and short enough that rows reach the store every few seconds.
_CHUNK_SECONDS = 1.0
_MOST_CASES = 256

# On a GPU, shorter cases than this run in series of this length, each from large to small.
_SHORT_CASE_SECONDS = 0.25
_SERIES_LENGTH = 32

# The weight of the newest chunk in the moving average of the pace.
_PACE_WEIGHT = 0.5


def target_of(key: QueueKey) -> Target:
    """Return the SKU and driver that a queue needs."""
    return key.target if isinstance(key, DeviceId) else key


def longest_first(entries: Iterable[Entry], kind: DeviceKind) -> list[Entry]:
    """Sort cases so that no device starts a long one when the others are about to finish."""
    return sorted(entries, key=lambda entry: estimated_seconds(entry.case, kind), reverse=True)


def running_order(entries: Iterable[Entry], kind: DeviceKind) -> list[Entry]:
    """Return the long cases, longest first, followed by the short ones.

    On a GPU, each series of short cases has all sizes, so that light ones fill the cooldowns of
    heavy ones.
    """
    ordered = longest_first(entries, kind)
    if kind == "cpu":
        return ordered
    long = bisect(ordered, -_SHORT_CASE_SECONDS, key=lambda x: -estimated_seconds(x.case, kind))
    count = -(-(len(ordered) - long) // _SERIES_LENGTH)
    return ordered[:long] + [x for first in range(count) for x in ordered[long + first :: count]]


class WorkQueue:
    """One queue per target, and one per device."""

    def __init__(self, kind: DeviceKind) -> None:
        self._kind = kind
        self._queues: defaultdict[QueueKey, deque[Entry]] = defaultdict(deque)
        self._done: Counter[Target] = Counter()
        self._paces: dict[Target, float] = {}
        """The measured seconds per estimated second."""
        self.isolated: set[Entry] = set()
        """The cases that get a chunk to themselves."""

    @property
    def keys(self) -> list[QueueKey]:
        """The keys of the queues that are not empty."""
        return [key for key, queue in self._queues.items() if queue]

    def add(self, entries: Iterable[Entry], key: QueueKey) -> None:
        self._queues[key].extend(entries)

    def put_back(self, entries: Sequence[Entry], key: QueueKey) -> None:
        """Insert cases so that the longest stay first. Only the longer queued cases are moved."""
        if not entries:
            return
        queue, entries = self._queues[key], longest_first(entries, self._kind)
        shortest, longer = self._seconds(entries[-1]), []
        while queue and self._seconds(queue[0]) > shortest:
            longer.append(queue.popleft())
        merged = heapq.merge(entries, longer, key=lambda entry: -self._seconds(entry))
        queue.extendleft(reversed(list(merged)))

    def remove_all(self, key: QueueKey) -> list[Entry]:
        """Empty a queue, and return its cases."""
        return list(self._queues.pop(key, ()))

    def take(self, device: DeviceId, peers: int) -> list[Entry]:
        """Return the device's next chunk, which may be empty.

        The device's own queue goes first. From its target's queue, which `peers` devices share, it
        takes no more than its share.
        """
        queue, sharers, target = self._queues[device], 1, device.target
        if not queue:
            queue, sharers = self._queues[target], peers
        # Chunks start small and double, because the pace is a guess until some have been timed.
        most = min(_MOST_CASES, self._done[target] + 1, -(-len(queue) // sharers))
        chunk: list[Entry] = []
        seconds, pace = 0.0, self._paces.get(target, 1.0)
        while len(chunk) < most:
            seconds += self._seconds(queue[0]) * pace
            isolated = bool(self.isolated) and not self.isolated.isdisjoint([queue[0], *chunk[:1]])
            if chunk and (seconds > _CHUNK_SECONDS or isolated):
                break
            chunk.append(queue.popleft())
        return chunk

    def record_time(self, target: Target, chunk: Sequence[Entry], seconds: float) -> None:
        """Update the target's pace with the time that a chunk took."""
        self._done[target] += len(chunk)
        pace = seconds / sum(map(self._seconds, chunk))
        before = self._paces.get(target, pace)
        self._paces[target] = _PACE_WEIGHT * pace + (1 - _PACE_WEIGHT) * before

    def _seconds(self, entry: Entry) -> float:
        return estimated_seconds(entry.case, self._kind)
