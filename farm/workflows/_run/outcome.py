"""A run that has ended, and what it amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, combine, decide
from farm.model.run.fleet import Incident
from farm.store.location import Store

if TYPE_CHECKING:
    from farm.analysis.compare.comparison import Comparison
    from farm.analysis.run.summary import Summary

__all__ = ["Run"]


@dataclass(frozen=True)
class Run:
    run_id: str
    store: Store
    summary: "Summary"
    stopped_by: str | None
    """Why the run ended early or left cases out, if it did."""
    comparisons: Sequence["Comparison"] = ()
    """The first environment against the baseline, each other against the first, and canaries."""
    notes: Sequence[str] = ()
    incidents: Sequence[Incident] = ()

    @property
    def decision(self) -> Decision:
        """With comparisons, a failure in the baseline alone does not fail the run."""
        parts = [each.decision for each in self.comparisons]
        if self._stands_alone:
            parts.append(self.summary.decision)
        finished = decide(failed=False, complete=self.summary.complete and not self.stopped_by)
        return combine([*parts, finished])

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code

    @property
    def headlines(self) -> list[str]:
        """Those of the comparisons, and the run's own where they do not speak for it."""
        lines = [
            f"{each.candidate.selector} against {each.base.selector}. {each.headline}"
            for each in self.comparisons
        ]
        whole = self.summary.finished if self.decision is Decision.FAIL else self.summary.complete
        if self._stands_alone:
            lines.append(self.summary.headline)
        elif not whole or self.stopped_by:
            lines.append(f"The run is incomplete: {self.stopped_by or self.summary.tally}.")
        return lines

    @property
    def _stands_alone(self) -> bool:
        """A canary's comparison says nothing for the rest of the fleet."""
        return all(each.of_canary for each in self.comparisons)
