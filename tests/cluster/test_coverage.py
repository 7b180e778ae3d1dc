"""What a screening run counts as lacking, from a roster that is only data."""

from farm.cluster.actor_pool import ActorPool, ActorState
from farm.cluster.coverage import coverage_of, new_cards_coming, replaced_cards
from farm.cluster.node_groups import NodeGroup
from farm.cluster.nodes import Node
from farm.cluster.ray.session import Capacity
from farm.cluster.targets import TargetRegistry
from farm.model.run.fleet import Coverage, FleetRules, Target

RULES = FleetRules(screened=frozenset({"s"}))
A, B, C = (Target("H100", "580", f"GPU-{name}") for name in "abc")


def roster_of(earlier, present, ready):
    pool = ActorPool(None, Capacity("gpu"), TargetRegistry(RULES, earlier), None, None)
    pool.inventory.nodes = {"n": Node("n", "host", len(present), tuple(present))}
    pool.ready = dict.fromkeys(ready)
    return pool


def test_a_sku_that_left_before_any_card_of_it_was_had_is_lacking():
    coverage = coverage_of(roster_of(Coverage((A.shared, A, Target("T4", "580"))), [A], [A]), RULES)
    assert coverage.unreached == 1 and coverage.count(screened=True) == 2


def test_a_card_is_replaced_when_its_target_is_as_wide_again_whenever_the_new_one_came():
    for width, replaced in ((1, [A, B]), (2, [])):
        earlier = Coverage((A.shared, A, B, C), widths={A.shared.name: width})
        assert replaced_cards(roster_of(earlier, [C], [C]), earlier) == replaced


def test_a_busy_card_is_waited_for_only_if_it_was_never_had():
    for had, coming in (((A, B), 0), ((A,), 1)):
        pool = roster_of(Coverage((A.shared, *had)), [A, B], [])
        pool.actors = dict.fromkeys(
            ActorState(None, NodeGroup(A.shared), frozenset()) for _ in "ab"
        )
        assert new_cards_coming(pool) == coming
