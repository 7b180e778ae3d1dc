"""How a run ended, for people."""

from collections.abc import Iterator

from farm.cli.options import replay_command
from farm.model.run.attempt import RECURRENCE_WORDS
from farm.reports.comparison_text import comparison_blocks
from farm.reports.document import Block, Lines, Table
from farm.workflows._run.outcome import Run

__all__ = ["run_blocks"]

_LISTED = 20


def run_blocks(run: Run, store: str | None = None, address: str | None = None) -> Iterator[Block]:
    summary = run.summary
    for counts in (summary.by_suite, *([summary.by_sku] if len(summary.by_sku) > 1 else [])):
        table = counts.reset_index()
        yield Table(list(table.columns), list(table.itertuples(index=False)))
    not_run = summary.not_run[["suite", "cases", "status", "message"]]
    yield Table(
        ("not run", "cases", "status", "for example"), list(not_run.itertuples(index=False))
    )
    for row in summary.failures.head(_LISTED).to_dict("records"):
        again = RECURRENCE_WORDS.get(row["recurrence"], "it was not tried again")
        passing = row["passing_variants"]
        yield Lines(
            [
                "{cause}: {suite}/{name} in {environment}".format_map(row),
                f"  {row['message']}",
                "  On {device_name}, {device_uuid} of {host}; ".format_map(row) + f"{again}.",
                *(
                    [f"  The same operands pass with {passing}."]
                    if isinstance(passing, str)
                    else []
                ),
            ]
        )
    if (more := len(summary.failures) - _LISTED) > 0:
        yield Lines([f"{more:,} more failures: `farm results {run.run_id}` lists them."])
    for row in summary.failures.head(1).to_dict("records"):
        command = replay_command(store, address, row["case_id"], run.run_id, row["environment"])
        advice = "This runs the first again; with --repro DIR, it writes a program that shows it:"
        yield Lines([advice, f"  {command}"])
    # A card that is in doubt matters more than one that was lost.
    incidents = sorted(run.incidents, key=lambda incident: incident.kind == "lost")
    yield Lines([incident.text for incident in incidents[:_LISTED]])
    if (more := len(incidents) - _LISTED) > 0:
        yield Lines([f"{more:,} more incidents: `farm runs --format json` lists them."])
    if run.comparisons:
        yield Lines([f"Rows: {summary.tally}."])
    else:
        yield Lines([report.text for report in summary.issues])
    for comparison in run.comparisons:
        yield from comparison_blocks(comparison)
    yield Lines([*run.notes, *run.headlines, f"Run {run.run_id} is in {run.store.root}."])
