"""How far the roster reaches of all that the job asks for."""

from collections import Counter

from farm.cluster.actor_pool import ActorPool, ActorStage
from farm.model.run.fleet import Coverage, FleetRules, Target

__all__ = ["coverage_of", "new_cards_coming", "replaced_cards", "targets_without_cards"]


def coverage_of(pool: ActorPool, rules: FleetRules) -> Coverage:
    registry = pool.registry
    return Coverage(
        targets=tuple(registry.targets),
        absent=registry.absent,
        # A job that names its SKUs can tell without these nodes whether it has them all.
        unknown=() if rules.skus else _unknown_hosts(pool),
        unreached=_unreached(pool) if rules.screened else 0,
        stacks=dict(registry.stacks),
        widths=dict(registry.widths),
    )


def replaced_cards(pool: ActorPool, earlier: Coverage | None) -> list[Target]:
    """Those of a resumed run that have left, where their target is as wide again as it was."""
    if earlier is None:
        return []
    present, ready = pool.inventory.cards(), Counter(card.shared.name for card in pool.ready)
    gone = (card for card in earlier.targets if card.card and card not in present)
    return [card for card in gone if ready[card.shared.name] >= earlier.widths[card.shared.name]]


def targets_without_cards(pool: ActorPool) -> set[Target]:
    """When screening: those of which not one card has been had."""
    targets = pool.registry.targets
    return {each.shared for each in targets} - {each.shared for each in targets if each.card}


def new_cards_coming(pool: ActorPool) -> int:
    """When screening. A card that is only being taken again has its rows counted already."""
    held = {actor.card for actor in pool.actors}
    returning = (pool.inventory.cards() & pool.registry.targets.keys()) - held
    return max(
        0,
        len(pool.at(ActorStage.REQUESTED, ActorStage.LOADING, ActorStage.LOADED)) - len(returning),
    )


def _unknown_hosts(pool: ActorPool) -> tuple[str, ...]:
    told = {actor.node.id for actor in pool.actors if actor.card.card}
    nodes = pool.inventory.nodes.values()
    hosts = [node.host for node in nodes if len(node.targets) != 1 and node.id not in told]
    return tuple(sorted({*hosts, *pool.inventory.silent.values()}))


def _unreached(pool: ActorPool) -> int:
    targets = pool.registry.targets
    unfit = sum(bool(m.fault) and m.card not in targets for m in pool.at(ActorStage.DISABLED))
    flawed = sum(node.seats for node in pool.inventory.nodes.values() if node.flaw)
    return max(new_cards_coming(pool) + unfit + flawed, len(targets_without_cards(pool)))
