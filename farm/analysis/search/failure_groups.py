"""Groups the failures of a hunt by the fault that probably caused them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from farm.analysis.known_issues import covered_rows, is_within_cap
from farm.analysis.run.waivers import waiver_reasons
from farm.model.case import Case
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Flag
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import DeviceId
from farm.model.run.hunt import HuntFailure, Slowdown

__all__ = ["FailureGroup", "FailureGroups", "slowdown_waiver"]

# A group keeps several failures, so that the next can be tried if the smallest does not fail again.
_KEPT_FAILURES = 3


@dataclass(eq=False)
class FailureGroup:
    """The failures that have the same signature."""

    device: DeviceId
    """The device on which the first of them occurred."""
    first: HuntFailure
    """If they depend on an earlier call, this one is the likeliest to follow it closely."""
    count: int = 0
    smallest: list[HuntFailure] = field(default_factory=list)
    """The failures with the smallest cases, smallest first."""


class FailureGroups:
    """Collects the failures of a hunt. Those that a known issue waives are only counted."""

    def __init__(self, issues: Sequence[KnownIssue]) -> None:
        self._issues = issues
        self._groups: dict[tuple[str, ...], FailureGroup] = {}
        self.waived: Counter[str] = Counter()
        """The number of waived failures, by the reason of the known issue."""

    @property
    def groups(self) -> list[FailureGroup]:
        """The groups, interleaved by cause, so that a frequent cause cannot crowd out the rest."""
        turns: Counter[tuple[str, ...]] = Counter()
        ranked = []
        for signature, group in self._groups.items():
            ranked.append((turns[signature[:-1]], group))
            turns[signature[:-1]] += 1
        return [group for _, group in sorted(ranked, key=lambda each: each[0])]

    def add(self, device: DeviceId, failures: Sequence[HuntFailure]) -> None:
        """Record failures that occurred on a device."""
        for failure, reason in zip(failures, self._waiver_reasons(failures), strict=True):
            if reason:
                self.waived[reason] += 1
                continue
            group = self._groups.setdefault(failure.signature, FailureGroup(device, failure))
            group.count += 1
            by_size = sorted([*group.smallest, failure], key=lambda each: each.size)
            group.smallest = by_size[:_KEPT_FAILURES]

    def _waiver_reasons(self, failures: Sequence[HuntFailure]) -> list[str]:
        """Return the reason of the first known issue that waives each failure, or "" if none."""
        if not (failures and self._issues):
            return [""] * len(failures)
        rows = pd.DataFrame(
            _row(each.case, each.fingerprint, each.kernel)
            | {"status": each.failure.status, "failed_check": each.failure.check}
            for each in failures
        )
        return list(waiver_reasons(rows, self._issues).fillna(""))


def slowdown_waiver(issues: Sequence[KnownIssue], slowdown: Slowdown) -> str | None:
    """Return the reason of the first known issue that waives a slowdown, or None."""
    for issue in (each for each in issues if Flag.SLOWER in each.waives and slowdown.ratio > 1):
        rows = pd.DataFrame([_row(slowdown.case, slowdown.fingerprint, slowdown.kernel)])
        if (covered_rows(issue, rows) & is_within_cap(issue, pd.Series([slowdown.ratio]))).all():
            return issue.reason
    return None


def _row(case: Case, fingerprint: Fingerprint, kernel: str | None) -> dict[str, Any]:
    """Return the columns that a known issue can match."""
    others = {"case_id": case.id, "suite": None, "kernel": kernel}
    return fingerprint.columns() | case._asdict() | others
