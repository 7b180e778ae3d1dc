"""The event loop and the handling of actor failures, which the scheduler and task runner share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar, Generic, TypeVar

from farm.cluster.actor import DeviceActor
from farm.cluster.pool.actor_pool import ActorPool, ActorState
from farm.cluster.pool.waits import WaitTracker
from farm.cluster.runtime import ProcessLost, RemoteCall
from farm.model.errors import Unfit
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import FleetRules, Health, Incident

__all__ = ["EventLoop"]

_Output = TypeVar("_Output")
_Value = TypeVar("_Value")

# The loop yields to its caller, and checks the cluster's nodes, at least this often.
_POLL_SECONDS = 0.5


class EventLoop(ABC, Generic[_Output]):
    """Gives work to idle actors and collects their output, until no more work can be done."""

    _DEVICE_ERRORS: ClassVar[tuple[type[Exception], ...]] = (Unfit, OSError)
    """The errors that disable only the actor that raised them. Any other ends the command."""

    def __init__(self, pool: ActorPool, rules: FleetRules) -> None:
        self._pool, self._runtime = pool, pool.runtime
        self._waits = WaitTracker(pool, rules.wait_s)
        self._output: list[_Output] = []

    @property
    def fingerprints(self) -> list[Fingerprint]:
        """The fingerprints of every device that has been ready."""
        return list(self._pool.fingerprints)

    @property
    def incidents(self) -> list[Incident]:
        return self._pool.incidents

    @abstractmethod
    def _give_work(self, actor: ActorState) -> None:
        """Start a remote call on an idle actor, if there is work for it."""

    @abstractmethod
    def _update_pool(self) -> None:
        """Resize the pool and update the waits, after nodes and actors may have changed."""

    @abstractmethod
    def _expects_more(self) -> bool:
        """Return whether to continue although no actor is busy."""

    def _poll_seconds(self) -> float:
        return _POLL_SECONDS

    def _batches(self) -> Iterator[list[_Output]]:
        """Run the loop, and yield the output in batches, some of which are empty."""
        updated_at = -math.inf
        while True:
            self._dispatch()
            if not self._pool.is_busy or self._runtime.now() - updated_at >= _POLL_SECONDS:
                self._update_pool()
                updated_at = self._runtime.now()
                self._dispatch()
            if not self._pool.is_busy and not self._expects_more():
                return
            self._runtime.wait(self._poll_seconds())
            # Keep the devices working while the caller handles the batch.
            self._dispatch()
            batch, self._output = self._output, []
            yield batch

    def _dispatch(self) -> None:
        for actor in self._pool.ready.values():
            if not actor.busy:
                self._give_work(actor)

    def _expect(
        self,
        actor: ActorState,
        call: RemoteCall[_Value],
        on_result: Callable[[_Value], None],
        on_failure: Callable[[Incident], None] = lambda _: None,
    ) -> None:
        """Mark the actor as busy until the call ends. `on_failure` can requeue its work."""

        def finish(value: _Value) -> None:
            actor.busy = False
            on_result(value)

        actor.busy = True
        call.then(finish, partial(self._handle_failure, actor, on_failure))

    def _handle_failure(
        self, actor: ActorState, on_failure: Callable[[Incident], None], error: Exception
    ) -> None:
        actor.busy = False
        host, uuid = actor.node.host, actor.device.uuid
        if isinstance(error, ProcessLost):
            incident = Incident("lost", host, uuid, error.reason)
            self._pool.release(actor)
            self.incidents.append(incident)
        elif isinstance(error, self._DEVICE_ERRORS):
            incident = Incident("left out", host, uuid, str(error))
            self._pool.disable(actor, error)
            self._report_with_health(actor, incident)
        else:
            raise error
        on_failure(incident)

    def _report_with_health(self, actor: ActorState, incident: Incident) -> None:
        """Record an incident, with the GPU's ECC and Xid errors if the actor still answers."""

        def record(answer: Health | Exception) -> None:
            actor.busy = False
            health = answer if isinstance(answer, Health) else None
            self.incidents.append(replace(incident, health=health))

        actor.busy = True
        self._runtime.call(actor.handle, DeviceActor.health).then(record, record)
