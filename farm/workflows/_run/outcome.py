"""Defines the result of a run, and how its decision is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, combine, decide
from farm.model.run.fleet import Incident
from farm.model.text import counted
from farm.store.location import Store

if TYPE_CHECKING:
    import pandas as pd

    from farm.analysis.compare.comparison import Comparison
    from farm.analysis.history.outlier_devices import DeviceReport
    from farm.analysis.run.summary import Summary

__all__ = ["Run"]


@dataclass(frozen=True)
class Run:
    """The result of `submit`. Load its rows with `load_results(run.run_id)`."""

    run_id: str
    store: Store
    """The store that has the run. Its `root` is the directory or the URL."""
    summary: "Summary"
    """The counts and the failures of the run's rows, without any comparison."""
    stopped_by: str | None
    """Why the run ended early or did not run some cases, or None if it ran them all."""
    comparisons: Sequence["Comparison"] = ()
    """The comparisons that apply, in this order: the first environment with the baseline, each
    other environment with the first, and each canary with the rest of its SKU."""
    notes: Sequence[str] = ()
    """Messages about suites that did not run, and about suspects that could not be confirmed."""
    incidents: Sequence[Incident] = ()
    """The problems that occurred with devices and nodes."""
    speeds: "tuple[pd.DataFrame, pd.DataFrame] | None" = None
    """If the run has references but no comparison: its judged rows, and their `speed_shares`."""
    rows: "pd.DataFrame | None" = None
    """The `SUMMARY_COLUMNS` of all rows, with the same index as the summary's failures."""
    burn_in: Sequence["DeviceReport"] = ()
    """How each device did in the suites that put every GPU under sustained load."""

    @property
    def unhealthy(self) -> list["DeviceReport"]:
        """The devices that the burn-in found to be slow, throttled or wrong."""
        return [each for each in self.burn_in if each.remarks]

    @property
    def decision(self) -> Decision:
        """Pass, fail or incomplete, for the whole run.

        If the run has comparisons, they decide, so a failure in the baseline alone does not fail
        the run.
        """
        parts = [each.decision for each in self.comparisons]
        if self.summary_decides:
            parts.append(self.summary.decision)
        complete = self.summary.complete and not self.stopped_by
        return combine([*parts, decide(failed=bool(self.unhealthy), complete=complete)])

    @property
    def exit_code(self) -> ExitCode:
        """The exit code of `farm submit`."""
        return self.decision.exit_code

    @property
    def headlines(self) -> list[str]:
        """One line per comparison, and one for the run if the comparisons do not represent it."""
        lines = [
            f"{each.headline} ({each.candidate.selector} against {each.base.selector})"
            for each in self.comparisons
        ]
        if self.summary_decides:
            misleads = self.unhealthy and self.summary.decision is Decision.PASS
            lines.append(f"Rows: {self.summary.tally}." if misleads else self.summary.headline)
        if self.unhealthy:
            devices = f"{len(self.unhealthy):,} of {counted(len(self.burn_in), 'device')}"
            lines.append(f"Failed: the burn-in found a problem with {devices}.")
            lines += (f"  {each.line}" for each in self.unhealthy)
        elif self.burn_in:
            alone = sum(not each.shared_cases for each in self.burn_in)
            lines.append(f"No device failed the burn-in, out of {len(self.burn_in):,}.")
            if alone:
                lines.append(f"Speed was not judged for {counted(alone, 'device')} without a peer.")
        # The headline of an incomplete summary already says what is missing.
        if self.gap and (self.summary.complete or not self.summary_decides):
            lines.append(f"The run is incomplete: {self.gap}.")
        return lines

    @property
    def gap(self) -> str | None:
        """Why the run itself is incomplete, or None if it is not. Comparisons have their own."""
        done = self.summary.finished if self.decision is Decision.FAIL else self.summary.complete
        return self.stopped_by or (None if done else self.summary.tally)

    @property
    def summary_decides(self) -> bool:
        """Whether the run has no comparisons other than those of canaries.

        A canary's comparison says nothing about the rest of the fleet.
        """
        return all(each.of_canary for each in self.comparisons)
