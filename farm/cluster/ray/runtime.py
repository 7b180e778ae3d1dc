"""Implements `Runtime` with Ray's actors and tasks."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from farm.cluster.actor import DeviceActor
from farm.cluster.pool.nodes import describe_this_node
from farm.cluster.ray.session import is_reachable, list_ray_nodes
from farm.cluster.runtime import (
    ActorHandle,
    Capacity,
    ListedNode,
    NodeDescription,
    ProcessFrozen,
    ProcessLost,
    RemoteCall,
    Runtime,
)
from farm.cluster.watchdog import Watchdog
from farm.model.platforms import DeviceKind

__all__ = ["RayRuntime"]

_PING_GROUP = "ping"
_NODE_LABEL = "ray.io/node-id"
_RESOURCES = {"gpu": {"num_gpus": 1, "num_cpus": 0}, "cpu": {"num_cpus": 1}}

# After one call has ended, `wait` collects others for this long. Each iteration of the event loop
# visits every actor, which is too expensive to do for each answer.
_BATCHING_SECONDS = 0.05


class _RayDeviceActor(DeviceActor):
    def node_id(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    @ray.method(concurrency_group=_PING_GROUP)
    def ping(self) -> None:
        """Return at once. This runs in a thread of its own, so a busy actor answers too."""


@ray.remote(num_cpus=0, max_retries=0)
def _describe_node(kind: DeviceKind, offered: int) -> NodeDescription:
    # Ray sends this function to the node. The import must find the node's own copy of gemm-farm.
    from farm.cluster.pool import nodes

    return nodes.describe_this_node(kind, offered)


@dataclass(eq=False)
class _Call:
    future: Future[Any]
    runtime: "RayRuntime"
    reference: object = None
    """Ray's object reference, which must live until the call has ended."""
    actor: Any = None
    """The actor that runs the call, once Ray has placed it."""

    def then(self, on_result: Callable[[Any], None], on_error: Callable[[Exception], None]) -> None:
        self.on_result, self.on_error = on_result, on_error
        self.runtime.watch(self)

    def run_callback(self) -> None:
        try:
            value = self.future.result()
        except RayTaskError as error:
            # Pass on the original error. Ray's wrapper has a traceback in its message.
            error.cause.__cause__ = RuntimeError(str(error))
            cause = cast(Exception, error.cause)
            self.on_error(ProcessLost(cause) if isinstance(cause, RayError) else cause)
        except RayError as error:
            self.on_error(ProcessLost(error))
        else:
            self.on_result(value)


class RayRuntime(Runtime):
    """Use it inside a `session`, which provides the capacity."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        as_actor = cast(Any, ray.remote)(concurrency_groups={_PING_GROUP: 1})
        self._actor_class = as_actor(_RayDeviceActor)
        self._pending: dict[Future[Any], _Call] = {}
        self._ended: SimpleQueue[Future[Any]] = SimpleQueue()
        self._watchdog = Watchdog(lambda actor: actor.ping.remote().future())

    def now(self) -> float:
        return time.monotonic()

    def watch(self, call: _Call) -> None:
        """Have Ray report when the call ends. `ray.wait` would scan all pending calls each time."""
        self._pending[call.future] = call
        # A callback that referred to the call would make a cycle, which keeps its results alive.
        call.future.add_done_callback(self._ended.put)

    def wait(self, seconds: float) -> None:
        with suppress(Empty):
            future = self._ended.get(timeout=seconds)
            deadline = time.monotonic() + _BATCHING_SECONDS
            self._finish(future)
            while self._pending and (left := deadline - time.monotonic()) > 0:
                self._finish(self._ended.get(timeout=left))
        self._end_frozen_actors()

    def list_nodes(self) -> list[ListedNode]:
        resource = self.capacity.kind.upper()
        return [
            ListedNode(node["NodeID"], node["NodeManagerHostname"], offered)
            for node in list_ray_nodes()
            if node["Alive"] and (offered := int(node["Resources"].get(resource, 0)))
        ]

    def describe_node(self, node: ListedNode) -> RemoteCall[NodeDescription]:
        if self.capacity.is_embedded:
            # The only node is this machine, so no process has to start.
            answer: Future[NodeDescription] = Future()
            answer.set_result(describe_this_node(self.capacity.kind, node.devices))
            return _Call(answer, self)
        task = _describe_node.options(label_selector={_NODE_LABEL: node.id})
        return self._call_of(task.remote(self.capacity.kind, node.devices))

    def start_actor(self, node_ids: Collection[str]) -> tuple[ActorHandle, RemoteCall[str]]:
        actor = self._actor_class.options(
            **_RESOURCES[self.capacity.kind],
            label_selector={_NODE_LABEL: f"in({','.join(sorted(node_ids))})"},
            scheduling_strategy="SPREAD",
        ).remote()
        return actor, self._call_of(actor.node_id.remote())

    def call(
        self, actor: ActorHandle, method: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> RemoteCall[Any]:
        return self._call_of(getattr(actor, method.__name__).remote(*arguments, **keywords), actor)

    def kill(self, actor: ActorHandle) -> None:
        if is_reachable():
            ray.kill(cast(Any, actor))

    def _call_of(self, reference: Any, actor: ActorHandle | None = None) -> _Call:
        return _Call(reference.future(), self, reference, actor)

    def _finish(self, future: Future[Any]) -> None:
        # The calls of a frozen actor have failed already.
        if call := self._pending.pop(future, None):
            self._watchdog.heard_from(call.actor)
            call.run_callback()

    def _end_frozen_actors(self) -> None:
        """Kill each actor that has stopped responding, and fail its calls."""
        busy = (call.actor for call in self._pending.values() if call.actor is not None)
        for actor in self._watchdog.find_frozen(self.now(), busy):
            self.kill(actor)
            for call in [each for each in self._pending.values() if each.actor is actor]:
                del self._pending[call.future]
                call.on_error(ProcessFrozen())
