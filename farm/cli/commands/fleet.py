"""`farm fleet`: finds GPUs that differ from the others of their SKU."""

from typing import Annotated

import typer

from farm.cli.options import ListFormat, ManyRuns, StorePath
from farm.cli.output import print_json, print_table
from farm.model.rules.decision import decide

EXAMPLE = "farm fleet job=nightly"


def command(
    selector: ManyRuns = None,
    store: StorePath = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Use the newest N runs.")] = 10,
    output: ListFormat = "table",
) -> None:
    """Compare each GPU with the other GPUs of its SKU.

    Exit codes: 0 no GPU differs, 1 a GPU is slow, hot or gives other results, 2 bad input.
    """
    from farm.workflows.trends import fleet

    devices = fleet(selector, store=store, most_runs=runs)
    if output == "json":
        print_json(map(vars, devices))
    else:
        print_table(
            ("SKU", "host", "uuid", "shared cases", "time", "calibration", "notes"),
            (
                (
                    *(each.sku, each.host, each.uuid, each.shared_cases),
                    *(f"{r - 1:+.1%}" if r else None for r in (each.ratio, each.calibration_ratio)),
                    "; ".join(each.remarks)
                    or (
                        ""
                        if each.ratio or each.calibration_ratio
                        else "no other device to compare with"
                    ),
                )
                for each in devices
            ),
        )
    raise typer.Exit(decide(failed=any(each.remarks for each in devices), complete=True).exit_code)
