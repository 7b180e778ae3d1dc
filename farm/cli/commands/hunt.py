"""`farm hunt`: looks for faults or slowdowns among random cases."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.options import Address, CpuWorkers, ListFormat, StorePath
from farm.cli.output import print_document, print_text
from farm.model.errors import Incomplete
from farm.model.run.replay_command import replay_command

EXAMPLE = "farm hunt --minutes 5 --seed 1 --out found.toml"


def command(
    job_path: Annotated[
        Path | None,
        typer.Argument(
            metavar="JOB",
            help="A job file to take the environments, backends and known issues from.",
        ),
    ] = None,
    goal: Annotated[
        str,
        typer.Option(
            "--for",
            metavar="GOAL",
            help="faults or slowdowns. With only one environment, the slowdowns are cliffs.",
        ),
    ] = "faults",
    near: Annotated[
        Path | None, typer.Option(metavar="JOB", help="Draw only around the cases of this job.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="Search for N minutes. Default: 1, or no limit with --cases."
        ),
    ] = None,
    cases: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after N cases per device.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="S", help="The seed for drawing cases. Default: a random seed."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The job file to write the findings to. Default: hunt-RUN.toml."
        ),
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Check for faults in N processes per device. Default: up to 10 per GPU.",
        ),
    ] = None,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    output: ListFormat = "table",
) -> None:
    """Look for faults or slowdowns among random cases.

    Each finding is confirmed in a new process, and written to a job file.

    Exit codes: 0 nothing new, 1 a confirmed finding, 2 bad input, 3 incomplete or unconfirmed.
    """
    from farm.cli.hunt_report import hunt_blocks, hunt_record
    from farm.cli.progress import progress
    from farm.workflows.hunt import hunt

    with progress() as observer:
        try:
            found = hunt(
                job_path,
                minutes=minutes,
                cases=cases,
                seed=seed,
                out=out,
                store=store,
                address=address,
                cpu_workers=cpu_workers,
                observer=observer,
                goal=goal,
                near=near,
                processes=processes,
            )
        except KeyboardInterrupt:
            raise Incomplete("interrupted") from None
    if output == "json":
        print_text(json.dumps(hunt_record(found), indent=1))
    else:
        print_document(hunt_blocks(found, partial(replay_command, store, address)))
    raise typer.Exit(found.exit_code)
