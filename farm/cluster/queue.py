"""The cases that are still to run, handed out in chunks."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from farm.model.case import Entry
from farm.model.footprint import effort
from farm.model.settings import DeviceKind

__all__ = ["WorkQueue"]

# Long enough to make Ray's round trip negligible and to spread a case's set-ups in time; short
# enough that rows reach the store every few seconds.
_CHUNK_SECONDS = 1.0
_MOST_CASES = 64

# The weight of the newest chunk in the running pace.
_PACE_WEIGHT = 0.5


class WorkQueue:
    def __init__(self, kind: DeviceKind) -> None:
        self._kind = kind
        self._waiting: defaultdict[str | None, deque[Entry]] = defaultdict(deque)
        """By the device that must run them. None: any."""
        self._done = 0
        self._pace: float | None = None
        """Seconds measured for each second of nominal effort."""

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, entries: Iterable[Entry], device: str | None = None) -> None:
        self._waiting[device].extend(entries)

    def withdraw(self, device: str) -> list[Entry]:
        """The cases that were waiting for this device."""
        return list(self._waiting.pop(device, ()))

    def take(self, workers: int, device: str | None = None) -> list[Entry]:
        """The device's own cases first, then no more than its share of the rest. Maybe none."""
        waiting, sharers = self._waiting[device], 1
        if device is None or not waiting:
            waiting, sharers = self._waiting[None], workers
        # Chunks start small and double, because the pace is a guess until some have been timed.
        most = min(_MOST_CASES, self._done + 1, -(-len(waiting) // sharers))
        chunk: list[Entry] = []
        seconds = 0.0
        while len(chunk) < most:
            seconds += effort(waiting[0].case, self._kind) * (self._pace or 1.0)
            if chunk and seconds > _CHUNK_SECONDS:
                break
            chunk.append(waiting.popleft())
        return chunk

    def record(self, chunk: Sequence[Entry], seconds: float) -> None:
        self._done += len(chunk)
        pace = seconds / sum(effort(entry.case, self._kind) for entry in chunk)
        self._pace = _PACE_WEIGHT * pace + (1 - _PACE_WEIGHT) * (self._pace or pace)
