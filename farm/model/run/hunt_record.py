"""What the store records about a hunt, apart from the kernels that it reached."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from farm.model.rules.decision import Decision
from farm.model.run.fingerprint import Fingerprint

__all__ = ["Goal", "HuntRecord"]


class Goal(StrEnum):
    """What a hunt looks for. These are the values of `--for`."""

    FAULTS = "faults"
    SLOWDOWNS = "slowdowns"


@dataclass(frozen=True)
class HuntRecord:
    """The options and the outcome of one hunt."""

    hunt_id: str
    started_at: datetime
    job: str
    goal: Goal
    seed: int
    fingerprints: list[Fingerprint]
    seconds: float
    checked: int
    known_failures: int
    """The number of failures that known issues waived."""
    decision: Decision
    headline: str
    run_id: str | None = None
    """The stored run of the findings or the suspects."""
