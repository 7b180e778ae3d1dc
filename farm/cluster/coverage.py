"""How far the roster reaches of all that the job asks for."""

from collections import Counter

from farm.cluster.roster import Roster, Stage
from farm.model.run.fleet import Coverage, FleetRules, Target

__all__ = ["coverage_of", "new_cards_coming", "replaced_cards", "targets_without_cards"]


def coverage_of(roster: Roster, rules: FleetRules) -> Coverage:
    admission = roster.admission
    return Coverage(
        targets=tuple(admission.targets),
        absent=admission.absent,
        # A job that names its SKUs can tell without these nodes whether it has them all.
        unknown=() if rules.skus else _unknown_hosts(roster),
        unreached=_unreached(roster) if rules.screened else 0,
        stacks=dict(admission.stacks),
        widths=dict(admission.widths),
    )


def replaced_cards(roster: Roster, earlier: Coverage | None) -> list[Target]:
    """Those of a resumed run that have left, where their target is as wide again as it was."""
    if earlier is None:
        return []
    present, ready = roster.census.cards(), Counter(card.shared.name for card in roster.ready)
    gone = (card for card in earlier.targets if card.card and card not in present)
    return [card for card in gone if ready[card.shared.name] >= earlier.widths[card.shared.name]]


def targets_without_cards(roster: Roster) -> set[Target]:
    """When screening: those of which not one card has been had."""
    targets = roster.admission.targets
    return {each.shared for each in targets} - {each.shared for each in targets if each.card}


def new_cards_coming(roster: Roster) -> int:
    """When screening. A card that is only being taken again has its rows counted already."""
    held = {member.card for member in roster.members}
    returning = (roster.census.cards() & roster.admission.targets.keys()) - held
    return max(0, len(roster.at(Stage.ASKED, Stage.LOADING, Stage.LOADED)) - len(returning))


def _unknown_hosts(roster: Roster) -> tuple[str, ...]:
    told = {member.node.id for member in roster.members if member.card.card}
    nodes = roster.census.nodes.values()
    hosts = [node.host for node in nodes if len(node.targets) != 1 and node.id not in told]
    return tuple(sorted({*hosts, *roster.census.silent.values()}))


def _unreached(roster: Roster) -> int:
    targets = roster.admission.targets
    unfit = sum(bool(m.fault) and m.card not in targets for m in roster.at(Stage.BENCHED))
    flawed = sum(node.seats for node in roster.census.nodes.values() if node.flaw)
    return max(new_cards_coming(roster) + unfit + flawed, len(targets_without_cards(roster)))
