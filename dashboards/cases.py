"""The data of the Case page: an index, and the results in a few files that load on demand."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dashboards.links import pair_key, run_link
from dashboards.markup import brief
from dashboards.packing import pack
from farm.analysis.compare.side import STACK_KEY, Side
from farm.analysis.derived_columns import type_names
from farm.analysis.history.table import HistoryTable
from farm.analysis.kernel_names import short_name
from farm.analysis.overview.review import Review
from farm.model.run.result import WrongElement

__all__ = ["case_data"]

# A file of this many results unpacks in a tenth of a second.
_ROWS_A_FILE = 20_000
# The first two hexadecimal digits of an id choose its file.
_MOST_FILES = 256

_SHOWN = [
    *(*STACK_KEY, "case_id", "cache", "host", "device_uuid", "status", "failed_check", "message"),
    *("time_us", "host_us", "tflops", "sm_clock_mhz", "kernel", "grid"),
    *("max_error", "max_error_bound", "frobenius_error", "frobenius_error_bound"),
]


def case_data(review: Review) -> Iterator[tuple[str, dict[str, Any]]]:
    history_table = review.history_table
    files = min(_MOST_FILES, len(history_table.rows) // _ROWS_A_FILE + 1)
    yield "cases", _index(review, files)
    listed = history_table.cases.assign(types=type_names(history_table.cases)).reset_index()
    yield "cases-list", pack(listed[["case_id", "name", "suite", "types", "m", "n", "k"]])

    def file_of(ids: "pd.Index[Any]") -> Any:
        return np.array([int(each[:2], 16) % files for each in ids], np.int16)

    ids = history_table.rows["case_id"].cat
    of_row = file_of(ids.categories)[ids.codes]
    parts = (
        (history_table.cases, file_of(history_table.cases.index)),
        (history_table.rows, of_row),
        (history_table.setups, of_row[history_table.setups["row"]]),
    )
    changes = _changes(review)
    for number in range(files):
        cases, rows, setups = (part.take(np.flatnonzero(of == number)) for part, of in parts)
        data = _results(history_table, rows, setups)
        # As text, because an alpha of 0.1 is no 32-bit number.
        data["cases"] = pack(cases.astype(str).reset_index())
        data["changes"] = {case: changes[case] for case in cases.index if case in changes}
        yield f"cases-{number}", data


def _index(review: Review, files: int) -> dict[str, Any]:
    def places(side: Side) -> list[list[str]]:
        return side.stacks[STACK_KEY].dropna().drop_duplicates().to_numpy().tolist()  # type: ignore[no-any-return]

    runs = {run.run_id: run for run in (*review.runs, *(each.run for each in review.places))}
    return {
        "files": files,
        "runs": {
            run_id: {
                "job": run.job,
                "started": run.started_at.isoformat(),
                "environments": run.environments,
                "page": run_link("correctness", run) if run_id in review.detailed else None,
            }
            for run_id, run in runs.items()
        },
        "places": [[each.key, each.version.title, each.canary] for each in review.places],
        "pairs": {
            pair_key(pair): {
                "title": f"{pair.base} → {pair.candidate}",
                "base": places(pair.comparison.base),
                "candidate": places(pair.comparison.candidate),
            }
            for pair in review.pairs
        },
    }


def _results(
    history_table: HistoryTable, rows: pd.DataFrame, setups: pd.DataFrame
) -> dict[str, Any]:
    # A case's results are much alike, and so take less room side by side.
    rows = rows[_SHOWN].sort_values("case_id", kind="stable")
    rows["message"] = rows["message"].astype(object).map(brief, na_action="ignore")
    setups = setups.assign(row=rows.index.get_indexer(pd.Index(setups["row"])).astype("int32"))
    wrong = history_table.wrong[history_table.wrong.index.isin(rows.index)]
    kernels = rows["kernel"].dropna().unique()
    return {
        "rows": pack(rows),
        "setups": pack(setups.sort_values("row", kind="stable")),
        "kernels": {kernel: short_name(kernel) for kernel in kernels},
        "wrong": {
            int(place): {"count": int(count), "elements": list(map(_element, elements))}
            for place, count, elements in zip(
                rows.index.get_indexer(wrong.index),
                wrong["wrong_count"],
                wrong["wrong_elements"],
                strict=True,
            )
        },
    }


def _element(fields: dict[str, Any]) -> list[str]:
    """As text, which can hold a NaN."""
    element = WrongElement(**fields)
    return [element.place, repr(element.got), repr(element.expected)]


def _changes(review: Review) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for event in (event for history in review.histories for event in history.events):
        shared = {key: getattr(event, key) for key in ("sku", "environment", "drift")}
        for case_id, ratio in event.ratios.items():
            found[case_id].append(
                {**shared, "before": event.before, "after": event.after, "ratio": round(ratio, 4)}
            )
    return found
