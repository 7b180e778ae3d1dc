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

from farm.cluster.admission import Admission, stack_of
from farm.cluster.calls import Calls
from farm.cluster.census import NODE_LABEL, Census, Node
from farm.cluster.pools import Pool, allot, pools_of
from farm.cluster.seat import Seat
from farm.cluster.session import Capacity
from farm.model.errors import Incomplete, UserError
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Incident, Target

__all__ = ["Member", "Roster", "Stage"]

_RESOURCES = {"gpu": {"num_gpus": 1, "num_cpus": 0}, "cpu": {"num_cpus": 1}}

# A request names its nodes. If they have changed and it is still open after this, it is made anew.
_STALE_SECONDS = 10.0

# Under a tight cap, a request that is open this long makes way for a pool that has had no turn.
_TURN_SECONDS = 20.0

# For each of a node's seats. After so many deaths while loading, the node is left out.
_MOST_DEATHS = 3


class Stage(Enum):
    ASKED = auto()
    LOADING = auto()
    LOADED = auto()
    READY = auto()
    BENCHED = auto()
    """It gets no work, and keeps its card so that Ray does not offer it again."""


@dataclass(eq=False)
class Member:
    actor: Any
    pool: Pool
    among: frozenset[str]
    """The nodes on which it was asked for."""
    asked: float = field(default_factory=time.monotonic)
    stage: Stage = Stage.ASKED
    node: Node = field(default_factory=lambda: Node("", "", 0))
    slot: int | None = None
    card: Target = field(default_factory=lambda: Target("", ""))
    fingerprints: Sequence[Fingerprint] = ()
    busy: bool = False
    aside: bool = False
    """It is under suspicion, and gets nothing but its own failures to try again."""
    fault: Exception | None = None
    """Why it is benched, unless it was simply not wanted."""


