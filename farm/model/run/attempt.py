"""The tries at one row, and what they say of a failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

__all__ = ["LOST", "RECURRENCE_WORDS", "Attempt", "Purpose", "Recurrence", "recurrence"]

# In place of a status: the node, the actor or the process was taken away from outside.
LOST = "lost"


class Purpose(StrEnum):
    FIRST = "first"
    VISIT = "visit"
    """Measuring a suspect again."""
    OTHER_CARD = "other_card"
    NEW_PROCESS = "new_process"


@dataclass(frozen=True, slots=True)
class Attempt:
    purpose: str
    status: str
    host: str | None
    device_uuid: str | None
    message: str | None = None


class Recurrence(StrEnum):
    EVERYWHERE = "everywhere"
    REPEATS = "repeats"
    THIS_CARD = "this_card"
    FLAKY = "flaky"
    FLAKY_OR_CARD = "flaky_or_card"


RECURRENCE_WORDS: dict[str, str] = {
    Recurrence.EVERYWHERE: "it fails on another card too",
    Recurrence.REPEATS: "it fails in a new process too",
    Recurrence.THIS_CARD: "it fails again on this card, and passes on another",
    Recurrence.FLAKY: "flaky: it passed on this card in another process",
    Recurrence.FLAKY_OR_CARD: "it passes on another card",
}


def recurrence(here: Sequence[bool], elsewhere: Sequence[bool]) -> Recurrence | None:
    """Whether each further attempt passed, on the card that failed and on others."""
    if any(here):
        return Recurrence.FLAKY
    if any(elsewhere):
        return Recurrence.THIS_CARD if here else Recurrence.FLAKY_OR_CARD
    if elsewhere:
        return Recurrence.EVERYWHERE
    return Recurrence.REPEATS if here else None
