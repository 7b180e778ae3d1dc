"""A hunt's failures, gathered by fault."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from farm.analysis.known_issues import waived_rows
from farm.model.rules.known_issue import KnownIssue
from farm.model.run.fleet import DeviceId
from farm.model.run.hunt import HuntFailure

__all__ = ["FailureGroup", "FailureGroups"]

# Should the smallest not fail again, the next are tried.
_KEPT = 3


@dataclass(eq=False)
class FailureGroup:
    card: DeviceId
    """The first on which it was seen."""
    count: int = 0
    smallest: list[HuntFailure] = field(default_factory=list)


class FailureGroups:
    def __init__(self, issues: Sequence[KnownIssue]) -> None:
        self._issues = issues
        self._groups: dict[tuple[str, ...], FailureGroup] = {}
        self.waived: Counter[str] = Counter()
        """By the known issue's reason."""

    @property
    def groups(self) -> list[FailureGroup]:
        """The causes take turns, so that one which is everywhere cannot crowd out another."""
        turns: Counter[tuple[str, ...]] = Counter()
        ranked = []
        for signature, group in self._groups.items():
            ranked.append((turns[signature[:-1]], group))
            turns[signature[:-1]] += 1
        return [group for _, group in sorted(ranked, key=lambda each: each[0])]

    def add(self, card: DeviceId, sightings: Sequence[HuntFailure]) -> None:
        for sighting, reason in zip(sightings, self._reasons(sightings), strict=True):
            if reason:
                self.waived[reason] += 1
                continue
            group = self._groups.setdefault(sighting.signature, FailureGroup(card))
            group.count += 1
            group.smallest = sorted([*group.smallest, sighting], key=lambda s: s.size)[:_KEPT]

    def _reasons(self, sightings: Sequence[HuntFailure]) -> list[str]:
        """That of the first known issue that waives each, or none."""
        if not (sightings and self._issues):
            return [""] * len(sightings)
        rows = pd.DataFrame(
            each.fingerprint.columns()
            | each.case._asdict()
            | {"suite": None, "kernel": each.kernel}
            | {"status": each.failure.status, "failed_check": each.failure.check}
            for each in sightings
        )
        reasons = pd.Series("", rows.index)
        for issue in reversed(self._issues):
            reasons[waived_rows(issue, rows)] = issue.reason
        return list(reasons)
