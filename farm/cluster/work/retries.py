"""Retries failed cases, and uses the outcomes to detect a faulty device.

A failure is retried first on another device of its target, and then in a new process on the
device where it failed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from farm.cluster.work.queue import QueueKey
from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fleet import DeviceId, Target
from farm.model.run.result import FAILING, Status

__all__ = ["Retry", "RetryQueue"]

# A process takes seconds to start on a GPU, so only a device's first retries get a process each.
# A library that fails more often than this fails widely, and its retries share one per chunk.
_RETRIES_WITH_OWN_PROCESS = 8
_MOST_RETRIES_PER_CHUNK = 32

# When the two retries of a failure disagree, a flaky library is equally likely to fail in either,
# but a faulty device nearly always fails its own. Wald's sequential test tells them apart. It needs
# eight such cases, and it blames a healthy device for a flaky library in at most 1% of runs.
_ODDS_FOR, _ODDS_AGAINST = 0.95 / 0.5, 0.05 / 0.5
_ODDS_LIMIT = 100


class Retry(NamedTuple):
    entry: Entry
    environment: str
    target: Target
    """The target of the failed row."""
    device: DeviceId
    """The device on which the case failed."""
    elsewhere: Status | None = None
    """The status of the retry on another device, once that has run."""


class RetryQueue:
    def __init__(self) -> None:
        self._queued: dict[Purpose, defaultdict[DeviceId, dict[Retry, None]]] = {
            Purpose.OTHER_CARD: defaultdict(dict),
            Purpose.NEW_PROCESS: defaultdict(dict),
        }
        """By the device on which the cases failed."""
        self._passed_elsewhere: Counter[DeviceId] = Counter()
        """The number of queued retries whose case has passed on another device."""
        self._processes_started: Counter[DeviceId] = Counter()
        self._odds: dict[DeviceId, float] = {}
        self.strikes: Counter[DeviceId] = Counter()
        """The number of cases that failed twice on a device and passed on another."""

    @property
    def keys(self) -> set[QueueKey]:
        """The targets and devices that have retries to run."""
        on_peers = self._queued[Purpose.OTHER_CARD]
        return {*(device.target for device in on_peers), *self._queued[Purpose.NEW_PROCESS]}

    def add(self, retries: Iterable[Retry], purpose: Purpose = Purpose.OTHER_CARD) -> None:
        for retry in retries:
            self._queued[purpose][retry.device][retry] = None
            self._passed_elsewhere[retry.device] += retry.elsewhere == Status.PASS

    def take_from_peers(self, device: DeviceId) -> list[Retry]:
        """Take cases that failed on one other device of the same target."""
        for other in self._queued[Purpose.OTHER_CARD]:
            if other != device and other.target == device.target:
                return self._take(Purpose.OTHER_CARD, other, _MOST_RETRIES_PER_CHUNK)
        return []

    def take_own(self, device: DeviceId, has_peers: bool) -> list[Retry]:
        """Take cases that failed on this device.

        The oldest go first. Preferring those that passed elsewhere would bias the test.
        """
        if not has_peers:
            self.add(self._queued[Purpose.OTHER_CARD].pop(device, ()), Purpose.NEW_PROCESS)
        if not self._queued[Purpose.NEW_PROCESS].get(device):
            return []
        self._processes_started[device] += 1
        alone = self._processes_started[device] <= _RETRIES_WITH_OWN_PROCESS
        return self._take(Purpose.NEW_PROCESS, device, 1 if alone else _MOST_RETRIES_PER_CHUNK)

    def record(self, retry: Retry, purpose: Purpose, status: Status) -> None:
        """Queue the second retry after the first, or update the device's odds after the second."""
        if purpose == Purpose.OTHER_CARD:
            self.add([retry._replace(elsewhere=status)], Purpose.NEW_PROCESS)
        elif status in FAILING and retry.elsewhere == Status.PASS:
            self._odds[retry.device] = min(self._odds_after(retry.device, 1), _ODDS_LIMIT)
            self.strikes[retry.device] += 1
        elif status == Status.PASS and retry.elsewhere in FAILING:
            self._odds[retry.device] = self._odds_after(retry.device, 0) * _ODDS_AGAINST

    def may_be_faulty(self, device: DeviceId) -> bool:
        """Return whether the device's queued retries could show that it is faulty."""
        pending = self._passed_elsewhere[device]
        return bool(pending) and self._odds_after(device, pending) >= _ODDS_LIMIT

    def is_faulty(self, device: DeviceId) -> bool:
        return self._odds_after(device, 0) >= _ODDS_LIMIT

    def clear(self) -> None:
        self._passed_elsewhere.clear()
        for queued in self._queued.values():
            queued.clear()

    def _odds_after(self, device: DeviceId, strikes: int) -> float:
        return self._odds.get(device, 1.0) * _ODDS_FOR ** min(strikes, 100)

    def _take(self, purpose: Purpose, device: DeviceId, most: int) -> list[Retry]:
        """Take the oldest retry, and further ones of the same environment."""
        queued = self._queued[purpose][device]
        environment = next(iter(queued)).environment
        taken = list(islice((each for each in queued if each.environment == environment), most))
        for retry in taken:
            del queued[retry]
            self._passed_elsewhere[device] -= retry.elsewhere == Status.PASS
        if not queued:
            del self._queued[purpose][device]
        return taken
