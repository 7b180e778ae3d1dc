"""The actors of a run: asking Ray for them, loading them, and letting them go."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Any

import ray
from ray.exceptions import RayError

from farm.cluster.node_groups import NodeGroup, allot, group_nodes
from farm.cluster.nodes import NODE_LABEL, Node, NodeInventory
from farm.cluster.ray.actor import DeviceActor
from farm.cluster.ray.calls import Calls
from farm.cluster.ray.session import Capacity
from farm.cluster.targets import TargetRegistry, stack_of
from farm.model.errors import Incomplete, UserError
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Incident, Target

__all__ = ["ActorPool", "ActorStage", "ActorState"]

_RESOURCES = {"gpu": {"num_gpus": 1, "num_cpus": 0}, "cpu": {"num_cpus": 1}}

# A request names its nodes. If they have changed and it is still open after this, it is made anew.
_STALE_SECONDS = 10.0

# Under a tight cap, a request that is open this long makes way for a pool that has had no turn.
_TURN_SECONDS = 20.0

# For each of a node's seats. After so many deaths while loading, the node is left out.
_MOST_DEATHS = 3


class ActorStage(Enum):
    REQUESTED = auto()
    LOADING = auto()
    LOADED = auto()
    READY = auto()
    DISABLED = auto()
    """It gets no work, and keeps its card so that Ray does not offer it again."""


@dataclass(eq=False)
class ActorState:
    handle: Any
    group: NodeGroup
    among: frozenset[str]
    """The nodes on which it was asked for."""
    asked: float = field(default_factory=time.monotonic)
    stage: ActorStage = ActorStage.REQUESTED
    node: Node = field(default_factory=lambda: Node("", "", 0))
    slot: int | None = None
    card: Target = field(default_factory=lambda: Target("", ""))
    fingerprints: Sequence[Fingerprint] = ()
    busy: bool = False
    aside: bool = False
    """It is under suspicion, and gets nothing but its own failures to try again."""
    fault: Exception | None = None
    """Why it is benched, unless it was simply not wanted."""


class ActorPool:
    def __init__(
        self,
        calls: Calls,
        capacity: Capacity,
        registry: TargetRegistry,
        make_worker: Callable[[int, int], Any],
        cap: int | None,
    ) -> None:
        self.inventory, self.registry = NodeInventory(calls, capacity), registry
        self.actors: dict[ActorState, None] = {}
        self.ready: dict[Target, ActorState] = {}
        """By card."""
        self.groups: dict[NodeGroup, list[Node]] = {}
        """Those that are wanted."""
        self.rationed: set[NodeGroup] = set()
        """Those that have work, and for which the cap leaves no card yet."""
        self.fingerprints: dict[Fingerprint, Target] = {}
        """Of every card that has been ready, each with that card."""
        self.incidents: list[Incident] = []
        self.progressed = time.monotonic()
        self.calls, self.kind, self.cap = calls, capacity.kind, cap
        self._make_worker = make_worker
        self._actor: Any = ray.remote(DeviceActor)
        self._reported: set[str] = set()
        self._deaths: Counter[str] = Counter()
        self._passed_over: dict[NodeGroup, float] = {}

    def at(self, *stages: ActorStage) -> list[ActorState]:
        return [actor for actor in self.actors if actor.stage in stages]

    def survey(self) -> None:
        self.inventory.refresh()
        nodes, wants = self.inventory.nodes, self.registry.wants
        for node in nodes.values():
            if node.flaw and node.id not in self._reported:
                self._reported.add(node.id)
                self.incidents.append(Incident("left out", node.host, None, node.flaw))
        usable = (node for node in nodes.values() if not node.flaw)
        self.groups = group_nodes(n for n in usable if not n.cards or any(map(wants, n.targets)))
        for group in self.groups:
            if group.target:
                self.registry.enrol(group.target)
        for actor in self.at(ActorStage.LOADED, ActorStage.READY, ActorStage.DISABLED):
            if actor.node.id not in nodes and not actor.busy:
                self.release(actor)

    def resize(self, needed: Collection[NodeGroup], kept: Collection[NodeGroup]) -> None:
        """The `needed` pools are filled, the `kept` ones left as they are, and the rest let go."""
        working: defaultdict[NodeGroup, list[ActorState]] = defaultdict(list)
        seats = Counter(
            {group: sum(n.seats for n in nodes) for group, nodes in self.groups.items()}
        )
        places = {group: frozenset(n.id for n in nodes) for group, nodes in self.groups.items()}
        for actor in list(self.actors):
            waited = time.monotonic() - actor.asked if actor.stage is ActorStage.REQUESTED else 0.0
            if waited > _STALE_SECONDS and actor.among != places.get(actor.group):
                self.release(actor)
            elif waited > _TURN_SECONDS and self.rationed:
                self._passed_over[actor.group] = time.monotonic()
                self.release(actor)
            elif actor.stage is ActorStage.DISABLED or actor.aside:
                seats[actor.group] -= 1
            else:
                working[actor.group].append(actor)
        free = {
            group: max(0, seats[group]) for group in self.groups if group in needed or group in kept
        }
        # Those that have cards keep their turn, or a tight cap would pass its cards to and fro.
        turns = sorted(
            free, key=lambda group: (not working[group], self._passed_over.get(group, 0.0))
        )
        given = allot({group: free[group] for group in turns}, self.cap)
        self.rationed = {group for group in needed if free.get(group) and not given[group]}
        for group, actors in working.items():
            spare = sorted((m for m in actors if not m.busy), key=lambda m: m.stage.value)
            for actor in spare[: max(0, len(actors) - given.get(group, 0))]:
                self.release(actor)
                actors.remove(actor)
        room = self.cap - sum(map(len, working.values())) if self.cap else sum(given.values())
        for group in (group for group in given if group in needed):
            for _ in range(min(room, given[group] - len(working[group]))):
                self._ask(group, places[group])
                room -= 1

    def admit(self) -> None:
        """Those that have loaded. Where their libraries differ, the most usual ones count."""
        loaded = {actor: stack_of(actor.fingerprints) for actor in self.at(ActorStage.LOADED)}
        votes = Counter((actor.card.shared, stack) for actor, stack in loaded.items())
        for actor in sorted(loaded, key=lambda m: (-votes[m.card.shared, loaded[m]], m.card)):
            card = actor.card
            if not self.registry.wants(card.shared):
                self.disable(actor, None)
            elif card in self.ready:
                self.disable(actor, None)
                why = "another worker of this run has the same card"
                self.incidents.append(Incident("left out", actor.node.host, card.card, why))
            elif objection := self.registry.objection(card, loaded[actor]):
                self.disable(actor, Incomplete(objection))
            else:
                self.registry.enrol(card.shared)
                actor.stage, self.ready[card] = ActorStage.READY, actor
                self.fingerprints.update(dict.fromkeys(actor.fingerprints, card))
        widths = self.registry.widths
        for name, width in Counter(card.shared.name for card in self.ready).items():
            widths[name] = max(width, widths.get(name, 0))

    def refuse(self) -> None:
        """Raises the first fault of those that did not load, if there is one."""
        for actor in self.at(ActorStage.DISABLED):
            if isinstance(actor.fault, OSError):
                raise Incomplete(f"the worker on {actor.node.host} failed: {actor.fault}")
            if actor.fault:
                raise actor.fault

    def disable(self, actor: ActorState, fault: Exception | None, report: bool = True) -> None:
        self._withdraw(actor)
        actor.stage, actor.fault = ActorStage.DISABLED, fault
        actor.handle.stop.remote()
        if fault and report:
            host, card = actor.node.host, actor.card.card
            self.incidents.append(Incident("left out", host, card, str(fault)))

    def release(self, actor: ActorState) -> None:
        self._withdraw(actor)
        if self.actors.pop(actor, True) is None:
            ray.kill(actor.handle)

    def _withdraw(self, actor: ActorState) -> None:
        if self.ready.get(actor.card) is actor:
            del self.ready[actor.card]

    def _ask(self, group: NodeGroup, among: frozenset[str]) -> None:
        handle = self._actor.options(
            **_RESOURCES[self.kind],
            label_selector={NODE_LABEL: f"in({','.join(sorted(among))})"},
            scheduling_strategy="SPREAD",
        ).remote()
        actor = ActorState(handle, group, among)
        self.actors[actor] = None
        self._expect(actor, handle.locate.remote(), self._placed)

    def _placed(self, actor: ActorState, node_id: str) -> None:
        if (node := self.inventory.nodes.get(node_id)) is None:
            self.release(actor)
            return
        taken = {other.slot for other in self.actors if other.node.host == node.host}
        actor.stage, actor.node = ActorStage.LOADING, node
        actor.slot = next(slot for slot in count() if slot not in taken)
        on_gpu = self.kind == "gpu"
        sharers = 1 if on_gpu else min(node.seats, self.cap or node.seats)
        loading = actor.handle.load.remote(self._make_worker, actor.slot, sharers, on_gpu)
        self._expect(actor, loading, self._loaded)

    def _loaded(self, actor: ActorState, found: tuple[Target, Sequence[Fingerprint]]) -> None:
        actor.stage, (actor.card, actor.fingerprints) = ActorStage.LOADED, found

    def _expect(
        self, actor: ActorState, reference: Any, done: Callable[[ActorState, Any], None]
    ) -> None:
        def arrived(value: Any) -> None:
            if actor in self.actors:
                self.progressed = time.monotonic()
                done(actor, value)

        self.calls.expect(reference, arrived, partial(self._failed, actor))

    def _failed(self, actor: ActorState, error: Exception) -> None:
        if actor not in self.actors:
            return
        if isinstance(error, RayError):
            self.release(actor)
            self._deaths[node := actor.node.id] += 1
            if (
                node in self.inventory.nodes
                and self._deaths[node] >= _MOST_DEATHS * actor.node.seats
            ):
                flaw = "its workers keep dying while they load"
                self.inventory.nodes[node] = replace(actor.node, flaw=flaw)
        elif isinstance(error, UserError | Incomplete | OSError):
            self.disable(actor, error)
        else:
            raise error
