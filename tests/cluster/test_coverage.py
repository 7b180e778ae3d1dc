"""What a screening run counts as missing, from an actor pool that is only data."""

from farm.cluster.pool.actor_pool import ActorPool, ActorState
from farm.cluster.pool.coverage import coverage_of, new_devices_starting, replaced_devices
from farm.cluster.pool.node_groups import NodeGroup
from farm.cluster.pool.nodes import Node
from farm.cluster.pool.targets import TargetRegistry
from farm.model.run.fleet import Coverage, DeviceId, FleetRules, Target
from tests.support.simulated_cluster import SimulatedCluster

RULES = FleetRules(screened=frozenset({"s"}))
A, B, C = (DeviceId("H100", "580", f"GPU-{name}") for name in "abc")


def targets_of(*devices):
    return A.target, *(device.own_target for device in devices)


def pool_of(resumed, present, ready):
    pool = ActorPool(SimulatedCluster(), TargetRegistry(RULES, resumed), None, None)
    pool.inventory.nodes = {"n": Node("n", "host", len(present), tuple(present))}
    pool.ready = dict.fromkeys(ready)
    return pool


def test_a_sku_that_left_before_any_of_its_devices_was_screened_is_missing():
    resumed = Coverage((*targets_of(A), Target("T4", "580")))
    coverage = coverage_of(pool_of(resumed, [A], [A]), RULES)
    assert coverage.unreached == 1 and coverage.count(screened=True) == 2


def test_a_device_is_replaced_when_its_target_has_as_many_again_whenever_the_new_one_came():
    for width, replaced in ((1, [A, B]), (2, [])):
        resumed = Coverage(targets_of(A, B, C), widths={A.target.name: width})
        assert replaced_devices(pool_of(resumed, [C], [C]), resumed) == replaced


def test_a_busy_device_is_waited_for_only_if_it_was_never_screened():
    for screened, starting in (((A, B), 0), ((A,), 1)):
        pool = pool_of(Coverage(targets_of(*screened)), [A, B], [])
        requests = (ActorState(None, NodeGroup(A.target), frozenset(), 0.0) for _ in "ab")
        pool.actors = dict.fromkeys(requests)
        assert new_devices_starting(pool) == starting
