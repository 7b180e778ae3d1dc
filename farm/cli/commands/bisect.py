"""`farm bisect`: finds the release or commit that introduced or fixed a fault."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli.options import Address, CpuWorkers, JobPath, Keywords, ListFormat, StorePath
from farm.cli.output import print_document, print_text
from farm.model.errors import Incomplete
from farm.model.text import counted, listed
from farm.reports.document import Block, Lines, Table

if TYPE_CHECKING:
    from farm.workflows.bisect import Bisection

EXAMPLE = "farm bisect found.toml --package nvidia-cublas --good 13.0.0.19 --bad 13.1.0.3"


def command(
    job_path: JobPath,
    good: Annotated[
        str,
        typer.Option(
            metavar="V",
            help="A version without the fault. If it is newer than --bad, the fix is searched for.",
        ),
    ],
    bad: Annotated[str, typer.Option(metavar="V", help="A version with the fault.")],
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="The package to bisect, such as torch.")
    ] = None,
    git: Annotated[
        str | None, typer.Option(metavar="REPO", help="Bisect the commits of this repository.")
    ] = None,
    build: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Build each commit with this shell command."),
    ] = None,
    versions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="V,V,...",
            help="The versions to search. Default: all that are in the package index.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Measure every version.")] = False,
    keywords: Keywords = None,
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Look only for failures, and not for slowdowns.")
    ] = False,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    output: ListFormat = "table",
) -> None:
    """Find the release or commit at which a job's cases fail or slow down.

    The last line of the output is that release's version, or the commit.

    Exit codes: 0 found, 2 bad input (also if --good is not good or --bad is not bad), 3 uncertain
    or incomplete.
    """
    from farm.cli.progress import progress
    from farm.workflows.bisect import bisect

    with progress() as observer:
        try:
            result = bisect(
                job_path,
                package=package,
                git=git,
                build=build,
                good=good,
                bad=bad,
                versions=versions and " ".join(versions).replace(",", " ").split(),
                everything=everything,
                keywords=keywords,
                time=not no_time,
                store=store,
                address=address,
                cpu_workers=cpu_workers,
                observer=observer,
            )
        except KeyboardInterrupt:
            raise Incomplete("interrupted") from None
    if output == "json":
        print_text(json.dumps(_record(result), indent=1))
    else:
        print_document(_blocks(result))
    raise typer.Exit(result.exit_code)


def _blocks(result: "Bisection") -> Iterator[Block]:
    """Yield the report: a table of the versions, the bad one's findings, and the conclusion."""
    steps = sorted(result.steps, key=lambda step: result.versions.index(step.version))
    rows: list[tuple[object, ...]] = [
        (
            version,
            outcome,
            *((affected, others, ratio and f"{ratio:.3f}") if run_id else [None] * 3),
            run_id,
        )
        for version, (outcome, affected, others, ratio, _), run_id, _, _ in steps
    ]
    # The good version has no step of its own, because it is the baseline of every run.
    rows.insert(len(rows) * result.seeks_fix, (result.good, "good", None, None, None, "every run"))
    header = result.noun, "outcome", f"affected of {result.cases:,}", "others worse", "ratio", "run"
    yield Table(header, rows)
    yield Lines([f"{step.version}: {step.remark}" for step in steps if step.remark])
    worse = result.sides[1]
    yield Lines([f"{worse.version} against {result.good}:", *(f"  {x}" for x in worse.findings)])
    yield Lines(list(_conclusion(result)))


def _conclusion(result: "Bisection") -> Iterator[str]:
    """Yield the last lines of the report. If a version was found, it is alone on the last line."""
    better, worse = result.sides
    before, *between, after = result.bracket
    was, became = ("bad", "good") if result.seeks_fix else ("good", "bad")
    if result.failing_anyway:
        yield (
            f"Ignored {counted(result.failing_anyway)} that {result.good} fails or does not "
            "support."
        )
    if better and (others := better.reading.others):
        yield (
            f"{better.version} is good for the bisected cases, but worse than {result.good} in "
            f"{counted(others, 'other case')}."
        )
    if worse.reading.unlike:
        yield (
            f"{worse.version} has a different fault than the --bad version, which may hide the "
            "fault that you are looking for."
        )
    elif worse.reading.struck < result.cases:
        yield (
            f"This change accounts for {worse.reading.struck:,} of {counted(result.cases)}. For "
            f"the others, bisect again with --good {worse.version}."
        )
    if not result.is_monotonic:
        yield (
            "The results are not monotonic: the fault appears and disappears between versions. "
            "Use --all to measure every version."
        )
    if result.stopped_by:
        yield f"Incomplete: {result.stopped_by}."
    if not result.found:
        yield f"The change came after {before}, and no later than {after}."
        return
    if between:
        yield (
            f"These {result.noun}s could not be judged, and may already be {became}: "
            f"{listed(between)}."
        )
    yield (
        f"The last {was} {result.noun} of {result.package} is {before}, and the first {became} "
        "one is"
    )
    yield result.found


def _record(result: "Bisection") -> dict[str, Any]:
    """Return the object that `--format json` prints."""
    return {
        **{"id": result.bisection_id, "package": result.package, "good": result.good},
        **{"versions": result.versions, "cases": result.cases},
        "failing_anyway": result.failing_anyway,
        "steps": [
            {
                **{"version": step.version, **step.reading._asdict(), "run_id": step.run_id},
                **{"findings": step.findings, "remark": step.remark},
            }
            for step in result.steps
        ],
        **{"monotonic": result.is_monotonic, "stopped_by": result.stopped_by},
        **{"bracket": result.bracket, "found": result.found},
    }
