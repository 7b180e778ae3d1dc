"""Starts the actors of a command, and releases their devices when it ends."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from farm.cluster.actor import SpecSource, WorkerSpec
from farm.cluster.pool.actor_pool import ActorPool, ActorStage
from farm.cluster.pool.coverage import coverage_of
from farm.cluster.pool.targets import TargetRegistry
from farm.cluster.runtime import Runtime
from farm.cluster.scheduler import Scheduler
from farm.cluster.task_runner import TaskRunner
from farm.cluster.work.backlog import Backlog
from farm.model.errors import UserError
from farm.model.run.fleet import Coverage, FleetRules, Target
from farm.model.timeouts import TIMEOUTS

__all__ = ["start_scheduler", "start_task_runner"]

_POLL_SECONDS = 0.2


@contextmanager
def start_scheduler(
    runtime: Runtime,
    spec: WorkerSpec,
    rules: FleetRules = FleetRules(),  # noqa: B008 (frozen)
    *,
    spec_for: SpecSource | None = None,
    keep_devices: bool = False,
    resumed: Coverage | None = None,
    unfinished: Collection[Target] = (),
    on_discovery: Callable[[Coverage], None] | None = None,
) -> Iterator[Scheduler]:
    """Start actors on the free devices, and yield a scheduler for them.

    For a resumed run, pass its stored coverage and the `unfinished` targets, which lack rows.
    `on_discovery` is called with the targets once the nodes are known, before anything is loaded.
    Raises UserError if no device can load the environments, or if a node has another gemm-farm.
    """
    with _actor_pool(runtime, spec, spec_for, rules, resumed) as pool:
        if on_discovery:
            on_discovery(coverage_of(pool, rules))
        if rules.screened and pool.limit and pool.limit < len(pool.groups):
            raise UserError(
                f"screening {len(pool.groups)} combinations of SKU and driver needs at least as "
                "many workers"
            )
        not_needed: set[Target] = set()
        if resumed:
            present = {each for node in pool.inventory.nodes.values() for each in node.targets}
            pool.registry.check_resumable(unfinished, present)
            if not rules.screened and not keep_devices:
                not_needed = set(resumed.targets).difference(unfinished)
        _start_actors(pool, not_needed)
        _check_resumed_targets(pool, unfinished)
        pool.raise_if_none_loaded()
        environments = [each.name for each in spec.environments]
        backlog = Backlog(runtime.capacity.kind, environments, rules.screened)
        yield Scheduler(pool, backlog, rules, keep_devices, resumed)


@contextmanager
def start_task_runner(
    runtime: Runtime, spec: WorkerSpec, rules: FleetRules, spec_for: SpecSource | None = None
) -> Iterator[TaskRunner]:
    """Start actors as `start_scheduler` does, and yield a task runner for them."""
    with _actor_pool(runtime, spec, spec_for, rules, None) as pool:
        _start_actors(pool, ())
        pool.raise_if_none_loaded()
        yield TaskRunner(pool, rules)


@contextmanager
def _actor_pool(
    runtime: Runtime,
    spec: WorkerSpec,
    spec_for: SpecSource | None,
    rules: FleetRules,
    resumed: Coverage | None,
) -> Iterator[ActorPool]:
    """Yield a pool that knows the cluster's nodes, but has no actors yet."""
    for environment in spec.environments:
        if problem := environment.device_mismatch(spec.backends):
            raise UserError(problem)
    limit = min(filter(None, (runtime.capacity.workers, rules.max_gpus)), default=None)
    pool = ActorPool(runtime, TargetRegistry(rules, resumed), spec, limit, spec_for)
    try:
        _discover_nodes(pool)
        yield pool
    finally:
        for actor in list(pool.actors):
            pool.release(actor)


def _discover_nodes(pool: ActorPool) -> None:
    runtime = pool.runtime
    deadline = runtime.now() + TIMEOUTS.slow_nodes
    pool.refresh_nodes()
    while pool.inventory.unanswered and runtime.now() < deadline:
        runtime.wait(_POLL_SECONDS)
        pool.refresh_nodes()
    if unusable := [node for node in pool.inventory.nodes.values() if node.problem]:
        first, more = unusable[0], f" (and {len(unusable) - 1} more)" if unusable[1:] else ""
        raise UserError(
            f"node {first.host}{more}: {first.problem}; install the same version on every node"
        )


def _start_actors(pool: ActorPool, not_needed: Collection[Target]) -> None:
    """Wait until all actors have loaded, except busy and slow ones, which can join later."""
    runtime = pool.runtime
    pool.last_progress, resized_at = runtime.now(), 0.0
    while True:
        if runtime.now() - resized_at >= _POLL_SECONDS or not pool.starting:
            pool.refresh_nodes()
            pool.resize([group for group in pool.groups if group.target not in not_needed], ())
            resized_at = runtime.now()
        quiet = runtime.now() - pool.last_progress
        if pool.at(ActorStage.LOADING):
            if pool.at(ActorStage.LOADED) and quiet > TIMEOUTS.slow_nodes:
                break
        elif not pool.at(ActorStage.REQUESTED) or quiet > TIMEOUTS.busy_devices:
            break
        runtime.wait(_POLL_SECONDS)
    pool.admit_loaded()


def _check_resumed_targets(pool: ActorPool, unfinished: Collection[Target]) -> None:
    """Raise UserError if an unfinished target has only devices with other software."""
    served = {device.target for device in pool.ready}
    for actor in pool.at(ActorStage.DISABLED):
        target = actor.device.target
        if actor.error and target in unfinished and target not in served:
            raise UserError(f"cannot resume on {actor.node.host}: {actor.error}")
