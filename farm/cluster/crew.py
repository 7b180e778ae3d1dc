"""One actor a device, fed from one queue."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayTaskError

from farm.cluster.queue import WorkQueue
from farm.cluster.session import Capacity
from farm.cluster.worker import Worker
from farm.model.case import Entry
from farm.model.errors import Incomplete, UserError
from farm.model.fingerprint import Fingerprint
from farm.model.result import Result
from farm.model.settings import Environment, Settings

__all__ = ["Crew", "hire"]

# For a device to come free, and as long again for its environments to load.
_HIRING_SECONDS = 360

# The caller hears from `results` at least this often, to flush rows and show progress.
_HEARTBEAT_SECONDS = 0.5

_RESOURCES = {"gpu": {"num_gpus": 1, "num_cpus": 0}, "cpu": {"num_cpus": 1}}


class _Member(NamedTuple):
    actor: Any
    device: str | None
    """Its UUID. None if no case of the job can run, so that nothing was loaded."""


class _Assignment(NamedTuple):
    member: _Member
    chunk: list[Entry]
    owed: list[Entry]
    began: float


class Crew:
    def __init__(
        self, capacity: Capacity, actors: Sequence[Any], found: Sequence[list[Fingerprint]]
    ) -> None:
        """`found` has each actor's fingerprints."""
        self.fingerprints = [each for its_own in found for each in its_own]
        self._queue = WorkQueue(capacity.kind)
        self._idle = [
            _Member(actor, its_own[0].device.device_uuid if its_own else None)
            for actor, its_own in zip(actors, found, strict=True)
        ]
        self._devices = {member.device for member in self._idle}
        self._busy: dict[Any, _Assignment] = {}
        self._visit = 0

    def add(self, entries: Iterable[Entry], device: str | None = None) -> None:
        """For the device with this UUID if the crew has it, else for any.

        May be called while `results` is being read, with cases that are not waiting already.
        """
        if device in self._devices or not self._visit:
            self._queue.add(entries, device if device in self._devices else None)

    def next_visit(self) -> None:
        """Once all results are in: later cases get new processes, and no device but their own."""
        self._visit += 1

    def results(self) -> Iterator[list[Result]]:
        """Batches, some of them empty, until no work is left."""
        while self._queue or self._busy:
            self._hand_out()
            if not self._busy:
                raise Incomplete(f"every worker was lost, with {len(self._queue):,} cases to go")
            done, _ = ray.wait(list(self._busy), timeout=_HEARTBEAT_SECONDS)
            batch = self._collect(done[0]) if done else []
            # The device goes on working while the caller stores the batch.
            self._hand_out()
            yield batch

    def _hand_out(self) -> None:
        workers = len(self._idle) + len(self._busy)
        for member in list(self._idle):
            if chunk := self._queue.take(workers, member.device):
                self._idle.remove(member)
                reference = member.actor.run.remote(chunk, self._visit)
                self._busy[reference] = _Assignment(member, chunk, chunk, time.monotonic())

    def _collect(self, reference: Any) -> list[Result]:
        assignment = self._busy.pop(reference)
        actor, device = assignment.member
        try:
            with _own_errors():
                batch: list[Result] = ray.get(reference)
        except RayActorError:
            # No library runs in an actor, so its cases are not to blame: others take them.
            self._devices.discard(device)
            self.add(assignment.owed + (self._queue.withdraw(device) if device else []))
            return []
        delivered = {result.entry for result in batch}
        if owed := [entry for entry in assignment.owed if entry not in delivered]:
            self._busy[actor.run.remote()] = assignment._replace(owed=owed)
        else:
            self._queue.record(assignment.chunk, time.monotonic() - assignment.began)
            self._idle.append(assignment.member)
        return batch


@contextmanager
def hire(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
) -> Iterator[Crew]:
    """Start the actors and load every environment on each; stop them all afterwards."""
    remote: Any = ray.remote(Worker)
    sharers = capacity.workers if capacity.kind == "cpu" else 1
    arguments = environments, settings, tuple(sorted(backends))
    actors = [
        remote.options(**_RESOURCES[capacity.kind]).remote(*arguments, slot, sharers)
        for slot in range(capacity.workers)
    ]
    try:
        try:
            with _own_errors():
                ray.get([a.__ray_ready__.remote() for a in actors], timeout=_HIRING_SECONDS)
                # A download takes as long as it takes, and uv gives up on one that stalls.
                ray.get([a.install.remote() for a in actors])
                started = ray.get([a.start.remote() for a in actors], timeout=_HIRING_SECONDS)
        except GetTimeoutError:
            raise Incomplete(
                f"not all {capacity.workers} workers started in {_HIRING_SECONDS} s; "
                "is another job holding their devices?"
            ) from None
        except RayActorError as error:
            raise Incomplete(f"a worker did not start: {error}") from None
        yield Crew(capacity, actors, started)
    finally:
        for actor in actors:
            ray.kill(actor)


@contextmanager
def _own_errors() -> Iterator[None]:
    """Take our errors out of Ray's wrapping, which would put a traceback in their messages."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError | Incomplete):
            raise error.cause from None
        raise
