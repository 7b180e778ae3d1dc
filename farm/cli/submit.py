"""`farm submit`"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.document import Block, Lines, Table, print_document
from farm.cli.options import (
    Address,
    CpuWorkers,
    JobPath,
    Keywords,
    ParamMask,
    StorePath,
    parse_labels,
    parse_mask,
)
from farm.model.errors import Incomplete

if TYPE_CHECKING:
    from farm.workflows.submit import Run

EXAMPLE = "farm submit nightly.toml --label ticket=rollout-42"

_LISTED_FAILURES = 20


def command(
    job_path: JobPath,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Selects the run later. Repeatable.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SELECTOR", help="Stored runs to compare this one with: latest~1."),
    ] = None,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Only time.")] = False,
    no_time: Annotated[bool, typer.Option("--no-time", help="Only verify.")] = False,
) -> None:
    """Verify and time a job's cases, store the results, and compare its environments.

    Exit codes: 0 all good, 1 a failure or regression, 2 bad input, 3 incomplete.
    """
    from farm.cli.progress import progress
    from farm.workflows.submit import submit

    try:
        with progress() as observer:
            run = submit(
                job_path,
                store=store,
                address=address,
                cpu_workers=cpu_workers,
                labels=parse_labels(label or []),
                param_mask=parse_mask(param_mask),
                keywords=keywords,
                verify=not no_verify,
                time=not no_time,
                observer=observer,
                baseline=baseline,
            )
    except KeyboardInterrupt:
        raise Incomplete("interrupted") from None
    if run.stopped_by:
        print(f"The run stopped early: {run.stopped_by}", file=sys.stderr)
    print_document(_report(run))
    raise typer.Exit(run.exit_code)


def _report(run: "Run") -> Iterator[Block]:
    from farm.cli.report import comparison_blocks

    summary = run.summary
    by_suite = summary.by_suite.reset_index()
    yield Table(list(by_suite.columns), list(by_suite.itertuples(index=False)))
    not_run = summary.not_run[["suite", "cases", "status", "message"]]
    yield Table(
        ("not run", "cases", "status", "for example"), list(not_run.itertuples(index=False))
    )
    for row in summary.failures.head(_LISTED_FAILURES).to_dict("records"):
        yield Lines(
            ["{cause}: {suite}/{name} in {environment}".format_map(row), f"  {row['message']}"]
        )
    if (more := len(summary.failures) - _LISTED_FAILURES) > 0:
        yield Lines([f"{more:,} more failures: `farm results {run.run_id}` lists them."])
    place = f"Run {run.run_id} is in {run.store.root}."
    if not run.comparisons:
        yield Lines([report.text for report in summary.issues])
        yield Lines([summary.headline, place])
        return
    yield Lines([f"Rows: {summary.tally}."])
    for comparison in run.comparisons:
        yield from comparison_blocks(comparison)
    yield Lines([*run.notes, *run.headlines, place])
