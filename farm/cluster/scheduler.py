"""The workers of a run and their work, kept going through whatever befalls them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ray.exceptions import RayError

from farm.cluster.actor_pool import ActorPool, ActorStage, ActorState
from farm.cluster.backlog import Backlog, Chunk
from farm.cluster.coverage import coverage_of, replaced_cards, targets_without_cards
from farm.cluster.node_groups import NodeGroup
from farm.cluster.ray.calls import Calls
from farm.cluster.retries import Retry
from farm.cluster.waits import Waits
from farm.model.case import Entry
from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.run.attempt import Purpose
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Coverage, FleetRules, Health, Incident, Target, Wait
from farm.model.run.result import Result
from farm.model.text import counted, listed

__all__ = ["Scheduler"]

# The caller hears from `results` at least this often, and the nodes are looked at as often.
_HEARTBEAT_SECONDS = 0.5

# Twice what one case can cost before it is given up, so that a case does not get a card blamed.
_MOST_LOSSES = 8

# The idle workers of a dead node fail one after another as they are handed its work. To a case,
# all that fail within this are one loss.
_ONE_LOSS_SECONDS = 2.0

# Two runs may each hold a SKU that the other is waiting for. After this, one that is idle lets go.
_HOLD_SECONDS = 60.0


class Scheduler:
    def __init__(
        self,
        calls: Calls,
        pool: ActorPool,
        backlog: Backlog,
        waits: Waits,
        rules: FleetRules,
        revisits: bool,
        earlier: Coverage | None,
    ) -> None:
        """`revisits`: cards are kept when their target is done, to measure suspects again."""
        self._calls, self._pool, self._backlog, self._waits = calls, pool, backlog, waits
        self._rules, self._revisits, self._earlier = rules, revisits, earlier
        self.coverage = coverage_of(pool, rules)
        self.shortfall: list[str] = []
        """Why cases were left without a row."""
        self._told: object = None
        self._announced: set[Target] = set()
        self._arrived: list[Result] = []
        self._losses: Counter[Target] = Counter()
        self._peers: Counter[Target] = Counter()
        self._host_lost: dict[str, float] = {}
        self._aside: set[Target] = set()
        self._tended, self._worked = 0.0, time.monotonic()

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return list(self._pool.fingerprints)

    @property
    def cards(self) -> dict[str, Target]:
        """Those that have worked or can, by the UUID of each device that rows name for them."""
        return {each.device.device_uuid: card for each, card in self._pool.fingerprints.items()}

    @property
    def incidents(self) -> list[Incident]:
        return self._pool.incidents

    @property
    def pending(self) -> int:
        """The workers that have been asked for, and are not ready."""
        return len(self._pool.at(ActorStage.REQUESTED, ActorStage.LOADING))

    @property
    def waiting(self) -> list[Wait]:
        return self._waits.shown

    def has_news(self) -> bool:
        """Whether any of the above, or the coverage, has changed since this was last asked."""
        waits = [wait.what for wait in self.waiting]
        told, self._told = (
            self._told,
            (len(self._pool.fingerprints), len(self.incidents), self.coverage, waits),
        )
        return told != self._told

    def add(self, entries: Iterable[Entry], lane: Target) -> None:
        """For any card of a shared target, or for one card. They must not be waiting already."""
        self._backlog.queue.add(entries, lane)
        if lane.card and (lane in self._aside or lane not in self._pool.ready):
            self._backlog.share_out(lane)

    def skip(self, cases: Iterable[tuple[Entry, str]], target: Target) -> None:
        self._backlog.skip(cases, target)

    def retry(self, entry: Entry, environment: str, target: Target, card: Target) -> None:
        """A failure that an earlier submitter stored, and did not get to try again."""
        self._backlog.retries.add([Retry(entry, environment, target, card)])

    def next_visit(self, visit: int) -> None:
        """Once all results are in: later cases get new processes, and no card but their own."""
        self._backlog.visit = visit

    def results(self, assign: Callable[[Target], None] = lambda _: None) -> Iterator[list[Result]]:
        """Batches, some of them empty, until nothing more can be done.

        `assign` is called once for each target, those that join included, to add its cases.
        """
        while True:
            idle = not self._hand_out()
            if idle or time.monotonic() - self._tended >= _HEARTBEAT_SECONDS:
                self._tend(assign)
                idle = not self._hand_out()
            if idle and not (self._waits.hopeful or self._backlog.has_skips):
                break
            self._calls.attend(0 if self._backlog.has_skips else _HEARTBEAT_SECONDS)
            self._hand_out()
            batch, self._arrived = self._arrived, []
            yield batch + self._backlog.skipped()
        self._close_pass()
        yield []

    def _close_pass(self) -> None:
        if self._pool.registry.is_open:
            self._pool.registry.is_open = False
            self.shortfall = self._waits.unmet
            if given_up := self._backlog.given_up:
                names = listed((entry.case.name for entry in given_up), 3)
                self.shortfall.append(f"every worker that took {names} was lost")
            if self.coverage.unknown:
                self.shortfall.append(f"the SKU of {listed(self.coverage.unknown)} is not known")
            if unreached := self.coverage.unreached:
                self.shortfall.append(f"{counted(unreached, 'card')} could not be screened")
        self._backlog.clear()

    def _tend(self, assign: Callable[[Target], None]) -> None:
        pool, backlog = self._pool, self._backlog
        first_pass = pool.registry.is_open
        screening = first_pass and bool(self._rules.screened)
        before = set(pool.ready)
        pool.survey()
        pool.admit()
        for card in [card for card in pool.ready if self._losses[card] >= _MOST_LOSSES]:
            pool.disable(pool.ready[card], Incomplete(f"its worker was lost {_MOST_LOSSES} times"))
        for card in pool.ready if screening else ():
            pool.registry.enrol(card)
        for target in [each for each in pool.registry.targets if each not in self._announced]:
            self._announced.add(target)
            assign(target)
        for card in self._aside:
            backlog.abandon(card, "its card was set aside")
            if card in pool.ready:
                pool.ready[card].aside = True
        for card in replaced_cards(pool, self._earlier) if screening else ():
            backlog.abandon(card, "its card was replaced before the run was resumed")
        lanes, retry_lanes = backlog.queue.lanes, backlog.retries.lanes
        self._staff({lane.shared for lane in (*lanes, *retry_lanes)}, screening)
        for card in before - pool.ready.keys():
            backlog.share_out(card)
        served = {*pool.ready, *(card.shared for card in pool.ready if card not in self._aside)}
        required = [lane for lane in backlog.queue.lanes if lane not in served and first_pass]
        required += targets_without_cards(pool) - set(required) if screening else ()
        optional = {*lanes, *retry_lanes} - served - set(required)
        self._waits.update(required, optional, screening)
        if first_pass:
            self.coverage = coverage_of(pool, self._rules)
        if not pool.fingerprints and not self.pending:
            pool.refuse()
        self._tended = time.monotonic()

    def _staff(self, owed: Collection[Target], screening: bool) -> None:
        pool = self._pool
        working = {actor.group for actor in pool.actors if actor.busy}
        if working:
            self._worked = time.monotonic()
        needed = {
            group
            for group in pool.groups
            if screening or group.target in owed or (not group.target and pool.registry.is_open)
        }
        cap = self._rules.max_gpus
        stuck = (
            bool(pool.at(ActorStage.REQUESTED)) and time.monotonic() - self._worked > _HOLD_SECONDS
        )
        holding = self._revisits and not stuck and (cap or len(pool.groups)) >= len(pool.groups)
        everything = holding or not (needed or working)
        unknown = {group for group in pool.groups if not group.target}
        kept: Collection[NodeGroup] = pool.groups if everything else working | unknown
        pool.resize(needed, kept)

    def _hand_out(self) -> bool:
        """Whether any worker is busy afterwards."""
        ready = self._pool.ready
        self._peers = Counter(each.shared for each in ready if each not in self._aside)
        for actor in ready.values():
            if not actor.busy:
                self._feed(actor)
        return any(actor.busy for actor in self._pool.actors)

    def _feed(self, actor: ActorState) -> None:
        card = actor.card
        if chunk := self._backlog.next_for(card, self._peers[card.shared], card in self._aside):
            renew = chunk.purpose == Purpose.NEW_PROCESS
            order = chunk.entries, self._backlog.visit, chunk.environment, renew
            self._run(actor, chunk, time.monotonic(), *order)

    def _run(self, actor: ActorState, chunk: Chunk, began: float, *order: Any) -> None:
        actor.busy = True
        self._calls.expect(
            actor.handle.run.remote(*order),
            partial(self._delivered, actor, chunk, began),
            partial(self._failed, actor, chunk),
        )

    def _delivered(
        self, actor: ActorState, chunk: Chunk, began: float, found: list[Result]
    ) -> None:
        backlog, card = self._backlog, actor.card
        self._arrived += backlog.deliver(chunk, found)
        if chunk.owed:
            self._run(actor, chunk, began)
            return
        actor.busy = False
        if not chunk.retries:
            backlog.queue.record(card.shared, chunk.entries, time.monotonic() - began)
            # At once: to wait until all that have ended are seen to would cost a sixth of the time.
            self._feed(actor)
        elif backlog.retries.is_bad(card) and card not in self._aside:
            self._aside.add(card)
            cases = counted(backlog.retries.strikes[card])
            why = f"it failed {cases} twice that another card passed"
            self._report(actor, Incident("set aside", actor.node.host, card.card, why))

    def _failed(self, actor: ActorState, chunk: Chunk, error: Exception) -> None:
        if not isinstance(error, RayError | Unfit | UserError | OSError):
            raise error
        host, card, actor.busy = actor.node.host, actor.card, False
        reason = "its worker or node was lost" if isinstance(error, RayError) else str(error)
        counts = time.monotonic() - self._host_lost.get(host, -math.inf) > _ONE_LOSS_SECONDS
        if counts:
            self._host_lost[host] = time.monotonic()
        self._backlog.lose(chunk, host, reason, counts)
        if not isinstance(error, RayError):
            self._pool.disable(actor, error, report=False)
            self._report(actor, Incident("left out", host, card.card, reason))
            return
        self._pool.release(actor)
        self._losses[card] += 1
        self.incidents.append(Incident("lost", host, card.card, reason))

    def _report(self, actor: ActorState, incident: Incident) -> None:
        """With the card's health, if that can still be had."""

        def record(answer: object) -> None:
            actor.busy = False
            health = answer if isinstance(answer, Health) else None
            self.incidents.append(replace(incident, health=health))

        actor.busy = True
        self._calls.expect(actor.handle.health.remote(), record, record)
