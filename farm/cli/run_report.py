"""Builds the report that `farm submit` prints at the end of a run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from farm.analysis.run.summary import status_counts
from farm.model.case import Case
from farm.model.run.attempt import RECURRENCE_WORDS
from farm.model.run.replay_command import replay_command
from farm.model.text import counted, listed
from farm.reports.comparison_text import comparison_blocks
from farm.reports.document import Block, Heading, Lines, Table
from farm.reports.speed_table import run_speeds
from farm.repro.program import has_program
from farm.workflows._run.detach import BEGUN
from farm.workflows._run.outcome import Run

__all__ = ["run_blocks"]

# The report lists at most this many failures, and this many incidents.
_MAX_LISTED = 20


def run_blocks(
    run: Run, store: str | None = None, address: str | None = None, *, headlines_first: bool = False
) -> Iterator[Block]:
    """Yield the blocks of the report. `store` and `address` go into its `farm replay` command."""
    summary = run.summary
    if headlines_first:
        yield from map(Heading, run.headlines)
    yield _counts(summary.by_suite, summary.waived, ["suite", "environment"])
    if len(summary.by_sku) > 1:
        yield _counts(summary.by_sku, summary.waived, ["device_name", "driver_version"])
    not_run = summary.not_run[["suite", "cases", "status", "message"]]
    yield Table(
        ("not run", "cases", "status", "example reason"), list(not_run.itertuples(index=False))
    )
    for row in summary.failures.head(_MAX_LISTED).to_dict("records"):
        retries = RECURRENCE_WORDS.get(row["recurrence"], "it was not retried")
        passing = row["passing_variants"]
        yield Lines(
            [
                "{cause}: {suite}/{name} in {environment} (case {case_id})".format_map(row),
                f"  {row['message']}",
                "  On {device_name}, {device_uuid} of {host}; ".format_map(row) + f"{retries}.",
                *_earlier_calls(row),
                *(
                    [f"  The same operands pass with {passing}."]
                    if isinstance(passing, str)
                    else []
                ),
            ]
        )
    if (more := len(summary.failures) - _MAX_LISTED) > 0:
        yield Lines([f"{counted(more, 'more failure')}: see `farm results {run.run_id}`."])
    for row in summary.failures.head(1).to_dict("records"):
        command = replay_command(store, address, row["case_id"], run.run_id, row["environment"])
        case = Case(*(row[axis] for axis in Case._fields))
        repro = " (add --repro DIR for a standalone program)"
        advice = f"To run the first failure again{repro * has_program(case, row['cause'])}:"
        yield Lines([advice, f"  {command}"])
    excused = summary.reference_failures.head(_MAX_LISTED).to_dict("records")
    line = "Not judged, as a reference: {cause}: {suite}/{name} in {environment}: {message}"
    yield Lines([line.format_map(row) for row in excused])
    # List lost devices last, because a device that may be faulty matters more.
    incidents = sorted(run.incidents, key=lambda incident: incident.kind == "lost")
    yield Lines([incident.text for incident in incidents[:_MAX_LISTED]])
    if (more := len(incidents) - _MAX_LISTED) > 0:
        yield Lines([f"{counted(more, 'more incident')}: see `farm runs --format json`."])
    if run.comparisons:
        yield Lines([f"Rows: {summary.tally}."])
    else:
        yield Lines([report.text for report in summary.issues])
    if run.speeds:
        yield from run_speeds(*run.speeds)
    for comparison in run.comparisons:
        yield from comparison_blocks(comparison)
    # `--detach` reads the run's id from this line if a resumed run had nothing left to do.
    location = f"{BEGUN}{run.run_id} is in {run.store.root}."
    yield Lines([*run.notes, *([] if headlines_first else run.headlines), location])


def _counts(counts: pd.DataFrame, waived: pd.DataFrame, by: list[str]) -> Table:
    """Return a table of counts by status, in which the waived rows have a column of their own."""
    if len(waived):
        moved = status_counts(waived, by).reindex(counts.index, columns=counts.columns)
        moved = moved.fillna(0).astype(int)
        counts = (counts - moved).assign(waived=moved.sum(axis=1))
    table = counts.loc[:, counts.any()].reset_index()
    return Table(list(table.columns), list(table.itertuples(index=False)))


def _earlier_calls(row: dict[Any, Any]) -> list[str]:
    """Return a line with the calls after which the row's case fails, if it needs any."""
    if not isinstance(row["earlier_calls"], str):
        return []
    case = Case(*(row[axis] for axis in Case._fields))._replace(after=row["earlier_calls"])
    return [f"  It fails after {listed(each.name for each in case.earlier_calls)}."]
