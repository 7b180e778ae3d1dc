"""Gathering a crew before a run begins, and freeing its cards afterwards."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from farm.cluster.actor_pool import ActorPool, ActorStage
from farm.cluster.backlog import Backlog
from farm.cluster.ray.calls import Calls
from farm.cluster.ray.session import Capacity, is_reachable
from farm.cluster.scheduler import Scheduler
from farm.cluster.targets import TargetRegistry
from farm.cluster.task_runner import TaskRunner
from farm.cluster.waits import Waits
from farm.model.errors import UserError
from farm.model.run.fleet import Coverage, FleetRules, Target
from farm.model.run.settings import Environment, Settings
from farm.worker.worker import Worker

__all__ = ["start_scheduler", "start_task_runner"]

# The run begins without those that are still missing this long after the last one came: cards
# that are busy, and nodes that are slow to answer or to load. They join later.
_BUSY_SECONDS = 10.0
_SLOW_SECONDS = 60.0

_LOOK_SECONDS = 0.2


@contextmanager
def start_scheduler(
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
) -> Iterator[Scheduler]:
    """Raises UserError if no card can load the environments, or a node has another gemm-farm.

    A run that is resumed gives its `earlier` coverage, and the shared targets that are `owed` rows.
    """
    with _pool(capacity, environments, settings, backends, rules, earlier, bundle) as pool:
        if rules.screened and pool.cap and pool.cap < len(pool.groups):
            raise UserError(f"to screen {len(pool.groups)} SKUs and drivers takes as many workers")
        if earlier:
            present = {target for node in pool.inventory.nodes.values() for target in node.targets}
            pool.registry.check_resumable(owed, present)
        done = {t for t in earlier.targets if t not in owed} if earlier else set()
        _gather(pool, set() if rules.screened or revisits else done)
        if earlier:
            _check_stacks(pool, owed)
        _check_loaded(pool)
        backlog = Backlog(capacity.kind, [each.name for each in environments], rules.screened)
        waits = Waits(pool, rules.wait_s, nodes_may_join=not capacity.is_private)
        yield Scheduler(pool.calls, pool, backlog, waits, rules, revisits, earlier)


@contextmanager
def start_task_runner(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
    rules: FleetRules,
    bundle: bytes | None,
) -> Iterator[TaskRunner]:
    """As `start_scheduler`, for errands."""
    with _pool(capacity, environments, settings, backends, rules, None, bundle) as pool:
        _gather(pool, ())
        _check_loaded(pool)
        yield TaskRunner(pool, Waits(pool, rules.wait_s, nodes_may_join=not capacity.is_private))


@contextmanager
def _pool(
    capacity: Capacity,
    environments: Sequence[Environment],
    settings: Settings,
    backends: Iterable[str],
    rules: FleetRules,
    earlier: Coverage | None,
    bundle: bytes | None,
) -> Iterator[ActorPool]:
    """It knows the cluster's nodes, and has no members yet."""
    names = tuple(sorted(backends))
    for environment in environments:
        if misfit := environment.misfit(names):
            raise UserError(misfit)
    make_worker = partial(Worker, environments, settings, names, kind=capacity.kind, bundle=bundle)
    cap = min(filter(None, (capacity.workers, rules.max_gpus)), default=None)
    pool = ActorPool(Calls(), capacity, TargetRegistry(rules, earlier), make_worker, cap)
    try:
        _survey(pool)
        yield pool
    finally:
        for actor in list(pool.actors) if is_reachable() else ():
            pool.release(actor)


def _check_loaded(pool: ActorPool) -> None:
    if not pool.ready and not pool.at(ActorStage.REQUESTED, ActorStage.LOADING):
        pool.refuse()


def _survey(pool: ActorPool) -> None:
    deadline = time.monotonic() + _SLOW_SECONDS
    pool.survey()
    while pool.inventory.silent and time.monotonic() < deadline:
        pool.calls.attend(_LOOK_SECONDS)
        pool.survey()
    if flawed := [node for node in pool.inventory.nodes.values() if node.flaw]:
        more = f" (and {len(flawed) - 1} more)" if flawed[1:] else ""
        raise UserError(
            f"node {flawed[0].host}{more}: {flawed[0].flaw}; install the same one on every node"
        )


def _gather(pool: ActorPool, done: Collection[Target]) -> None:
    pool.progressed, staffed = time.monotonic(), 0.0
    while True:
        if time.monotonic() - staffed >= _LOOK_SECONDS or not pool.at(
            ActorStage.REQUESTED, ActorStage.LOADING
        ):
            pool.survey()
            pool.resize([group for group in pool.groups if group.target not in done], ())
            staffed = time.monotonic()
        quiet = time.monotonic() - pool.progressed
        if pool.at(ActorStage.LOADING):
            if pool.at(ActorStage.LOADED) and quiet > _SLOW_SECONDS:
                break
        elif not pool.at(ActorStage.REQUESTED) or quiet > _BUSY_SECONDS:
            break
        pool.calls.attend(_LOOK_SECONDS)
    pool.admit()


def _check_stacks(pool: ActorPool, owed: Collection[Target]) -> None:
    served = {card.shared for card in pool.ready}
    for actor in pool.at(ActorStage.DISABLED):
        if actor.fault and actor.card.shared in owed and actor.card.shared not in served:
            raise UserError(f"cannot resume on {actor.node.host}: {actor.fault}")
