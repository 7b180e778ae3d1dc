"""Groups nodes that have the same SKU and driver, and divides `max_gpus` among the groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from farm.cluster.pool.nodes import Node
from farm.model.run.fleet import Target

__all__ = ["NodeGroup", "divide_limit", "group_nodes"]


class NodeGroup(NamedTuple):
    """The nodes of one target, or a single node whose target is not known.

    Ray does not let an actor choose among the GPUs of a node. So if a node has several SKUs, or
    cannot list its GPUs, an actor's target is known only after the actor has started.
    """

    target: Target | None
    node_id: str | None = None


def group_nodes(nodes: Iterable[Node]) -> dict[NodeGroup, list[Node]]:
    groups = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.devices, node.host)):
        uniform = len(node.targets) == 1
        group = NodeGroup(node.devices[0].target) if uniform else NodeGroup(None, node.id)
        groups[group].append(node)
    return dict(groups)


def divide_limit(slots: Mapping[NodeGroup, int], limit: int | None) -> dict[NodeGroup, int]:
    """Return the number of actors for each group, by dealing out `limit` round-robin.

    With more groups than the limit, the last groups get none until earlier ones have finished.
    """
    if limit is None or limit >= sum(slots.values()):
        return dict(slots)
    turns = sorted((turn, index) for index, n in enumerate(slots.values()) for turn in range(n))
    shares, groups = dict.fromkeys(slots, 0), list(slots)
    for _, index in turns[:limit]:
        shares[groups[index]] += 1
    return shares
