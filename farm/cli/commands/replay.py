"""`farm replay`: runs one stored case again."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import Address, StorePath
from farm.cli.output import print_document
from farm.model.case import Case
from farm.model.errors import Incomplete
from farm.model.text import listed
from farm.reports.document import Block, Heading, Lines, Table, cell_text

if TYPE_CHECKING:
    from farm.workflows.replay import Replay

EXAMPLE = "farm replay 0bca32cb --run latest~1 --environment candidate --repro report"

_SHOWN_COLUMNS = (
    *("device_name", "status", "failed_check", "wrong_count", "time_us", "host_us"),
    *("max_error", "frobenius_error", "grid"),
)


def command(
    case: Annotated[
        str, typer.Argument(metavar="CASE", help="A case id, a prefix of an id, or a case name.")
    ],
    run: Annotated[
        str | None,
        typer.Option(
            metavar="SELECTOR",
            help="The run to take the case from. Default: the newest run that has it.",
        ),
    ] = None,
    environment: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The environment to use. Default: one in which the case failed, or else the last.",
        ),
    ] = None,
    job: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the environment from this job file.")
    ] = None,
    dump: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the matrices and every wrong element to DIR."),
    ] = None,
    repro: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a standalone program and a bug report to DIR."),
    ] = None,
    store: StorePath = None,
    address: Address = None,
) -> None:
    """Verify and time a stored case again.

    The case runs with its original seed and environment. Nothing is stored.

    Exit codes: 0 the case passes, 1 it fails, 2 bad input, 3 it could not be run.
    """
    from farm.cli.progress import progress
    from farm.workflows.replay import replay

    with progress() as observer:
        try:
            found = replay(
                case,
                run=run,
                environment=environment,
                store=store,
                address=address,
                job_path=job,
                observer=observer,
                dump=dump,
                repro=repro,
            )
        except KeyboardInterrupt:
            raise Incomplete("interrupted") from None
    print_document(_blocks(found))
    raise typer.Exit(found.exit_code)


def _blocks(found: "Replay") -> Iterator[Block]:
    """Yield the report: both results side by side, what differs, and the wrong elements."""
    from farm.analysis.kernel_names import short_name
    from farm.reports.wrong_elements import element_table

    stored, now = sides = found.stored, found.now
    yield Heading("{suite}/{name} ({case_id}) in {environment}, run {run_id}".format_map(stored))
    lines = [[key, *(cell_text(row[key]) for row in sides)] for key in _SHOWN_COLUMNS]
    yield Table(("", "stored", "now"), [line for line in lines if any(line[1:])])
    # Kernels and paths are too long for a table.
    kernels = dict.fromkeys(short_name(row["kernel"] or "none") for row in sides)
    yield Lines(
        [f"kernel: {' -> '.join(kernels)}"]
        + [f"{each.field}: {each.base} -> {each.candidate}" for each in found.differences]
    )
    yield element_table(Case(*(now[axis] for axis in Case._fields)), now["wrong_elements"])
    aspects = ["SKU"] if stored["device_name"] != now["device_name"] else []
    aspects += dict.fromkeys(each.aspect for each in found.differences)
    change = f"differs in: {', '.join(aspects)}" if aspects else "is the same"
    outcome = f"{now['status']}: {now['message']}" if now["message"] else f"{now['status']}."
    yield Lines([f"The fingerprint {change}.", f"Now: {outcome}"])
    yield Lines([*found.notes, *([f"Wrote {listed(found.files, 50)}."] if found.files else [])])
