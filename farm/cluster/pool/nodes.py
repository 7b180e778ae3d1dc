"""Keeps the list of the cluster's nodes and their devices, without reserving a device."""

from dataclasses import dataclass
from functools import partial

from farm.cluster.runtime import ListedNode, NodeDescription, ProcessLost, Runtime
from farm.cluster.source_version import source_version
from farm.devices.discovery import default_cpu_workers, local_gpus
from farm.model.platforms import DeviceKind
from farm.model.run.fleet import DeviceId, Target
from farm.model.run.host import cpu_device_id, host_name

__all__ = ["Node", "NodeInventory", "describe_this_node"]


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    slots: int
    """The number of actors that the node can hold."""
    devices: tuple[DeviceId, ...] = ()
    """All its devices, of which Ray may offer only some. It is empty if its driver fails."""
    problem: str | None = None
    """Why no actor can start on the node."""

    @property
    def targets(self) -> frozenset[Target]:
        return frozenset(device.target for device in self.devices)


class NodeInventory:
    def __init__(self, runtime: Runtime) -> None:
        self.nodes: dict[str, Node] = {}
        """The live nodes that offer devices and have described them, by id."""
        self.unanswered: dict[str, str] = {}
        """The host names of the nodes that have not answered yet, by id."""
        self._runtime = runtime

    def refresh(self) -> None:
        """Forget the nodes that have left, and ask new nodes to describe themselves."""
        alive = {node.id: node for node in self._runtime.list_nodes()}
        self.nodes = {each: node for each, node in self.nodes.items() if each in alive}
        self.unanswered = {each: host for each, host in self.unanswered.items() if each in alive}
        for node in alive.values():
            if node.id not in self.nodes and node.id not in self.unanswered:
                self.unanswered[node.id] = node.host
                self._runtime.describe_node(node).then(
                    partial(self._on_description, node), partial(self._on_error, node)
                )

    def devices(self) -> set[DeviceId]:
        return {device for node in self.nodes.values() for device in node.devices}

    def _on_description(self, node: ListedNode, description: NodeDescription) -> None:
        if self.unanswered.pop(node.id, None) is None:
            return
        if (version := description[0]) != source_version():
            problem = f"it has gemm-farm {version}, and the submitter has {source_version()}"
            self.nodes[node.id] = Node(*node, problem=problem)
            return
        _, host, devices, default_workers = description
        limited = self._runtime.capacity.workers
        slots = node.devices if limited else min(node.devices, default_workers)
        self.nodes[node.id] = Node(node.id, host, slots, tuple(DeviceId(*d) for d in devices))

    def _on_error(self, node: ListedNode, error: Exception) -> None:
        """Record the problem. If only the process was lost, `refresh` asks the node again."""
        if self.unanswered.pop(node.id, None) and not isinstance(error, ProcessLost):
            cause = str(error).strip().rpartition("\n")[2]
            problem = f"Ray's Python on it lacks gemm-farm {source_version()} ({cause})"
            self.nodes[node.id] = Node(*node, problem=problem)


def describe_this_node(kind: DeviceKind, offered: int) -> NodeDescription:
    """Describe the machine that this runs on. Ray offers `offered` of its devices."""
    on_cpu = kind == "cpu"
    devices = [cpu_device_id(slot) for slot in range(offered)] if on_cpu else local_gpus()
    return (
        source_version(),
        host_name(),
        [(device.sku, device.driver, device.uuid) for device in devices],
        default_cpu_workers() if on_cpu else offered,
    )
