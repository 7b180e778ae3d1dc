"""Nodes whose cards are alike, and how many workers each such pool gets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from farm.cluster.census import Node
from farm.model.run.fleet import Target

__all__ = ["Pool", "allot", "pools_of"]


class Pool(NamedTuple):
    target: Target | None
    node: str | None = None
    """A node with several SKUs, or that cannot tell its own, is a pool by itself: Ray does not
    let an actor choose among a node's GPUs, so its cards are known only once they are held."""


def pools_of(nodes: Iterable[Node]) -> dict[Pool, list[Node]]:
    pools = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.cards, node.host)):
        alike = len(node.targets) == 1
        pools[Pool(node.cards[0].shared) if alike else Pool(None, node.id)].append(node)
    return dict(pools)


def allot(seats: Mapping[Pool, int], cap: int | None) -> dict[Pool, int]:
    """One at a time to each in turn. Those that come too late for one get theirs afterwards."""
    if cap is None or cap >= sum(seats.values()):
        return dict(seats)
    turns = sorted((turn, place) for place, n in enumerate(seats.values()) for turn in range(n))
    given, pools = dict.fromkeys(seats, 0), list(seats)
    for _, place in turns[:cap]:
        given[pools[place]] += 1
    return given