class Roster:
    def __init__(
        self,
        calls: Calls,
        capacity: Capacity,
        admission: Admission,
        make_worker: Callable[[int, int], Any],
        cap: int | None,
    ) -> None:
        self.census, self.admission = Census(calls, capacity), admission
        self.members: dict[Member, None] = {}
        self.ready: dict[Target, Member] = {}
        """By card."""
        self.pools: dict[Pool, list[Node]] = {}
        """Those that are wanted."""
        self.rationed: set[Pool] = set()
        """Those that have work, and for which the cap leaves no card yet."""
        self.fingerprints: dict[Fingerprint, Target] = {}
        """Of every card that has been ready, each with that card."""
        self.incidents: list[Incident] = []
        self.progressed = time.monotonic()
        self.calls, self.kind, self.cap = calls, capacity.kind, cap
        self._make_worker = make_worker
        self._actor: Any = ray.remote(Seat)
        self._reported: set[str] = set()
        self._deaths: Counter[str] = Counter()
        self._passed_over: dict[Pool, float] = {}

    def at(self, *stages: Stage) -> list[Member]:
        return [member for member in self.members if member.stage in stages]

    def survey(self) -> None:
        self.census.refresh()
        nodes, wants = self.census.nodes, self.admission.wants
        for node in nodes.values():
            if node.flaw and node.id not in self._reported:
                self._reported.add(node.id)
                self.incidents.append(Incident("left out", node.host, None, node.flaw))
        usable = (node for node in nodes.values() if not node.flaw)
        self.pools = pools_of(n for n in usable if not n.cards or any(map(wants, n.targets)))
        for pool in self.pools:
            if pool.target:
                self.admission.enrol(pool.target)
        for member in self.at(Stage.LOADED, Stage.READY, Stage.BENCHED):
            if member.node.id not in nodes and not member.busy:
                self.dismiss(member)

    def staff(self, needed: Collection[Pool], kept: Collection[Pool]) -> None:
        """The `needed` pools are filled, the `kept` ones left as they are, and the rest let go."""
        working: defaultdict[Pool, list[Member]] = defaultdict(list)
        seats = Counter({pool: sum(n.seats for n in nodes) for pool, nodes in self.pools.items()})
        places = {pool: frozenset(n.id for n in nodes) for pool, nodes in self.pools.items()}
        for member in list(self.members):
            waited = time.monotonic() - member.asked if member.stage is Stage.ASKED else 0.0
            if waited > _STALE_SECONDS and member.among != places.get(member.pool):
                self.dismiss(member)
            elif waited > _TURN_SECONDS and self.rationed:
                self._passed_over[member.pool] = time.monotonic()
                self.dismiss(member)
            elif member.stage is Stage.BENCHED or member.aside:
                seats[member.pool] -= 1
            else:
                working[member.pool].append(member)
        free = {pool: max(0, seats[pool]) for pool in self.pools if pool in needed or pool in kept}
        # Those that have cards keep their turn, or a tight cap would pass its cards to and fro.
        turns = sorted(free, key=lambda pool: (not working[pool], self._passed_over.get(pool, 0.0)))
        given = allot({pool: free[pool] for pool in turns}, self.cap)
        self.rationed = {pool for pool in needed if free.get(pool) and not given[pool]}
        for pool, members in working.items():
            spare = sorted((m for m in members if not m.busy), key=lambda m: m.stage.value)
            for member in spare[: max(0, len(members) - given.get(pool, 0))]:
                self.dismiss(member)
                members.remove(member)
        room = self.cap - sum(map(len, working.values())) if self.cap else sum(given.values())
        for pool in (pool for pool in given if pool in needed):
            for _ in range(min(room, given[pool] - len(working[pool]))):
                self._ask(pool, places[pool])
                room -= 1

    def admit(self) -> None:
        """Those that have loaded. Where their libraries differ, the most usual ones count."""
        loaded = {member: stack_of(member.fingerprints) for member in self.at(Stage.LOADED)}
        votes = Counter((member.card.shared, stack) for member, stack in loaded.items())
        for member in sorted(loaded, key=lambda m: (-votes[m.card.shared, loaded[m]], m.card)):
            card = member.card
            if not self.admission.wants(card.shared):
                self.bench(member, None)
            elif card in self.ready:
                self.bench(member, None)
                why = "another worker of this run has the same card"
                self.incidents.append(Incident("left out", member.node.host, card.card, why))
            elif objection := self.admission.objection(card, loaded[member]):
                self.bench(member, Incomplete(objection))
            else:
                self.admission.enrol(card.shared)
                member.stage, self.ready[card] = Stage.READY, member
                self.fingerprints.update(dict.fromkeys(member.fingerprints, card))
        widths = self.admission.widths
        for name, width in Counter(card.shared.name for card in self.ready).items():
            widths[name] = max(width, widths.get(name, 0))

    def refuse(self) -> None:
        """Raises the first fault of those that did not load, if there is one."""
        for member in self.at(Stage.BENCHED):
            if isinstance(member.fault, OSError):
                raise Incomplete(f"the worker on {member.node.host} failed: {member.fault}")
            if member.fault:
                raise member.fault

    def bench(self, member: Member, fault: Exception | None, report: bool = True) -> None:
        self._withdraw(member)
        member.stage, member.fault = Stage.BENCHED, fault
        member.actor.stop.remote()
        if fault and report:
            host, card = member.node.host, member.card.card
            self.incidents.append(Incident("left out", host, card, str(fault)))

    def dismiss(self, member: Member) -> None:
        self._withdraw(member)
        if self.members.pop(member, True) is None:
            ray.kill(member.actor)

    def _withdraw(self, member: Member) -> None:
        if self.ready.get(member.card) is member:
            del self.ready[member.card]

    def _ask(self, pool: Pool, among: frozenset[str]) -> None:
        actor = self._actor.options(
            **_RESOURCES[self.kind],
            label_selector={NODE_LABEL: f"in({','.join(sorted(among))})"},
            scheduling_strategy="SPREAD",
        ).remote()
        member = Member(actor, pool, among)
        self.members[member] = None
        self._expect(member, actor.locate.remote(), self._placed)

    def _placed(self, member: Member, node_id: str) -> None:
        if (node := self.census.nodes.get(node_id)) is None:
            self.dismiss(member)
            return
        taken = {other.slot for other in self.members if other.node.host == node.host}
        member.stage, member.node = Stage.LOADING, node
        member.slot = next(slot for slot in count() if slot not in taken)
        on_gpu = self.kind == "gpu"
        sharers = 1 if on_gpu else min(node.seats, self.cap or node.seats)
        loading = member.actor.load.remote(self._make_worker, member.slot, sharers, on_gpu)
        self._expect(member, loading, self._loaded)

    def _loaded(self, member: Member, found: tuple[Target, Sequence[Fingerprint]]) -> None:
        member.stage, (member.card, member.fingerprints) = Stage.LOADED, found

    def _expect(self, member: Member, reference: Any, done: Callable[[Member, Any], None]) -> None:
        def arrived(value: Any) -> None:
            if member in self.members:
                self.progressed = time.monotonic()
                done(member, value)

        self.calls.expect(reference, arrived, partial(self._failed, member))

    def _failed(self, member: Member, error: Exception) -> None:
        if member not in self.members:
            return
        if isinstance(error, RayError):
            self.dismiss(member)
            self._deaths[node := member.node.id] += 1
            if node in self.census.nodes and self._deaths[node] >= _MOST_DEATHS * member.node.seats:
                flaw = "its workers keep dying while they load"
                self.census.nodes[node] = replace(member.node, flaw=flaw)
        elif isinstance(error, UserError | Incomplete | OSError):
            self.bench(member, error)
        else:
            raise error
