"""Gathering a crew before a run begins, and freeing its cards afterwards."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from farm.cluster.admission import Admission
from farm.cluster.backlog import Backlog
from farm.cluster.calls import Calls
from farm.cluster.crew import Crew
from farm.cluster.party import Party
from farm.cluster.roster import Roster, Stage
from farm.cluster.session import Capacity, is_reachable
from farm.cluster.waits import Waits
from farm.model.errors import UserError
from farm.model.run.fleet import Coverage, FleetRules, Target
from farm.model.run.settings import Environment, Settings
from farm.worker.worker import Worker

__all__ = ["hire", "hire_party"]

# The run begins without those that are still missing this long after the last one came: cards
# that are busy, and nodes that are slow to answer or to load. They join later.
_BUSY_SECONDS = 10.0
_SLOW_SECONDS = 60.0

_LOOK_SECONDS = 0.2


@contextmanager
def hire(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
    rules: FleetRules = FleetRules(),  # noqa: B008 (frozen)
    *,
    revisits: bool = False,
    earlier: Coverage | None = None,
    owed: Collection[Target] = (),
    bundle: bytes | None = None,
) -> Iterator[Crew]:
    """Raises UserError if no card can load the environments, or a node has another gemm-farm.

    A run that is resumed gives its `earlier` coverage, and the shared targets that are `owed` rows.
    """
    with _roster(capacity, environments, settings, backends, rules, earlier, bundle) as roster:
        if rules.screened and roster.cap and roster.cap < len(roster.pools):
            raise UserError(f"to screen {len(roster.pools)} SKUs and drivers takes as many workers")
        if earlier:
            present = {target for node in roster.census.nodes.values() for target in node.targets}
            roster.admission.check_resumable(owed, present)
        done = {t for t in earlier.targets if t not in owed} if earlier else set()
        _gather(roster, set() if rules.screened or revisits else done)
        if earlier:
            _check_stacks(roster, owed)
        _check_loaded(roster)
        backlog = Backlog(capacity.kind, [each.name for each in environments], rules.screened)
        waits = Waits(roster, rules.wait_s, nodes_may_join=not capacity.is_private)
        yield Crew(roster.calls, roster, backlog, waits, rules, revisits, earlier)


@contextmanager
def hire_party(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
    rules: FleetRules,
    bundle: bytes | None,
) -> Iterator[Party]:
    """As `hire`, for errands."""
    with _roster(capacity, environments, settings, backends, rules, None, bundle) as roster:
        _gather(roster, ())
        _check_loaded(roster)
        yield Party(roster, Waits(roster, rules.wait_s, nodes_may_join=not capacity.is_private))


@contextmanager
def _roster(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
    rules: FleetRules,
    earlier: Coverage | None,
    bundle: bytes | None,
) -> Iterator[Roster]:
    """It knows the cluster's nodes, and has no members yet."""
    names = tuple(sorted(backends))
    for environment in environments:
        if misfit := environment.misfit(names):
            raise UserError(misfit)
    make_worker = partial(Worker, environments, settings, names, kind=capacity.kind, bundle=bundle)
    cap = min(filter(None, (capacity.workers, rules.max_gpus)), default=None)
    roster = Roster(Calls(), capacity, Admission(rules, earlier), make_worker, cap)
    try:
        _survey(roster)
        yield roster
    finally:
        for member in list(roster.members) if is_reachable() else ():
            roster.dismiss(member)


def _check_loaded(roster: Roster) -> None:
    if not roster.ready and not roster.at(Stage.ASKED, Stage.LOADING):
        roster.refuse()


def _survey(roster: Roster) -> None:
    deadline = time.monotonic() + _SLOW_SECONDS
    roster.survey()
    while roster.census.silent and time.monotonic() < deadline:
        roster.calls.attend(_LOOK_SECONDS)
        roster.survey()
    if flawed := [node for node in roster.census.nodes.values() if node.flaw]:
        more = f" (and {len(flawed) - 1} more)" if flawed[1:] else ""
        raise UserError(
            f"node {flawed[0].host}{more}: {flawed[0].flaw}; install the same one on every node"
        )


def _gather(roster: Roster, done: Collection[Target]) -> None:
    roster.progressed, staffed = time.monotonic(), 0.0
    while True:
        if time.monotonic() - staffed >= _LOOK_SECONDS or not roster.at(Stage.ASKED, Stage.LOADING):
            roster.survey()
            roster.staff([pool for pool in roster.pools if pool.target not in done], ())
            staffed = time.monotonic()
        quiet = time.monotonic() - roster.progressed
        if roster.at(Stage.LOADING):
            if roster.at(Stage.LOADED) and quiet > _SLOW_SECONDS:
                break
        elif not roster.at(Stage.ASKED) or quiet > _BUSY_SECONDS:
            break
        roster.calls.attend(_LOOK_SECONDS)
    roster.admit()


def _check_stacks(roster: Roster, owed: Collection[Target]) -> None:
    served = {card.shared for card in roster.ready}
    for member in roster.at(Stage.BENCHED):
        if member.fault and member.card.shared in owed and member.card.shared not in served:
            raise UserError(f"cannot resume on {member.node.host}: {member.fault}")
