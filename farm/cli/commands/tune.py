"""`farm tune`: finds the fastest correct instance of each case."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from farm.cli.options import (
    Address,
    CpuWorkers,
    IncludeDisabled,
    JobPath,
    Keywords,
    ParamMask,
    StorePath,
    parse_mask,
)
from farm.cli.output import print_csv, print_json, print_table
from farm.model.errors import Incomplete
from farm.reports.records import write_csv, write_json

EXAMPLE = "farm tune llm.toml -k decode --out tuned"

_TABLE_COLUMNS = (
    *("suite", "name", "environment", "device_name", "instances", "same_kernel", "wrong"),
    *("best", "default_us", "best_us", "gain", "algo_config", "note"),
)


def command(
    job_path: JobPath,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The directory for JOB.tuned.csv and JOB.tuned.json."),
    ] = Path(),
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    include_disabled: IncludeDisabled = False,
    output: Annotated[
        Literal["table", "csv", "json"], typer.Option("--format", help="Output format.")
    ] = "table",
) -> None:
    """Find the fastest correct algorithm for each case.

    Every instance (algorithm) that a backend offers is verified and timed.

    Exit codes: 0 pass, 1 an instance failed, 2 bad input, 3 incomplete.
    """
    from farm.cli.progress import progress
    from farm.workflows._output_files import check_directory, writing_to
    from farm.workflows.tune import tune

    check_directory(out)
    with progress() as observer:
        try:
            tuning = tune(
                job_path,
                store=store,
                address=address,
                cpu_workers=cpu_workers,
                param_mask=parse_mask(param_mask),
                keywords=keywords,
                include_disabled=include_disabled,
                observer=observer,
            )
        except KeyboardInterrupt:
            raise Incomplete("interrupted") from None
    cases, run = tuning.cases, tuning.run
    header, records = list(cases.columns), list[Any](cases.to_dict("records"))
    paths = [out / f"{job_path.stem}.tuned.{suffix}" for suffix in ("csv", "json")]
    try:
        with writing_to(out):
            with paths[0].open("w", encoding="utf-8") as file:
                write_csv(file, header, records)
            with paths[1].open("w", encoding="utf-8") as file:
                write_json(file, records)
    finally:
        _print_records(output, header, records)
    print(*run.notes, *run.headlines, sep="\n", file=sys.stderr)
    print(f"Wrote {paths[0]} and {paths[1]}, from run {run.run_id}.", file=sys.stderr)
    raise typer.Exit(run.exit_code)


def _print_records(output: str, header: list[str], records: list[dict[str, Any]]) -> None:
    """Print the records. A table has the environment and the device only if they vary."""
    if output == "json":
        print_json(records)
    elif output == "csv":
        print_csv(header, records)
    else:
        optional = ("environment", "device_name")
        shown = [c for c in _TABLE_COLUMNS if c not in optional or len({r[c] for r in records}) > 1]
        print_table(shown, ([record[column] for column in shown] for record in records))
