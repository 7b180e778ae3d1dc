"""`farm runs`: lists the runs of a store."""

import sys
from dataclasses import asdict

import typer

from farm.cli.options import ListFormat, StorePath
from farm.cli.output import print_json, print_table
from farm.model.run.manifest import Manifest

EXAMPLE = "farm runs --store /data/farm"

# The table shows at most this many incidents per run.
_MAX_INCIDENTS = 3


def command(
    context: typer.Context,
    store: StorePath = None,
    output: ListFormat = "table",
) -> None:
    """List the stored runs, newest first, or label a run."""
    if context.invoked_subcommand:
        return
    from farm.store.location import locate_store
    from farm.workflows.results import load_runs

    runs = load_runs(store)
    if output == "json":
        print_json(
            {
                "run_id": run.run_id,
                "job": run.job,
                "state": run.state,
                "started_at": run.started_at,
                "finished_at": run.finished_at,
                "environments": run.environments,
                "setups": run.settings.setups,
                "planned_rows": run.planned_rows,
                "counts": counts,
                "labels": run.labels,
                "targets": [target.name for target in run.coverage.targets],
                "waiting_for": run.waiting_for,
                "stopped_by": run.stopped_by,
                "incidents": [asdict(incident) for incident in run.incidents],
            }
            for run, counts in runs
        )
    elif not runs:
        print(
            f"The store {locate_store(store).root} has no runs; `farm submit` creates one.",
            file=sys.stderr,
        )
    else:
        print_table(
            ("run", "job", "state", "rows", "results", "devices", "labels", "notes"),
            (
                (
                    *(run.run_id, run.job, run.state),
                    f"{sum(counts.values()):,}/{run.planned_rows:,}",
                    ", ".join(f"{count:,} {status}" for status, count in counts.items()),
                    ", ".join(sorted({each.device.device_name for each in run.fingerprints})),
                    ",".join(f"{key}={value}" for key, value in run.labels.items()),
                    _notes(run),
                )
                for run, counts in runs
            ),
        )


def _notes(run: Manifest) -> str:
    """Return one line with what the run waits for, why it stopped, and its first incidents."""
    notes = [f"waiting for {what}" for what in run.waiting_for]
    notes += run.stopped_by.splitlines()[:1] if run.stopped_by else []
    notes += (f"{each.word}: {each.card or each.host}" for each in run.incidents[:_MAX_INCIDENTS])
    return "; ".join(notes) + ("; ..." if run.incidents[_MAX_INCIDENTS:] else "")
