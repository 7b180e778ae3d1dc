"""The plan: a job expanded into cases for one kind of device."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from farm.model.case import Case, Entry
from farm.model.run.settings import DeviceKind

__all__ = ["DISABLED", "FILTERED", "MASKED", "Plan", "SuiteCount", "case_columns", "case_values"]

# Reasons for dropping a case. Never change them: they are stored in manifests, the release gate
# looks for them, and `--resume` compares them with those of the new plan.
MASKED = "not in the mask"
FILTERED = "not matched by -k"
# This prefix is followed by the reason that the suite gives.
DISABLED = "disabled: "

_CASE_COLUMNS = ("case_id", "name", "suite", *Case._fields, "weight")


@dataclass
class SuiteCount:
    """What happened to a suite's cases in planning. written = kept + skipped + all dropped."""

    name: str
    written: int
    """The number of cases that the suite's axes describe."""
    kept: int = 0
    skipped: int = 0
    """The number of cases that get a row, but cannot run on this kind of device."""
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of cases that get no row, by reason."""
    every_gpu: bool = False
    weighted: bool = False
    """Whether the job sets weights for the suite, even if they are all 1."""

    @property
    def disabled(self) -> str | None:
        """The reason that the suite is disabled, or None if it was planned."""
        reasons = (why for why in self.dropped if why.startswith(DISABLED))
        return next((why.removeprefix(DISABLED) for why in reasons), None)

    @property
    def masked(self) -> int:
        """The number of cases that a mask or `-k` removed."""
        return self.dropped.get(MASKED, 0) + self.dropped.get(FILTERED, 0)


@dataclass(frozen=True)
class Plan:
    """The cases of a job for one kind of device."""

    kind: DeviceKind
    entries: list[Entry]
    """The cases to run."""
    skipped: list[tuple[Entry, str]]
    """The cases that get a row but cannot run on this kind of device, each with the reason."""
    suites: list[SuiteCount]

    @property
    def size(self) -> int:
        return len(self.entries) + len(self.skipped)

    @property
    def all_entries(self) -> Iterator[Entry]:
        """Every case that gets a row."""
        return chain(self.entries, (entry for entry, _ in self.skipped))


def case_columns(entry: Entry) -> dict[str, Any]:
    """Return the entry's values by column name. Stored plans and results share these columns."""
    return dict(zip(_CASE_COLUMNS, case_values(entry), strict=True))


def case_values(entry: Entry) -> tuple[Any, ...]:
    """Return the entry's values in column order."""
    return *entry.case.id_and_name(), entry.suite, *entry.case, entry.weight
