"""`farm results`"""

from typing import Annotated, Any, Literal

import typer

from farm.cli.options import Selector, StorePath
from farm.cli.output import print_csv, print_json, print_table

EXAMPLE = "farm results latest,status=fail --format csv"

_TABLE_COLUMNS = (
    *("run_id", "case_id", "suite", "name", "environment", "status"),
    *("time_us", "tflops", "speedup", "answer", "failed_check", "message"),
)
# A table leaves these out if they are the same in all its rows, and the next if they are empty.
_PLACES = ("run_id", "environment", "device_name", "driver_version")
_IF_ANY = ("speedup", "answer")


def command(
    selector: Selector = "latest",
    store: StorePath = None,
    output: Annotated[
        Literal["table", "csv", "json"],
        typer.Option("--format", help="csv and json have every column."),
    ] = "table",
    side_by_side: Annotated[
        bool,
        typer.Option(
            "--side-by-side",
            help="Each problem's backends, layouts and modes together: their bits and speed.",
        ),
    ] = False,
) -> None:
    """Print stored rows."""
    from farm.workflows.results import load_results, load_side_by_side

    if side_by_side:
        rows = load_side_by_side(selector, store=store)
    else:
        columns = _TABLE_COLUMNS if output == "table" else None
        rows = load_results(selector, store=store, columns=columns)
    if output == "table":
        places = _PLACES if side_by_side else _PLACES[:1]
        idle = [name for name in places if rows[name].nunique() == 1]
        idle += [name for name in _IF_ANY if name in rows and rows[name].isna().all()]
        shown = rows.drop(columns=idle)
        print_table(list(shown.columns), (list(row.values()) for row in shown.to_dict("records")))
        return
    records: Any = rows.to_dict("records")
    if output == "csv":
        print_csv(list(rows.columns), records)
    else:
        print_json(records)
