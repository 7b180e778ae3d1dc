"""`farm runs`"""

import sys
from dataclasses import asdict

import typer

from farm.cli.options import ListFormat, StorePath
from farm.cli.output import print_json, print_table
from farm.model.run.manifest import Manifest

EXAMPLE = "farm runs --store /data/farm"

_INCIDENTS = 3


def command(
    context: typer.Context,
    store: StorePath = None,
    output: ListFormat = "table",
) -> None:
    """List the store's runs, newest first, or label one."""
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
            f"The store {locate_store(store).root} has no runs; `farm submit` makes one.",
            file=sys.stderr,
        )
    else:
        print_table(
            ("run", "job", "state", "rows", "results", "devices", "labels", "remarks"),
            (
                (
                    *(run.run_id, run.job, run.state),
                    f"{sum(counts.values()):,}/{run.planned_rows:,}",
                    ", ".join(f"{count:,} {status}" for status, count in counts.items()),
                    ", ".join(sorted({each.device.device_name for each in run.fingerprints})),
                    ",".join(f"{key}={value}" for key, value in run.labels.items()),
                    _remarks(run),
                )
                for run, counts in runs
            ),
        )


def _remarks(run: Manifest) -> str:
    remarks = [f"waiting for {what}" for what in run.waiting_for]
    remarks += run.stopped_by.splitlines()[:1] if run.stopped_by else []
    remarks += (f"{each.kind}: {each.card or each.host}" for each in run.incidents[:_INCIDENTS])
    return "; ".join(remarks) + ("; ..." if run.incidents[_INCIDENTS:] else "")
