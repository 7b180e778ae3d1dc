"""`farm bisect`"""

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
    package: Annotated[str, typer.Option(metavar="NAME", help="Such as nvidia-cublas.")],
    good: Annotated[str, typer.Option(metavar="V", help="If it is the newer, a fix is sought.")],
    bad: Annotated[str, typer.Option(metavar="V")],
    versions: Annotated[
        list[str] | None,
        typer.Option(metavar="V,V,...", help="Default: all that the package index has."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Measure every version.")] = False,
    keywords: Keywords = None,
    no_time: Annotated[bool, typer.Option("--no-time", help="Seek failures only.")] = False,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    output: ListFormat = "table",
) -> None:
    """Find the first release at which the job's cases fail or slow down, and print it last.

    Exit codes: 0 found, 2 bad input or an end that is not as said, 3 in doubt or incomplete.
    """
    from farm.cli.progress import progress
    from farm.workflows.bisect import bisect

    with progress() as observer:
        try:
            result = bisect(
                job_path,
                package=package,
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
    steps = sorted(result.steps, key=lambda step: result.versions.index(step.version))
    rows: list[tuple[object, ...]] = [
        (
            version,
            outcome,
            *((struck, others, ratio and f"{ratio:.3f}") if run else [None] * 3),
            run,
        )
        for version, (outcome, struck, others, ratio, _), run, _, _ in steps
    ]
    rows.insert(len(rows) * result.seeks_fix, (result.good, "good", None, None, None, "in each"))
    header = "version", "outcome", f"of {counted(result.cases)}", "other cases", "ratio", "run"
    yield Table(header, rows)
    yield Lines([f"{step.version}: {step.remark}" for step in steps if step.remark])
    worse = result.sides[1]
    yield Lines([f"{worse.version} against {result.good}:", *(f"  {x}" for x in worse.findings)])
    yield Lines(list(_conclusion(result)))


def _conclusion(result: "Bisection") -> Iterator[str]:
    better, worse = result.sides
    before, *between, after = result.bracket
    was, became = ("bad", "good") if result.seeks_fix else ("good", "bad")
    if result.failing_anyway:
        yield f"Left aside: {counted(result.failing_anyway)} that {result.good} fails or refuses."
    if better and (others := better.reading.others):
        yield f"{better.version} is good for these cases, and worse in {others:,} more."
    if worse.reading.unlike:
        yield f"{worse.version} is bad in another way than the bad end, whose fault it may hide."
    elif worse.reading.struck < result.cases:
        yield (
            f"This change accounts for {worse.reading.struck:,} of {counted(result.cases)}. For "
            f"the rest, bisect again with --good {worse.version}."
        )
    if not result.is_monotonic:
        yield "The evidence is not monotonic: the fault comes and goes. --all tries each version."
    if result.stopped_by:
        yield f"Incomplete: {result.stopped_by}."
    if not result.found:
        yield f"The change lies after {before}, and no later than {after}."
        return
    if between:
        yield f"Passed over, and so perhaps {became} already: {listed(between)}."
    yield f"The last {was} version of {result.package} is {before}, and the first {became} one is"
    yield result.found


def _record(result: "Bisection") -> dict[str, Any]:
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
