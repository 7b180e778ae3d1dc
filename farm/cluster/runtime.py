"""The interface between the scheduling code and a cluster.

`ray/runtime.py` implements it with Ray. Tests of the scheduling policy use a simulated cluster
with its own clock.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, NewType, ParamSpec, Protocol, TypeVar

from farm.cluster.actor import DeviceActor
from farm.model.platforms import DeviceKind

__all__ = [
    "ActorHandle",
    "Capacity",
    "ListedNode",
    "NodeDescription",
    "ProcessFrozen",
    "ProcessLost",
    "RemoteCall",
    "Runtime",
]

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_Returned = TypeVar("_Returned", covariant=True)

ActorHandle = NewType("ActorHandle", object)

NodeDescription = tuple[str, str, list[tuple[str, str, str]], int]
"""A node's `source_version`, host name, devices and default number of workers.

It is plain data with the version first, so that any version can read the answer of any other.
"""


class ProcessLost(Exception):
    """A remote call got no answer, because its process or its node is gone."""

    reason = "its actor or node was lost"


class ProcessFrozen(ProcessLost):
    """An actor stopped responding, for example after SIGSTOP, and was killed."""

    reason = "its actor stopped responding, and was killed"


@dataclass(frozen=True)
class Capacity:
    """The devices that a command may use."""

    kind: DeviceKind
    workers: int | None = None
    """The most to use. None means every GPU, or the default number of CPU workers per node."""
    is_embedded: bool = False
    """This process started the cluster on this machine, so no other node will join."""


class ListedNode(NamedTuple):
    """A live node, as the head lists it."""

    id: str
    host: str
    devices: int
    """The number of GPUs or CPUs that the node offers."""


class RemoteCall(Protocol[_Returned]):
    def then(
        self, on_result: Callable[[_Returned], None], on_error: Callable[[Exception], None]
    ) -> None:
        """Have `Runtime.wait` run one of the callbacks when the call has ended.

        `on_error` receives what the remote code raised, or `ProcessLost`.
        """


class Runtime(Protocol):
    capacity: Capacity

    def now(self) -> float:
        """Return the time in seconds, from a monotonic clock."""

    def wait(self, seconds: float) -> None:
        """Wait up to this long for a call to end, and run the callbacks of all that have."""

    def list_nodes(self) -> list[ListedNode]:
        """Return the nodes that offer devices. Raises Incomplete if the head does not answer."""

    def describe_node(self, node: ListedNode) -> RemoteCall[NodeDescription]:
        """Ask a node what it has, without reserving a device."""

    def start_actor(self, node_ids: Collection[str]) -> tuple[ActorHandle, RemoteCall[str]]:
        """Request an actor on one of these nodes. The call returns the id of the chosen node."""

    def call(
        self,
        actor: ActorHandle,
        method: Callable[Concatenate[DeviceActor, _Arguments], _Value],
        /,
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> RemoteCall[_Value]:
        """Call a method of `DeviceActor` in the actor's process."""

    def kill(self, actor: ActorHandle) -> None:
        """End the actor and free its device."""
