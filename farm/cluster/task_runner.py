"""Workers that each go on an errand of their own, where a crew shares out cases."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from ray.exceptions import RayError

from farm.cluster.actor_pool import ActorPool, ActorStage, ActorState
from farm.cluster.waits import Waits
from farm.model.errors import Incomplete, Unfit
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Incident, Target, Wait
from farm.worker.worker import Worker

__all__ = ["DeviceTask", "TaskRunner"]

_T = TypeVar("_T")

DeviceTask = Callable[[Worker], Iterator[_T]]
"""It travels to the actor and runs there. It waits at each report until that has been taken."""

_HEARTBEAT_SECONDS = 0.5


class TaskRunner:
    def __init__(self, pool: ActorPool, waits: Waits) -> None:
        self._pool, self._waits = pool, waits
        self._served: set[Target] = set()

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return list(self._pool.fingerprints)

    @property
    def incidents(self) -> list[Incident]:
        return self._pool.incidents

    @property
    def shortfall(self) -> list[str]:
        """The SKUs that should have had an errand, and had none."""
        registry = self._pool.registry
        unserved = [target.name for target in registry.targets if target not in self._served]
        return [*unserved, *registry.absent]

    def reports(
        self,
        task_for: Callable[[Target], DeviceTask[_T] | None],
        waiting: Callable[[Sequence[Wait]], None],
    ) -> Iterator[tuple[Target, _T]]:
        """Each card is asked about once, those that join included, until all errands have ended.

        Raises Incomplete if there is no card at all within the job's wait.
        """
        pool, tended = self._pool, 0.0
        asked: set[ActorState] = set()
        arrived: list[tuple[ActorState, _T]] = []
        while True:
            if time.monotonic() - tended >= _HEARTBEAT_SECONDS:
                self._tend(waiting)
                tended = time.monotonic()
            for actor in [each for each in pool.ready.values() if each not in asked]:
                asked.add(actor)
                if task := task_for(actor.card):
                    self._expect(actor, actor.handle.begin.remote(task), arrived)
            if pool.fingerprints and not any(actor.busy for actor in pool.actors):
                return
            pool.calls.attend(_HEARTBEAT_SECONDS)
            while arrived:
                actor, report = arrived.pop(0)
                self._expect(actor, actor.handle.resume.remote(), arrived)
                self._served.add(actor.card.shared)
                yield actor.card, report

    def _tend(self, waiting: Callable[[Sequence[Wait]], None]) -> None:
        pool = self._pool
        pool.survey()
        pool.admit()
        pool.resize(pool.groups, ())
        if pool.fingerprints:
            return
        if not pool.at(ActorStage.REQUESTED, ActorStage.LOADING):
            pool.refuse()
        self._waits.update(pool.registry.targets, (), screening=False)
        waiting(self._waits.shown)
        if not self._waits.hopeful:
            raise Incomplete("; ".join(self._waits.unmet) or "the cluster has no card")

    def _expect(
        self, actor: ActorState, reference: Any, arrived: list[tuple[ActorState, Any]]
    ) -> None:
        def take(report: object) -> None:
            if report is None:
                actor.busy = False
            else:
                arrived.append((actor, report))

        actor.busy = True
        self._pool.calls.expect(reference, take, partial(self._failed, actor))

    def _failed(self, actor: ActorState, error: Exception) -> None:
        actor.busy = False
        if isinstance(error, RayError):
            self._pool.release(actor)
            why = "its worker or node was lost"
            self.incidents.append(Incident("lost", actor.node.host, actor.card.card, why))
        elif isinstance(error, Unfit | OSError):
            self._pool.disable(actor, error)
        else:
            raise error
