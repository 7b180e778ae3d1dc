"""What a comparison can say of a case, and the limits that it judges by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

__all__ = ["Criteria", "Flag", "Verdict"]


class Verdict(StrEnum):
    """Worst first. A case to which several apply gets the first."""

    BROKEN = "broken"
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    MISSING = "missing"
    INCONCLUSIVE = "inconclusive"
    NEW = "new"
    FIXED = "fixed"
    FASTER = "faster"
    SAME = "same"


class Flag(StrEnum):
    """One thing to report of a case, which may have several. Worst first."""

    BROKEN = "broken"
    FAILING = "failing"
    """The candidate fails, and the baseline does too or has no result."""
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    HOST_SLOWER = "host_slower"
    BITS_CHANGED = "bits_changed"
    MISSING = "missing"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"
    """On either side."""
    UNSUPPORTED = "unsupported"
    """By the candidate, where the baseline did not pass either."""
    NEW = "new"
    FIXED = "fixed"
    FASTER = "faster"


@dataclass(frozen=True)
class Criteria:
    threshold: float = 0.02
    """The smallest change in time that counts."""
    suite_thresholds: Mapping[str, float] = field(default_factory=dict)
    job_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By job and suite, where the runs of several jobs are judged together."""
    host_threshold: float = 0.25
    """Host time wanders by a tenth from one second to the next."""
    card_offset: float = 0.03
    """How far a healthy card may be from the typical one of its SKU."""
    gate_bits: bool = False
    max_inconclusive: float | None = None
    """The share of cases above which a comparison is incomplete."""
    budget_s: float | None = None
    """For measuring suspects again. None: it follows the length of the run."""

    def threshold_of(self, job: str, suite: str) -> float:
        return self.job_thresholds.get(job, self.suite_thresholds).get(suite, self.threshold)
