"""`farm results`: prints stored rows."""

from typing import Annotated, Any, Literal

import typer

from farm.cli.options import Selector, StorePath
from farm.cli.output import print_csv, print_json, print_table

EXAMPLE = "farm results latest,status=fail --format csv"

_TABLE_COLUMNS = (
    *("run_id", "case_id", "suite", "name", "environment", "device_name", "status"),
    *("time_us", "tflops", "energy_mj", "speedup"),
    *("answer", "failed_check", "message", "known_issue"),
)
# A side-by-side table omits each of these columns if it has the same value in every row. An
# ordinary table does so only for the first.
_OMITTED_IF_CONSTANT = ("run_id", "environment", "device_name", "driver_version")
_OMITTED_IF_EMPTY = ("waived", "energy_mj", "speedup", "answer")


def command(
    selector: Selector = "latest",
    store: StorePath = None,
    output: Annotated[
        Literal["table", "csv", "json"],
        typer.Option("--format", help="Output format. csv and json include every column."),
    ] = "table",
    side_by_side: Annotated[
        bool,
        typer.Option(
            "--side-by-side",
            help="Compare the output bits and times of each problem's backends, layouts and modes.",
        ),
    ] = False,
) -> None:
    """Print stored results, and mark the failures that known issues waive."""
    from farm.store.schema import RESULT_SCHEMA
    from farm.workflows.results import load_results, load_side_by_side

    if side_by_side:
        rows = load_side_by_side(selector, store=store)
    else:
        columns = _TABLE_COLUMNS if output == "table" else (*RESULT_SCHEMA.names, "known_issue")
        rows = load_results(selector, store=store, columns=columns)
    if output == "table":
        if "known_issue" in rows:
            waived = rows.pop("known_issue").notna().map({True: "yes", False: None})
            rows.insert(list(rows).index("status") + 1, "waived", waived)
        optional = _OMITTED_IF_CONSTANT if side_by_side else _OMITTED_IF_CONSTANT[:1]
        omitted = [name for name in optional if rows[name].nunique() == 1]
        omitted += [name for name in _OMITTED_IF_EMPTY if name in rows and rows[name].isna().all()]
        shown = rows.drop(columns=omitted)
        print_table(list(shown.columns), (list(row.values()) for row in shown.to_dict("records")))
        return
    records: Any = rows.to_dict("records")
    if output == "csv":
        print_csv(list(rows.columns), records)
    else:
        print_json(records)
