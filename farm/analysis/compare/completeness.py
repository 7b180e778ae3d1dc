"""Decides whether each side of a comparison has the rows that its runs planned.

Pairing cannot reveal this: a case that both sides lack has no pair, a case that the baseline lacks
looks new, and the rows of one driver or GPU hide those that another lacks.
"""

from collections.abc import Iterable

from farm.analysis.compare.side import Side
from farm.model.run.manifest import Manifest
from farm.model.run.row_counts import RowCount

__all__ = ["row_gaps"]


def row_gaps(base: Side, candidate: Side) -> list[str]:
    """Return a gap for each run that has lost rows, has duplicates, or is unfinished.

    An unfinished run is no gap if a complete run on the same side repeats its work. For the
    candidate, that must be a later run.
    """
    counts = [each for each in base.row_counts if not _is_repeated(each, base.runs)]
    for each in candidate.row_counts:
        later = (run for run in candidate.runs if run.started_at > each.run.started_at)
        counts += [] if _is_repeated(each, later) else [each]
    return [str(each.problem) for each in counts]


def _is_repeated(count: RowCount, runs: Iterable[Manifest]) -> bool:
    unfinished = count.run
    if count.lost or count.duplicates:
        return False
    return any(
        run.state == "complete"
        and run.job == unfinished.job
        and run.skus >= ({count.sku} if count.sku else unfinished.skus)
        and (not run.filtered or run.filters == unfinished.filters)
        for run in runs
    )
