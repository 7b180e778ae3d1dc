"""A fault that is known, and is shown without failing a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.model.rules.verdict import Flag
from farm.model.run.result import Check, Status

__all__ = ["WAIVABLE", "KnownIssue", "MatchedValues"]

WAIVABLE = tuple(
    map(
        str,
        (
            *Check,
            *(Status.CRASH, Status.TIMEOUT, Flag.UNSUPPORTED),
            *(Flag.BROKEN, Flag.LESS_ACCURATE, Flag.SLOWER, Flag.HOST_SLOWER),
            *(Flag.BITS_CHANGED, Flag.MISSING),
        ),
    )
)


@dataclass(frozen=True)
class MatchedValues:
    """Those of one axis. A shape is written MxNxK."""

    listed: tuple[str | int | float, ...] = ()
    ranges: tuple[tuple[int, int, int], ...] = ()
    """The arguments of `range`."""


@dataclass(frozen=True)
class KnownIssue:
    """It matches a case for which every field that is set holds."""

    reason: str
    waives: tuple[str, ...]
    axes: Mapping[str, MatchedValues] = field(default_factory=dict)
    suites: tuple[str, ...] = ()
    skus: tuple[str, ...] = ()
    driver: str | None = None
    library: str | None = None
    kernel: str | None = None
    job: str | None = None
    """The one whose file holds it, where the runs of several are judged together."""
