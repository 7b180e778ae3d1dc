"""`farm runs`"""

import sys

import typer

from farm.cli.options import ListFormat, StorePath
from farm.cli.output import print_json, print_table

EXAMPLE = "farm runs --store /data/farm"


def command(
    context: typer.Context,
    store: StorePath = None,
    output: ListFormat = "table",
) -> None:
    """List the store's runs, newest first, or label one."""
    if context.invoked_subcommand:
        return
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
                "planned_rows": run.planned_rows,
                "counts": counts,
                "labels": run.labels,
            }
            for run, counts in runs
        )
    elif not runs:
        print("The store has no runs; `farm submit` makes one.", file=sys.stderr)
    else:
        print_table(
            ("run", "job", "state", "rows", "results", "devices", "labels"),
            (
                (
                    *(run.run_id, run.job, run.state),
                    f"{sum(counts.values()):,}/{run.planned_rows:,}",
                    ", ".join(f"{count:,} {status}" for status, count in counts.items()),
                    ", ".join(sorted({each.device.device_name for each in run.fingerprints})),
                    ",".join(f"{key}={value}" for key, value in run.labels.items()),
                )
                for run, counts in runs
            ),
        )
