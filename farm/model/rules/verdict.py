"""The possible results of comparing a case, and the thresholds that a comparison uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

__all__ = ["OUTPUT_CHANGES", "Criteria", "Flag", "Verdict"]


class Verdict(StrEnum):
    """The result of comparing one case, from worst to best. If several apply, the worst is used."""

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
    """One fact to report about a compared case, from worst to best. A case can have several."""

    BROKEN = "broken"
    FAILING = "failing"
    """The candidate fails, and the baseline also fails or has no result."""
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    RUN_SLOWER = "run_slower"
    """The case is part of a slowdown of the whole run, which is too small to flag it alone."""
    HOST_SLOWER = "host_slower"
    SPECIAL_VALUES_CHANGED = "special_values_changed"
    """Infinity, subnormals or overflowing partial sums are treated differently."""
    BITS_CHANGED = "bits_changed"
    MISSING = "missing"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"
    """The case ran on neither side."""
    UNSUPPORTED = "unsupported"
    """The candidate does not support the case, and the baseline did not pass it either."""
    NEW = "new"
    FIXED = "fixed"
    FASTER = "faster"


# These flags report a different result that is still correct. They gate only with `gate_bits`.
OUTPUT_CHANGES = (Flag.SPECIAL_VALUES_CHANGED, Flag.BITS_CHANGED)


@dataclass(frozen=True)
class Criteria:
    """The thresholds and limits of a comparison. Thresholds are fractions, so 0.02 means 2%."""

    threshold: float = 0.02
    """The smallest relative change in time that counts as slower or faster."""
    suite_thresholds: Mapping[str, float] = field(default_factory=dict)
    job_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Thresholds by job and then by suite, for when runs of several jobs are judged together."""
    host_threshold: float = 0.25
    """The threshold for host time, which varies by about 10% from one second to the next."""
    card_offset: float = 0.03
    """How much a healthy GPU's times may differ from those of a typical GPU of its SKU. Any value
    but the default also replaces the learned spread in comparisons between GPUs."""
    gate_bits: bool = False
    """Whether a change in output bits fails the comparison."""
    max_inconclusive: float | None = None
    """The comparison is incomplete if more than this fraction of its cases is inconclusive."""
    budget_s: float | None = None
    """The time allowed for confirming suspects. If None, it depends on the length of the run."""
    max_limit: float | None = None
    """The comparison is incomplete if a larger slowdown than this could be hidden in any case."""

    def threshold_of(self, job: str, suite: str) -> float:
        """Return the threshold for a suite of a job."""
        return self.job_thresholds.get(job, self.suite_thresholds).get(suite, self.threshold)
