"""The attempts to run one row's case, and what retries show about a failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

__all__ = ["LOST", "RECURRENCE_WORDS", "Attempt", "Purpose", "Recurrence", "recurrence"]

# The status of an attempt whose node, actor or process was stopped from outside.
LOST = "lost"


class Purpose(StrEnum):
    """Why an attempt was made. The values are stored in rows."""

    FIRST = "first"
    VISIT = "visit"
    """A confirmation: a suspect is measured again."""
    BASELINE = "baseline"
    """The software of a stored baseline is measured in turns with a confirmation."""
    OTHER_CARD = "other_card"
    """A failure is retried on another device."""
    NEW_PROCESS = "new_process"
    """A failure is retried on the same device, in a new process."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One attempt to run a case, as stored in the `attempts` column."""

    purpose: str
    status: str
    host: str | None
    device_uuid: str | None
    message: str | None = None
    unix_time: float | None = None
    """When the attempt ended, or when it was found to be lost."""
    wall_s: float | None = None
    """The time that the attempt took. It is not known for a lost attempt."""


class Recurrence(StrEnum):
    """Where a failure occurred again when it was retried. The values are stored in rows."""

    EVERYWHERE = "everywhere"
    REPEATS = "repeats"
    THIS_CARD = "this_card"
    FLAKY = "flaky"
    FLAKY_OR_CARD = "flaky_or_card"
    AFTER_CALLS = "after_calls"


RECURRENCE_WORDS: dict[str, str] = {
    Recurrence.EVERYWHERE: "it also fails on another device",
    Recurrence.REPEATS: "it also fails in a new process",
    Recurrence.THIS_CARD: "it fails again on this device, but passes on another",
    Recurrence.FLAKY: "flaky: it passed on this device in another process",
    Recurrence.FLAKY_OR_CARD: "it passes on another device",
    Recurrence.AFTER_CALLS: "it passes alone, and fails after certain other calls",
}


def recurrence(here: Sequence[bool], elsewhere: Sequence[bool]) -> Recurrence | None:
    """Classify a failure from its retries, or return None if there were none.

    `here` says whether each retry on the same device passed, and `elsewhere` says the same for the
    retries on other devices.
    """
    if any(here):
        return Recurrence.FLAKY
    if any(elsewhere):
        return Recurrence.THIS_CARD if here else Recurrence.FLAKY_OR_CARD
    if elsewhere:
        return Recurrence.EVERYWHERE
    return Recurrence.REPEATS if here else None
