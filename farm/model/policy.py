"""What a release must show."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from farm.model.known_issue import KnownIssue
from farm.model.verdict import Criteria

__all__ = ["Policy"]

# A gate needs a limit. An unchanged H100 stays far below this one.
_MOST_INCONCLUSIVE = 0.1


@dataclass(frozen=True)
class Policy:
    name: str
    baseline: str
    candidate: str
    skus: tuple[str, ...]
    suites: tuple[str, ...]
    """None named: all that either side's job has."""
    limits: Mapping[str, Any]
    """The fields of `Criteria` that the policy sets."""
    suite_thresholds: Mapping[str, float]
    known_issues: tuple[KnownIssue, ...]

    def criteria(self, of_job: Criteria) -> Criteria:
        """The policy's word goes before the job's, so that a job cannot widen the gate."""
        inherited = {} if "threshold" in self.limits else of_job.suite_thresholds
        merged = replace(
            of_job,
            suite_thresholds={**inherited, **self.suite_thresholds},
            max_inconclusive=_MOST_INCONCLUSIVE,
        )
        return replace(merged, **self.limits)
