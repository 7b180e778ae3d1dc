"""How far the roster reaches of all that the job asks for."""

from collections import Counter

from farm.cluster.roster import Roster, Stage
from farm.model.fleet import Coverage, FleetRules, Target

__all__ = ["coverage_of", "replaced_cards"]


def coverage_of(roster: Roster, rules: FleetRules) -> Coverage:
    admission = roster.admission
    return Coverage(
        targets=tuple(admission.targets),
        absent=admission.absent,
        # A job that names its SKUs can tell without these nodes whether it has them all.
        unknown=() if rules.skus else _unknown_hosts(roster),
        unreached=_unreached(roster) if rules.screened else 0,
        stacks=dict(admission.stacks),
    )


def replaced_cards(roster: Roster, earlier: Coverage | None) -> list[Target]:
    """Those of a resumed run that have left the cluster, and for each of which a new one came."""
    if earlier is None:
        return []
    present = roster.census.cards()
    new = Counter(t.shared for t in roster.admission.targets if t.card and t not in earlier.targets)
    gone = [card for card in earlier.targets if card.card and card not in present]
    lacking = Counter(card.shared for card in gone)
    return [card for card in gone if new[card.shared] >= lacking[card.shared]]


def _unknown_hosts(roster: Roster) -> tuple[str, ...]:
    told = {member.node.id for member in roster.members if member.card.card}
    nodes = roster.census.nodes.values()
    hosts = [node.host for node in nodes if len(node.targets) != 1 and node.id not in told]
    return tuple(sorted({*hosts, *roster.census.silent.values()}))


def _unreached(roster: Roster) -> int:
    """A card that is being taken again has its rows counted already."""
    targets = roster.admission.targets
    coming = len(roster.at(Stage.ASKED, Stage.LOADING, Stage.LOADED))
    held = {member.card for member in roster.members}
    returning = len((roster.census.cards() & targets.keys()) - held)
    unfit = sum(bool(m.fault) and m.card not in targets for m in roster.at(Stage.BENCHED))
    flawed = sum(node.seats for node in roster.census.nodes.values() if node.flaw)
    return max(0, coming - returning) + unfit + flawed
