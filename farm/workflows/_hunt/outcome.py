"""Defines the result of a hunt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, decide
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Incident
from farm.model.run.hunt import HuntCounts, HuntFinding, Slowdown
from farm.model.run.hunt_record import Goal
from farm.model.text import counted

__all__ = ["Hunt"]


@dataclass
class Hunt:
    """The result of `hunt`."""

    seed: int
    """The seed with which the cases were drawn."""
    tally: HuntCounts = field(default_factory=HuntCounts)
    """The numbers of cases that were drawn and checked, and the kernels that they launched."""
    seconds: float = 0.0
    """The duration of the search, without confirming and shrinking."""
    fingerprints: Sequence[Fingerprint] = ()
    """The devices and libraries that were tested."""
    findings: list[HuntFinding] = field(default_factory=list)
    """One finding for each group of failures, whether or not it was confirmed."""
    left_out: int = 0
    """The number of groups of failures that were not examined, because there were too many."""
    waived: Counter[str] = field(default_factory=Counter)
    """The number of failures and slowdowns that known issues waived, by the issue's reason."""
    incidents: Sequence[Incident] = ()
    """The problems that occurred with devices and nodes."""
    gaps: list[str] = field(default_factory=list)
    """The reasons why the hunt is incomplete, if it is."""
    suite: Path | None = None
    """The job file that has the findings, or None if there are none."""
    run_id: str | None = None
    """The stored run of that job, or None if it was not run."""
    goal: Goal = Goal.FAULTS
    slowdowns: list[Slowdown] = field(default_factory=list)
    """The confirmed slowdowns or cliffs, worst first."""
    gains: list[Slowdown] = field(default_factory=list)
    """The largest confirmed gains."""
    dismissed: int = 0
    """The number of suspected slowdowns that new measurements did not confirm."""
    unexamined: int = 0
    """The number of suspected slowdowns for which there was no time."""
    identified: int = 0
    """The number of cases whose kernels were compared between the environments."""
    different: int = 0
    """The number of those whose kernels differ."""
    new_kernels: int | None = None
    """The number of kernels that earlier hunts had not checked, or None if there were none."""

    @property
    def decision(self) -> Decision:
        """Fail if anything is confirmed. Unconfirmed failures or gaps make the hunt incomplete."""
        confirmed = bool(self.slowdowns) or any(finding.confirmed for finding in self.findings)
        return decide(failed=confirmed, complete=not self.findings and not self.gaps)

    @property
    def exit_code(self) -> ExitCode:
        """The exit code of `farm hunt`."""
        return self.decision.exit_code

    @property
    def headline(self) -> str:
        """The decision and the reason for it."""
        if self.decision is Decision.PASS:
            return f"Nothing {'new ' * bool(self.waived)}found."
        confirmed = sum(finding.confirmed for finding in self.findings)
        cliffs = sum(bool(each.remedy) for each in self.slowdowns)
        counts = {"finding": confirmed, "slowdown": len(self.slowdowns) - cliffs, "cliff": cliffs}
        facts = [f"{counted(count, noun)} confirmed" for noun, count in counts.items() if count]
        if unconfirmed := len(self.findings) - confirmed:
            facts.append(f"{counted(unconfirmed, 'failure')} not confirmed")
        return f"{self.decision.word}: {'; '.join([*facts, *self.gaps])}."
