"""What a release must show."""

from dataclasses import dataclass

from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria

__all__ = ["Policy"]


@dataclass(frozen=True)
class Policy:
    name: str
    baseline: str
    candidate: str
    skus: tuple[str, ...]
    suites: tuple[str, ...]
    """None named: all that either side's job has."""
    criteria: Criteria
    """These alone count, so that a job cannot widen the gate."""
    known_issues: tuple[KnownIssue, ...]
