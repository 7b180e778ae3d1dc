"""Requests actors, loads their environments, and releases them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import TypeVar

from farm.cluster.actor import DeviceActor, SpecSource, WorkerSpec
from farm.cluster.pool.node_groups import NodeGroup, divide_limit, group_nodes
from farm.cluster.pool.nodes import Node, NodeInventory
from farm.cluster.pool.targets import TargetRegistry, describe_software
from farm.cluster.runtime import ActorHandle, ProcessFrozen, ProcessLost, RemoteCall, Runtime
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import platform_of_sku
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import DeviceId, Incident
from farm.model.timeouts import TIMEOUTS

__all__ = ["ActorPool", "ActorStage", "ActorState"]

_Value = TypeVar("_Value")

# A node is excluded when this many actors per slot have died on it while loading.
_MOST_DEATHS = 3

_NO_NODE, _NO_DEVICE = Node("", "", 0), DeviceId("", "", "")


class ActorStage(Enum):
    REQUESTED = auto()
    LOADING = auto()
    LOADED = auto()
    READY = auto()
    DISABLED = auto()
    """The actor gets no work. It keeps its device, so that Ray does not offer that one again."""


@dataclass(eq=False)
class ActorState:
    """What the submitter knows about one actor."""

    handle: ActorHandle
    group: NodeGroup
    candidate_nodes: frozenset[str]
    """The ids of the nodes on which it was requested."""
    requested_at: float
    stage: ActorStage = ActorStage.REQUESTED
    node: Node = _NO_NODE
    slot: int | None = None
    """A number that no other actor on its host has."""
    device: DeviceId = _NO_DEVICE
    fingerprints: Sequence[Fingerprint] = ()
    busy: bool = False
    quarantined: bool = False
    """Its device seems faulty, so it gets only retries of its own failures."""
    error: Exception | None = None
    """Why it is disabled. It is None if the run does not need the device."""


class ActorPool:
    """The actors of one command, with one actor per device."""

    def __init__(
        self,
        runtime: Runtime,
        registry: TargetRegistry,
        spec: WorkerSpec,
        limit: int | None,
        spec_for: SpecSource | None = None,
    ) -> None:
        """`limit` is the most actors that may work at one time.

        `spec_for` replaces `spec` on each node that can list its devices.
        """
        self.runtime, self.registry, self.limit = runtime, registry, limit
        self.inventory = NodeInventory(runtime)
        self.actors: dict[ActorState, None] = {}
        self.ready: dict[DeviceId, ActorState] = {}
        self.groups: dict[NodeGroup, list[Node]] = {}
        """The node groups that the run can use."""
        self.deferred_groups: set[NodeGroup] = set()
        """The groups that have work, but get no actor yet because of the limit."""
        self.fingerprints: dict[Fingerprint, DeviceId] = {}
        """The fingerprints of every device that has been ready."""
        self.incidents: list[Incident] = []
        self.last_progress = runtime.now()
        """When an actor was last placed or loaded."""
        self._spec, self._spec_for = spec, spec_for
        self._reported_nodes: set[str] = set()
        self._deaths: Counter[str] = Counter()
        self._turn_lost_at: dict[NodeGroup, float] = {}

    def at(self, *stages: ActorStage) -> list[ActorState]:
        return [actor for actor in self.actors if actor.stage in stages]

    @property
    def starting(self) -> list[ActorState]:
        """The actors that have been requested and have not finished loading."""
        return self.at(ActorStage.REQUESTED, ActorStage.LOADING)

    @property
    def is_busy(self) -> bool:
        return any(actor.busy for actor in self.actors)

    def refresh_nodes(self) -> None:
        """Update the node groups and the targets, and release the actors of nodes that left."""
        self.inventory.refresh()
        nodes, wants = self.inventory.nodes, self.registry.wants
        for node in nodes.values():
            if node.problem and node.id not in self._reported_nodes:
                self._reported_nodes.add(node.id)
                self.incidents.append(Incident("left out", node.host, None, node.problem))
        usable = (node for node in nodes.values() if not node.problem)
        self.groups = group_nodes(n for n in usable if not n.devices or any(map(wants, n.targets)))
        for group in self.groups:
            if group.target:
                self.registry.add(group.target)
        for actor in self.at(ActorStage.LOADED, ActorStage.READY, ActorStage.DISABLED):
            if actor.node.id not in nodes and not actor.busy:
                self.release(actor)

    def resize(self, needed: Collection[NodeGroup], kept: Collection[NodeGroup]) -> None:
        """Fill the `needed` groups, leave the `kept` groups as they are, and release the rest."""
        node_ids = {group: frozenset(n.id for n in nodes) for group, nodes in self.groups.items()}
        self._withdraw_old_requests(node_ids)
        slots = Counter({g: sum(node.slots for node in nodes) for g, nodes in self.groups.items()})
        active: defaultdict[NodeGroup, list[ActorState]] = defaultdict(list)
        for actor in self.actors:
            if actor.stage is ActorStage.DISABLED or actor.quarantined:
                slots[actor.group] -= 1
            else:
                active[actor.group].append(actor)

        free = {g: max(0, slots[g]) for g in self.groups if g in needed or g in kept}
        # Groups that have actors go first. Otherwise a low limit would keep moving the actors.
        order = sorted(free, key=lambda g: (not active[g], self._turn_lost_at.get(g, 0.0)))
        shares = divide_limit({group: free[group] for group in order}, self.limit)
        self.deferred_groups = {group for group in needed if free.get(group) and not shares[group]}

        for group, actors in active.items():
            idle = sorted((each for each in actors if not each.busy), key=lambda a: a.stage.value)
            for actor in idle[: max(0, len(actors) - shares.get(group, 0))]:
                self.release(actor)
                actors.remove(actor)
        room = self.limit - sum(map(len, active.values())) if self.limit else sum(shares.values())
        for group in (group for group in shares if group in needed):
            for _ in range(min(room, shares[group] - len(active[group]))):
                self._request(group, node_ids[group])
                room -= 1

    def admit_loaded(self) -> None:
        """Make loaded actors ready. If their software differs, the most common one is used."""
        loaded = {each: describe_software(each.fingerprints) for each in self.at(ActorStage.LOADED)}
        votes = Counter((actor.device.target, software) for actor, software in loaded.items())
        for actor in sorted(loaded, key=lambda a: (-votes[a.device.target, loaded[a]], a.device)):
            device = actor.device
            if not self.registry.wants(device.target):
                self.disable(actor, None)
            elif device in self.ready:
                self.disable(actor, None)
                reason = "another actor of this run has the same device"
                self.incidents.append(Incident("left out", actor.node.host, device.uuid, reason))
            elif mismatch := self.registry.software_mismatch(device.target, loaded[actor]):
                self.exclude(actor, Incomplete(mismatch))
            else:
                self.registry.add(device.target)
                actor.stage, self.ready[device] = ActorStage.READY, actor
                self.fingerprints.update(dict.fromkeys(actor.fingerprints, device))
        most = self.registry.most_devices
        for name, devices in Counter(device.target.name for device in self.ready).items():
            most[name] = max(devices, most.get(name, 0))

    def raise_if_none_loaded(self) -> None:
        """If no actor has been ready and none is starting, raise the first error of loading."""
        if self.fingerprints or self.starting:
            return
        for actor in self.at(ActorStage.DISABLED):
            if isinstance(actor.error, OSError):
                raise Incomplete(f"the worker on {actor.node.host} failed: {actor.error}")
            if actor.error:
                raise actor.error

    def disable(self, actor: ActorState, error: Exception | None) -> None:
        """Stop the actor's measuring processes, and give it no more work."""
        self._remove_from_ready(actor)
        actor.stage, actor.error = ActorStage.DISABLED, error
        self.runtime.call(actor.handle, DeviceActor.stop)

    def release(self, actor: ActorState) -> None:
        """Kill the actor, which frees its device."""
        self._remove_from_ready(actor)
        if actor in self.actors:
            del self.actors[actor]
            self.runtime.kill(actor.handle)

    def exclude(self, actor: ActorState, error: Exception) -> None:
        """Disable the actor, and record an incident."""
        self.disable(actor, error)
        uuid = actor.device.uuid or None
        self.incidents.append(Incident("left out", actor.node.host, uuid, str(error)))

    def _remove_from_ready(self, actor: ActorState) -> None:
        if self.ready.get(actor.device) is actor:
            del self.ready[actor.device]

    def _withdraw_old_requests(self, node_ids: dict[NodeGroup, frozenset[str]]) -> None:
        now = self.runtime.now()
        for actor in self.at(ActorStage.REQUESTED):
            waited = now - actor.requested_at
            nodes_changed = actor.candidate_nodes != node_ids.get(actor.group)
            if waited > TIMEOUTS.stale_request and nodes_changed:
                self.release(actor)
            elif waited > TIMEOUTS.capped_request and self.deferred_groups:
                self._turn_lost_at[actor.group] = now
                self.release(actor)

    def _request(self, group: NodeGroup, node_ids: frozenset[str]) -> None:
        handle, placement = self.runtime.start_actor(node_ids)
        actor = ActorState(handle, group, node_ids, self.runtime.now())
        self.actors[actor] = None
        self._expect(actor, placement, self._on_placed)

    def _on_placed(self, actor: ActorState, node_id: str) -> None:
        if (node := self.inventory.nodes.get(node_id)) is None:
            self.release(actor)
            return
        taken = {other.slot for other in self.actors if other.node.host == node.host}
        actor.stage, actor.node = ActorStage.LOADING, node
        actor.slot = slot = next(slot for slot in count() if slot not in taken)
        kind = self.runtime.capacity.kind
        sharers = 1 if kind == "gpu" else min(node.slots, self.limit or node.slots)
        spec = self._spec_on(node).for_skus([target.sku for target in node.targets])
        loading = self.runtime.call(actor.handle, DeviceActor.load, spec, kind, slot, sharers)
        self._expect(actor, loading, self._on_loaded)

    def _spec_on(self, node: Node) -> WorkerSpec:
        """Ray offers the GPUs of only one vendor on a node, so all have the same platform."""
        if self._spec_for and node.devices:
            return self._spec_for(platform_of_sku(node.devices[0].sku))
        return self._spec

    def _on_loaded(self, actor: ActorState, found: tuple[DeviceId, Sequence[Fingerprint]]) -> None:
        actor.stage, (actor.device, fingerprints) = ActorStage.LOADED, found
        # A node with several SKUs loads the backends of them all, and must not differ from the
        # other nodes of a target because of that.
        spec = self._spec_on(actor.node)
        unneeded = set(spec.backends).difference(spec.for_skus([actor.device.sku]).backends)
        actor.fingerprints = [each for each in fingerprints if each.backend not in unneeded]

    def _expect(
        self,
        actor: ActorState,
        call: RemoteCall[_Value],
        next_step: Callable[[ActorState, _Value], None],
    ) -> None:
        """Take the next step of starting the actor, unless it has been released meanwhile."""

        def on_result(value: _Value) -> None:
            if actor in self.actors:
                self.last_progress = self.runtime.now()
                next_step(actor, value)

        call.then(on_result, partial(self._on_start_error, actor))

    def _on_start_error(self, actor: ActorState, error: Exception) -> None:
        if actor not in self.actors:
            return
        if isinstance(error, ProcessFrozen):
            self.incidents.append(Incident("lost", actor.node.host, None, error.reason))
        if isinstance(error, ProcessLost):
            self.release(actor)
            node, nodes = actor.node, self.inventory.nodes
            self._deaths[node.id] += 1
            if node.id in nodes and self._deaths[node.id] >= _MOST_DEATHS * node.slots:
                nodes[node.id] = replace(node, problem="its actors keep dying while they load")
        elif isinstance(error, UserError | Incomplete | OSError):
            self.exclude(actor, error)
        else:
            raise error
