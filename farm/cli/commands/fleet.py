"""`farm fleet`"""

from typing import Annotated

import typer

from farm.cli.options import ListFormat, ManyRuns, StorePath
from farm.cli.output import print_json, print_table
from farm.model.rules.decision import decide

EXAMPLE = "farm fleet job=nightly"


def command(
    selector: ManyRuns = None,
    store: StorePath = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Take the newest N.")] = 10,
    output: ListFormat = "table",
) -> None:
    """Hold each card against the others of its SKU. Exits 1 if one is slow or wrong."""
    from farm.workflows.trends import fleet

    cards = fleet(selector, store=store, most_runs=runs)
    if output == "json":
        print_json(map(vars, cards))
    else:
        print_table(
            ("SKU", "host", "uuid", "shared cases", "time", "calibration", "remarks"),
            (
                (
                    *(card.sku, card.host, card.uuid, card.shared_cases),
                    *(f"{r - 1:+.1%}" if r else None for r in (card.ratio, card.calibration_ratio)),
                    "; ".join(card.remarks) or ("" if card.calibration_ratio else "no peer"),
                )
                for card in cards
            ),
        )
    raise typer.Exit(decide(failed=any(card.remarks for card in cards), complete=True).exit_code)
