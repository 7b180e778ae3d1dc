"""A job, expanded for one kind of device."""

from collections import Counter
from dataclasses import dataclass, field

from farm.model.case import Entry
from farm.model.run.settings import DeviceKind

__all__ = ["DISABLED", "FILTERED", "MASKED", "Plan", "SuiteCount"]

# Stores hold these reasons for dropping a case, and the release gate looks for them.
MASKED = "not in the mask"
FILTERED = "not matched by -k"
# Followed by the suite's reason.
DISABLED = "disabled: "


@dataclass
class SuiteCount:
    """written = kept + skipped + all that was dropped."""

    name: str
    written: int
    kept: int = 0
    skipped: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """By reason."""
    every_gpu: bool = False
    weighted: bool = False
    """The job gives its weights, although they may all be 1."""

    @property
    def disabled(self) -> str | None:
        """The reason, if the suite was left out."""
        reasons = (why for why in self.dropped if why.startswith(DISABLED))
        return next((why.removeprefix(DISABLED) for why in reasons), None)

    @property
    def masked(self) -> int:
        return self.dropped.get(MASKED, 0) + self.dropped.get(FILTERED, 0)


@dataclass(frozen=True)
class Plan:
    kind: DeviceKind
    entries: list[Entry]
    skipped: list[tuple[Entry, str]]
    """Cases that get a row but cannot run here, each with the reason."""
    suites: list[SuiteCount]

    @property
    def size(self) -> int:
        return len(self.entries) + len(self.skipped)
