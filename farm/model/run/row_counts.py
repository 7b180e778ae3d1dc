"""How the rows that a run has in the store compare with its plan."""

from collections.abc import Iterable
from typing import NamedTuple

from farm.model.run.manifest import Manifest
from farm.model.text import counted

__all__ = ["RowCount", "missing_manifest", "missing_rows"]


class RowCount(NamedTuple):
    """The planned and the stored rows of one run on one SKU."""

    run: Manifest
    sku: str | None
    """None stands for the SKUs that the run did not find, or did not record."""
    planned: int
    stored: int
    """The number of distinct rows that can be read."""
    duplicates: int = 0
    lost: bool = False
    """Whether the run has fewer rows than its submitter wrote."""

    @property
    def problem(self) -> str | None:
        """What is wrong, or None if every planned row is there exactly once."""
        run, where = self.run, f" on {self.sku}" if self.sku else ""
        faults = []
        if (missing := self.planned - self.stored) > 0:
            why = f" ({self._why_missing()})"
            faults.append(
                f"lacks {missing:,} of {counted(self.planned, 'planned row')}{where}{why}"
            )
        if self.duplicates:
            faults.append(f"has {counted(self.duplicates, 'duplicate row')}{where}")
        return f"run {run.run_id} {', and '.join(faults)}" if faults else None

    def _why_missing(self) -> str:
        if self.lost:
            return "a file was removed or damaged"
        if self.run.stopped_by:
            return f"it stopped: {self.run.stopped_by.splitlines()[0]}"
        return "it has not finished"


def missing_rows(counts: Iterable[RowCount]) -> int:
    return sum(max(0, each.planned - each.stored) for each in counts)


def missing_manifest(run_id: str) -> str:
    """Return the message about a run whose manifest is not in the store."""
    return (
        f"run {run_id} has no manifest, so its results cannot be used (restore "
        f"runs/{run_id}/manifest.json, or remove the run's directories under runs and results)"
    )
