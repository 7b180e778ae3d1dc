"""The policy of a release gate."""

from dataclasses import dataclass

from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria

__all__ = ["Policy"]


@dataclass(frozen=True)
class Policy:
    """The requirements that a candidate must meet to pass `farm qualify`."""

    name: str
    baseline: str
    """A selector, like `candidate`. Both are resolved separately for each SKU."""
    candidate: str
    skus: tuple[str, ...]
    """Patterns for the required SKUs."""
    suites: tuple[str, ...]
    """The required suites. If empty, every suite in either side's job is required."""
    criteria: Criteria
    """These replace the job's criteria, so that a job cannot loosen the gate."""
    known_issues: tuple[KnownIssue, ...]
