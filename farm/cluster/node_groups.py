"""Nodes whose cards are alike, and how many workers each such pool gets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from farm.cluster.nodes import Node
from farm.model.run.fleet import Target

__all__ = ["NodeGroup", "allot", "group_nodes"]


class NodeGroup(NamedTuple):
    target: Target | None
    node: str | None = None
    """A node with several SKUs, or that cannot tell its own, is a pool by itself: Ray does not
    let an actor choose among a node's GPUs, so its cards are known only once they are held."""


def group_nodes(nodes: Iterable[Node]) -> dict[NodeGroup, list[Node]]:
    groups = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.cards, node.host)):
        alike = len(node.targets) == 1
        groups[NodeGroup(node.cards[0].shared) if alike else NodeGroup(None, node.id)].append(node)
    return dict(groups)


def allot(seats: Mapping[NodeGroup, int], cap: int | None) -> dict[NodeGroup, int]:
    """One at a time to each in turn. Those that come too late for one get theirs afterwards."""
    if cap is None or cap >= sum(seats.values()):
        return dict(seats)
    turns = sorted((turn, place) for place, n in enumerate(seats.values()) for turn in range(n))
    given, groups = dict.fromkeys(seats, 0), list(seats)
    for _, place in turns[:cap]:
        given[groups[place]] += 1
    return given
