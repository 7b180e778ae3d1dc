"""Chooses each device's next chunk of work, and requeues the work of a lost actor."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from farm.cluster.work.queue import WorkQueue
from farm.cluster.work.retries import Retry, RetryQueue
from farm.model.case import Entry
from farm.model.platforms import DeviceKind
from farm.model.run.attempt import LOST, Attempt, Purpose
from farm.model.run.fleet import DeviceId, Target
from farm.model.run.result import FAILING, Failure, Result, Status

__all__ = ["Backlog", "Chunk"]

# A case can itself be what brings nodes down. After two losses it runs alone, so that other cases
# are not lost with it. After four it is given up, before it can take down the whole fleet.
_LOSSES_BEFORE_ISOLATION = 2
_MOST_LOSSES = 4

_SKIPS_PER_BATCH = 2_000


@dataclass
class Chunk:
    """Cases that are sent to one device together."""

    device: DeviceId
    purpose: Purpose
    entries: list[Entry]
    retries: Mapping[Entry, Retry] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.unfinished = dict.fromkeys(self.entries)

    @property
    def environment(self) -> str | None:
        """The environment of a chunk of retries. Other chunks run in all environments."""
        return next((retry.environment for retry in self.retries.values()), None)


class Backlog:
    """All the work that a run still has to do: cases, retries, and rows for skipped cases."""

    def __init__(
        self, kind: DeviceKind, environments: Sequence[str], screened: frozenset[str]
    ) -> None:
        """`screened` names the suites that run on every device."""
        self.queue, self.retries = WorkQueue(kind), RetryQueue()
        self.confirmation = 0
        """The number of the confirmation round. It is 0 during the first pass."""
        self.given_up: list[Entry] = []
        self._environments, self._screened = environments, screened
        self._losses: dict[tuple[Entry, Target, str | None], tuple[Attempt, ...]] = {}
        self._skips: deque[Iterator[tuple[Entry, str, Target]]] = deque()

    @property
    def has_skips(self) -> bool:
        return bool(self._skips)

    def skip(self, cases: Iterable[tuple[Entry, str]], target: Target) -> None:
        """Queue cases that do not run, and that get a row with the reason."""
        self._skips.append((entry, reason, target) for entry, reason in cases)

    def take_skipped(self) -> list[Result]:
        """Return the next batch of results for skipped cases."""
        if not self._skips:
            return []
        if len(cases := list(islice(self._skips[0], _SKIPS_PER_BATCH))) < _SKIPS_PER_BATCH:
            self._skips.popleft()
        return [
            Result(entry, environment, None, Failure(Status.SKIPPED, reason), target=target)
            for entry, reason, target in cases
            for environment in self._environments
        ]

    def next_chunk(self, device: DeviceId, peers: int, quarantined: bool) -> Chunk | None:
        """Return the device's next chunk, if it has one.

        `peers` counts the working devices of its target, including itself unless it is
        quarantined. Its own retries go last, because each new process costs seconds, unless they
        could show that it is faulty.
        """
        if not quarantined:
            if retries := self.retries.take_from_peers(device):
                return _retry_chunk(device, Purpose.OTHER_CARD, retries)
            trusted = not self.retries.may_be_faulty(device)
            if trusted and (entries := self.queue.take(device, peers)):
                return Chunk(device, Purpose.VISIT if self.confirmation else Purpose.FIRST, entries)
        retries = self.retries.take_own(device, has_peers=peers > (0 if quarantined else 1))
        return _retry_chunk(device, Purpose.NEW_PROCESS, retries) if retries else None

    def record_results(self, chunk: Chunk, results: Sequence[Result]) -> list[Result]:
        """Queue retries for failures. Return the results with their target and attempts."""
        completed = []
        for result in results:
            entry, target = result.entry, self._row_target(chunk, result.entry)
            lost = self._losses.get((entry, target, chunk.environment), ()) if self._losses else ()
            attempts = tuple(replace(a, purpose=chunk.purpose) for a in (*lost, *result.attempts))
            completed.append(
                replace(result, target=target, purpose=chunk.purpose, attempts=attempts)
            )
            # The failures of a rebuilt baseline are not the run's, and are not retried.
            if result.environment not in self._environments:
                continue
            if chunk.retries:
                self.retries.record(chunk.retries[entry], chunk.purpose, result.status)
            elif result.status in FAILING:
                self.retries.add([Retry(entry, result.environment, target, chunk.device)])
        for result in completed:
            chunk.unfinished.pop(result.entry, None)
            if self._losses and result.target:
                self._losses.pop((result.entry, result.target, chunk.environment), None)
        return completed

    def requeue(self, chunk: Chunk, host: str, reason: str, counts: bool = True) -> None:
        """Queue the unfinished cases of a chunk whose actor failed.

        The cases do not fail, because no library runs in an actor. `counts` says whether the loss
        counts toward isolating them and giving them up.
        """
        lost = Attempt(chunk.purpose, LOST, host, chunk.device.uuid, reason, time.time())
        attempts = (lost,) * counts
        again = []
        for entry in chunk.unfinished:
            key = entry, self._row_target(chunk, entry), chunk.environment
            losses = self._losses[key] = self._losses.get(key, ()) + attempts
            if len(losses) >= _LOSSES_BEFORE_ISOLATION:
                self.queue.isolated.add(entry)
            if len(losses) < _MOST_LOSSES:
                again.append(entry)
            elif chunk.purpose == Purpose.FIRST:
                self.given_up.append(entry)
        if chunk.retries:
            self.retries.add((chunk.retries[entry] for entry in again), chunk.purpose)
        else:
            self.queue.put_back(again, chunk.device)
        self.move_to_peers(chunk.device)

    def move_to_peers(self, device: DeviceId) -> None:
        """Move the device's cases to its target's queue, except screening and confirmations."""
        if not self.confirmation:
            own = self.queue.remove_all(device)
            self.queue.add((entry for entry in own if entry.suite in self._screened), device)
            self.queue.put_back([e for e in own if e.suite not in self._screened], device.target)

    def abandon(self, device: DeviceId, reason: str) -> None:
        """Empty the queue of a device for good. Skip the cases that no other device can run."""
        self.move_to_peers(device)
        if (own := self.queue.remove_all(device)) and not self.confirmation:
            self.skip(((entry, reason) for entry in own), device.own_target)

    def clear(self) -> None:
        self.retries.clear()
        for key in self.queue.keys:
            self.queue.remove_all(key)

    def _row_target(self, chunk: Chunk, entry: Entry) -> Target:
        if chunk.retries:
            return chunk.retries[entry].target
        return chunk.device.own_target if entry.suite in self._screened else chunk.device.target


def _retry_chunk(device: DeviceId, purpose: Purpose, retries: Sequence[Retry]) -> Chunk:
    by_entry = {retry.entry: retry for retry in retries}
    return Chunk(device, purpose, list(by_entry), by_entry)
