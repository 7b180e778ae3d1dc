"""What a run is waiting for, and for how much longer."""

import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from farm.cluster.actor_pool import ActorPool, ActorStage
from farm.cluster.coverage import new_cards_coming
from farm.cluster.node_groups import NodeGroup
from farm.model.run.fleet import ANY_SKU, Target, Wait
from farm.model.text import quoted

__all__ = ["Waits"]

# Ray does not say whether a worker is on its way or its card is busy. So however short the wait,
# one that has been asked for gets this long. Retries and further visits wait no longer.
_START_SECONDS = 20.0

# A worker that merely starts is no news.
_QUIET_SECONDS = 5.0


class _Lack(NamedTuple):
    what: str
    """It has one clock, whatever its state."""
    state: str = ""
    coming: bool = False
    """A worker has been asked for, or will be when the cap allows."""
    paused: bool = False
    """A worker is loading, which takes as long as its downloads do."""
    required: bool = True

    @property
    def text(self) -> str:
        return f"{self.what} ({self.state})" if self.state else self.what


class Waits:
    def __init__(self, pool: ActorPool, seconds: float, nodes_may_join: bool) -> None:
        self._pool, self._seconds, self._nodes_may_join = pool, seconds, nodes_may_join
        self._waited: dict[str, float] = {}
        self._lacks: list[_Lack] = []
        self._updated = time.monotonic()

    def update(
        self, required: Collection[Target], optional: Collection[Target], screening: bool
    ) -> None:
        """The targets and cards that have work and no worker."""
        now = time.monotonic()
        self._lacks = list(self._find(required, optional, screening))
        before, self._waited = self._waited, {}
        for lack in self._lacks:
            running = lack.what in before and not lack.paused
            self._waited[lack.what] = before.get(lack.what, 0.0) + running * (now - self._updated)
        self._updated = now

    @property
    def hopeful(self) -> bool:
        return any(lack.paused or self._left(lack) > 0 for lack in self._lacks)

    @property
    def shown(self) -> list[Wait]:
        return [
            Wait(lack.text, self._left(lack))
            for lack in self._lacks
            if lack.required
            and self._left(lack) > 0
            and not lack.paused
            and (not lack.coming or self._waited[lack.what] > _QUIET_SECONDS)
        ]

    @property
    def unmet(self) -> list[str]:
        return [
            f"waited {limit:g} s for {lack.text}" if limit else f"it needs {lack.text}"
            for lack in self._lacks
            if lack.required
            for limit in [self._limit(lack)]
        ]

    def _left(self, lack: _Lack) -> float:
        return self._limit(lack) - self._waited[lack.what]

    def _limit(self, lack: _Lack) -> float:
        patient = lack.required and (lack.coming or self._nodes_may_join)
        return max(self._seconds * patient, _START_SECONDS * lack.coming)

    def _find(
        self, required: Collection[Target], optional: Collection[Target], screening: bool
    ) -> Iterator[_Lack]:
        pool = self._pool
        asked = {actor.group for actor in pool.at(ActorStage.REQUESTED)}
        loading = {actor.group for actor in pool.at(ActorStage.LOADING, ActorStage.LOADED)}
        at_work = bool(loading) or any(actor.busy for actor in pool.actors)
        unknown = {group for group in pool.groups if group.target is None}

        def lack(what: str, state: str, groups: set[NodeGroup], required: bool = True) -> _Lack:
            its_turn_will_come = bool(groups & pool.rationed) and at_work
            paused = bool(groups & loading) or its_turn_will_come
            return _Lack(what, state, bool(groups & (asked | pool.rationed)), paused, required)

        present = pool.inventory.cards() if optional else set()
        for target in (*required, *(t for t in optional if t.card is None or t in present)):
            groups = {NodeGroup(target.shared), *unknown}
            state = "busy" if groups & (asked | pool.rationed) else "gone or unfit"
            yield lack(target.name, state, groups, target in required)
        if not pool.registry.is_open:
            return
        for pattern in pool.registry.absent:
            matching = "" if pattern == ANY_SKU else f" that matches {quoted(pattern)}"
            yield lack(f"a {pool.kind.upper()}{matching}", "absent", unknown)
        for host in pool.inventory.silent.values():
            yield _Lack(f"an answer from {host}", coming=True)
        screening = screening and new_cards_coming(pool) > 0
        for group in (asked | loading) & (pool.groups.keys() if screening else unknown):
            name = group.target.name if group.target else pool.groups[group][0].host
            yield lack(f"every card of {name}", "some are busy", {group})
