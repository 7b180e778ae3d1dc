"""The cluster's nodes and their cards, learnt without taking a card."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from farm.cluster.ray.calls import Calls
from farm.cluster.ray.session import Capacity, list_nodes
from farm.cluster.source_version import source_version
from farm.devices.discovery import default_cpu_workers, local_gpus
from farm.model.run.fleet import Target
from farm.model.run.host import cpu_card, host_name

__all__ = ["NODE_LABEL", "Node", "NodeInventory"]

NODE_LABEL = "ray.io/node-id"


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    seats: int
    """The workers that it can hold."""
    cards: tuple[Target, ...] = ()
    """All that it has, of which Ray may offer only some. Empty if NVML does not answer."""
    flaw: str | None = None
    """Why no worker can start on it."""

    @property
    def targets(self) -> frozenset[Target]:
        return frozenset(card.shared for card in self.cards)


class NodeInventory:
    def __init__(self, calls: Calls, capacity: Capacity) -> None:
        self.nodes: dict[str, Node] = {}
        """Those that are alive, have seats and have answered."""
        self.silent: dict[str, str] = {}
        """The hosts of those that are yet to answer."""
        self._calls, self._capacity = calls, capacity

    def refresh(self) -> None:
        resource = self._capacity.kind.upper()
        alive = {
            node["NodeID"]: (node["NodeManagerHostname"], offered)
            for node in list_nodes()
            if node["Alive"] and (offered := int(node["Resources"].get(resource, 0)))
        }
        self.nodes = {each: node for each, node in self.nodes.items() if each in alive}
        self.silent = {each: host for each, host in self.silent.items() if each in alive}
        for node_id in alive.keys() - self.nodes.keys() - self.silent.keys():
            self.silent[node_id], offered = alive[node_id]
            if self._capacity.is_private:
                self._answered(node_id, offered, _describe(self._capacity.kind, offered))
                continue
            task = _survey.options(label_selector={NODE_LABEL: node_id})
            self._calls.expect(
                task.remote(self._capacity.kind, offered),
                partial(self._answered, node_id, offered),
                partial(self._failed, node_id, offered),
            )

    def cards(self) -> set[Target]:
        return {card for node in self.nodes.values() for card in node.cards}

    def _answered(self, node_id: str, offered: int, answer: tuple[Any, ...]) -> None:
        if (host := self.silent.pop(node_id, None)) is None:
            return
        if answer[0] != source_version():
            flaw = f"it has gemm-farm {answer[0]}, and the submitter has {source_version()}"
            self.nodes[node_id] = Node(node_id, host, offered, flaw=flaw)
            return
        _, host, cards, usual = answer
        seats = offered if self._capacity.workers else min(offered, usual)
        self.nodes[node_id] = Node(node_id, host, seats, tuple(Target(*card) for card in cards))

    def _failed(self, node_id: str, offered: int, error: Exception) -> None:
        """If only its process was lost, it is asked again."""
        if (host := self.silent.pop(node_id, None)) and not isinstance(error, RayError):
            cause = str(error).strip().rpartition("\n")[2]
            flaw = f"Ray's Python there lacks gemm-farm {source_version()} ({cause})"
            self.nodes[node_id] = Node(node_id, host, offered, flaw=flaw)


def _describe(kind: str, offered: int) -> tuple[Any, ...]:
    """Plain data with the build first, so that any version can read any other's answer."""
    on_cpu = kind == "cpu"
    cards = [cpu_card(slot) for slot in range(offered)] if on_cpu else local_gpus()
    return (
        source_version(),
        host_name(),
        list(map(tuple, cards)),
        default_cpu_workers() if on_cpu else offered,
    )


@ray.remote(num_cpus=0, max_retries=0)
def _survey(kind: str, offered: int) -> tuple[Any, ...]:
    # Ray ships this function itself, and what it calls must be the node's own.
    from farm.cluster import nodes

    return nodes._describe(kind, offered)
