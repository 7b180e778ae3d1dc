"""Known issues: faults that are reported, but do not fail a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from farm.model.rules.patterns import is_every_version, is_only_wildcards
from farm.model.rules.verdict import OUTPUT_CHANGES, Flag
from farm.model.run.result import Check, Status

__all__ = ["WAIVABLE", "KnownIssue", "MatchedValues"]

# The values that `waives` accepts.
WAIVABLE = tuple(
    map(
        str,
        (
            *Check,
            *(Status.CRASH, Status.TIMEOUT, Flag.UNSUPPORTED),
            *(Flag.BROKEN, Flag.LESS_ACCURATE, Flag.SLOWER, Flag.HOST_SLOWER),
            *(*OUTPUT_CHANGES, Flag.MISSING),
        ),
    )
)


@dataclass(frozen=True)
class MatchedValues:
    """The values of one axis that a known issue matches. A shape is written as MxNxK."""

    listed: tuple[str | int | float, ...] = ()
    ranges: tuple[tuple[int, int, int], ...] = ()
    """Each range is (start, stop, step), as for Python's `range`."""


@dataclass(frozen=True)
class KnownIssue:
    """A `[[known_issue]]` table. It applies to a case that matches every field that is set."""

    reason: str
    waives: tuple[str, ...]
    """The checks, statuses and flags that do not fail a matching case."""
    axes: Mapping[str, MatchedValues] = field(default_factory=dict)
    suites: tuple[str, ...] = ()
    skus: tuple[str, ...] = ()
    """Patterns for the device's name."""
    driver: str | None = None
    """A range of driver versions."""
    library: str | None = None
    """A range of library versions."""
    kernel: str | None = None
    """A pattern for any part of the kernel's name."""
    job: str | None = None
    """The job that defines the issue. It is set when runs of several jobs are judged together."""
    distributions: Mapping[str, str] = field(default_factory=dict)
    """A range of versions, by the name of a Python distribution."""
    case_ids: tuple[str, ...] = ()
    """The ids of cases, or their first digits."""
    max_slowdown: float | None = None
    """The largest relative slowdown that the issue waives."""
    url: str | None = None
    """The address of the ticket."""
    expires: date | None = None
    """The last day, in UTC, on which the issue waives anything."""
    expired: bool = False
    """Whether that day had passed when the file was read. So a stored verdict never changes."""

    @property
    def matches_everything(self) -> bool:
        """Whether none of its conditions excludes any case. Such an issue waives nothing."""
        ranges = filter(None, (self.driver, self.library))
        return (
            not (self.axes or self.suites or self.distributions or self.case_ids)
            and (not self.skus or any(map(is_only_wildcards, self.skus)))
            and is_only_wildcards(self.kernel or "")
            and all(map(is_every_version, ranges))
        )
