"""A run that has ended, and what it amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.model.errors import ExitCode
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
    def exit_code(self) -> ExitCode:
        """With comparisons, a failure of the baseline's alone is none of the run's."""
        codes = {each.exit_code for each in self.comparisons}
        if self._stands_alone:
            codes.add(self.summary.exit_code)
        if ExitCode.FAILED in codes:
            return ExitCode.FAILED
        whole = self.summary.complete and not self.stopped_by
        return max(codes) if whole else ExitCode.INCOMPLETE

    @property
    def headlines(self) -> list[str]:
        """Those of the comparisons, and the run's own where they do not speak for it."""
        lines = [
            f"{each.candidate.selector} against {each.base.selector}. {each.headline}"
            for each in self.comparisons
        ]
        whole = (
            self.summary.finished if self.exit_code == ExitCode.FAILED else self.summary.complete
        )
        if self._stands_alone:
            lines.append(self.summary.headline)
        elif not whole or self.stopped_by:
            lines.append(f"The run is incomplete: {self.stopped_by or self.summary.tally}.")
        return lines

    @property
    def _stands_alone(self) -> bool:
        """A canary's comparison says nothing for the rest of the fleet."""
        return all(each.of_canary for each in self.comparisons)
