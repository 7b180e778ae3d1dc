"""Builds the data for the Cases page: an index, and a few files of results that load on demand."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dashboards.links import comparison_key, run_link
from dashboards.packing import pack
from farm.analysis.compare.side import STACK_KEY, Side
from farm.analysis.derived_columns import type_names
from farm.analysis.history.table import HistoryTable
from farm.analysis.kernel_names import short_name
from farm.analysis.overview.review import Review
from farm.analysis.tracking.findings import phrase_of
from farm.model.run.result import FAILING, Status, WrongElement, without_elements
from farm.model.text import utc

__all__ = ["case_data"]

# A browser unpacks a file of this many results in a tenth of a second.
_ROWS_PER_FILE = 20_000
# The first two hexadecimal digits of a case's id determine its file. case.js uses the same rule.
_MAX_FILES = 256

_RESULT_COLUMNS = [
    *(*STACK_KEY, "case_id", "cache", "host", "device_uuid", "status", "failed_check", "message"),
    *("time_us", "host_us", "tflops", "sm_clock_mhz", "energy_mj", "kernel", "grid"),
    *("max_error", "max_error_bound", "frobenius_error", "frobenius_error_bound"),
]


def case_data(review: Review) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the data of each file that case.js loads."""
    table = review.history_table
    file_count = min(_MAX_FILES, len(table.rows) // _ROWS_PER_FILE + 1)
    yield "cases", _index(review, file_count)
    yield "cases-list", pack(_case_list(table))

    def file_numbers(case_ids: "pd.Index[Any]") -> Any:
        return np.array([int(each[:2], 16) % file_count for each in case_ids], np.int16)

    case_ids = table.rows["case_id"].cat
    row_files = file_numbers(case_ids.categories)[case_ids.codes]
    frames = (
        (table.cases, file_numbers(table.cases.index)),
        (table.rows, row_files),
        (table.replicates, row_files[table.replicates["row"]]),
    )
    changes, problems = _changes_by_case(review), _problems_by_case(review)
    for number in range(file_count):
        cases, rows, replicates = (
            frame.take(np.flatnonzero(files == number)) for frame, files in frames
        )
        data = _results(table, rows, replicates)
        # The axes are sent as text, because a 32-bit float cannot hold an alpha of 0.1 exactly.
        data["cases"] = pack(cases.astype(str).reset_index())
        data["changes"] = {case: changes[case] for case in cases.index if case in changes}
        data["problems"] = {case: problems[case] for case in cases.index if case in problems}
        yield f"cases-{number}", data


def _case_list(table: HistoryTable) -> pd.DataFrame:
    """Return each case with its latest status, which is the worst of any SKU's last run of it."""
    # Arrays of category codes are used, because grouping a million rows by text takes a second.
    case, sku, run = (
        table.rows[column].cat.codes.to_numpy(np.int64)
        for column in ("case_id", "device_name", "run_id")
    )
    series = case * (sku.max(initial=0) + 2) + sku + 1
    last_row = np.zeros(series.max(initial=0) + 1, np.int64)
    np.maximum.at(last_row, series, np.arange(len(series)))
    latest = table.rows.loc[run == run[last_row[series]], ["case_id", "status"]].astype(str)
    latest = latest.assign(known_issue=table.waivers.reindex(latest.index))
    failing, passed = latest["status"].isin(FAILING), latest["status"] == Status.PASS
    rank = 4 * (failing & latest["known_issue"].isna()) + 2 * failing + passed
    worst = latest.loc[rank.sort_values().index].drop_duplicates("case_id", keep="last")
    cases = table.cases[["name", "suite", "m", "n", "k", "batch", "groups"]]
    return (
        cases.assign(types=type_names(table.cases)).join(worst.set_index("case_id")).reset_index()
    )


def _index(review: Review, file_count: int) -> dict[str, Any]:
    """Return the data that every case needs: the runs, their stacks and the comparisons."""

    def stack_keys(side: Side) -> list[list[str]]:
        return side.stacks[STACK_KEY].dropna().drop_duplicates().to_numpy().tolist()  # type: ignore[no-any-return]

    runs = {run.run_id: run for run in (*review.runs, *(stack.run for stack in review.stacks))}
    return {
        "files": file_count,
        "runs": {
            run_id: {
                "job": run.job,
                "started": run.started_at.isoformat(),
                "environments": run.environments,
                "page": run_link("correctness", run) if run_id in review.run_reviews else None,
            }
            for run_id, run in runs.items()
        },
        "stacks": [[stack.key, stack.version.title, stack.canary] for stack in review.stacks],
        "comparisons": {
            comparison_key(comparison): {
                "title": f"{comparison.base_title} → {comparison.candidate_title}",
                "base": stack_keys(comparison.details.base),
                "candidate": stack_keys(comparison.details.candidate),
            }
            for comparison in review.comparisons
        },
    }


def _results(table: HistoryTable, rows: pd.DataFrame, replicates: pd.DataFrame) -> dict[str, Any]:
    """Pack the rows of one file. Replicates and wrong elements refer to a row by its position."""
    # The results of one case are similar, so they compress better when they are adjacent.
    rows = rows[_RESULT_COLUMNS].sort_values("case_id", kind="stable")
    rows["message"] = rows["message"].astype(object).map(without_elements, na_action="ignore")
    rows["known_issue"] = table.waivers.reindex(rows.index)
    positions = rows.index.get_indexer(pd.Index(replicates["row"]))
    replicates = replicates.assign(row=positions.astype("int32"))
    wrong = table.wrong_outputs[table.wrong_outputs.index.isin(rows.index)]
    kernels = rows["kernel"].dropna().unique()
    return {
        "rows": pack(rows),
        "replicates": pack(replicates.sort_values("row", kind="stable")),
        "kernels": {kernel: short_name(kernel) for kernel in kernels},
        "wrong": {
            int(position): {"count": int(count), "elements": list(map(_element_cells, elements))}
            for position, count, elements in zip(
                rows.index.get_indexer(wrong.index),
                wrong["wrong_count"],
                wrong["wrong_elements"],
                strict=True,
            )
        },
    }


def _element_cells(fields: dict[str, Any]) -> list[str]:
    """Return a wrong element's location and values as text, because JSON has no NaN."""
    element = WrongElement(**fields)
    return [element.place, repr(element.got), repr(element.expected)]


def _changes_by_case(review: Review) -> dict[str, list[dict[str, Any]]]:
    """Return the steps and drifts in each case's history, by case id."""
    changes = defaultdict(list)
    for event in (event for history in review.histories for event in history.events):
        shared = {key: getattr(event, key) for key in ("sku", "environment", "drift")}
        for case_id, ratio in event.ratios.items():
            changes[case_id].append(
                {**shared, "before": event.before, "after": event.after, "ratio": round(ratio, 4)}
            )
    return changes


def _problems_by_case(review: Review) -> dict[str, list[dict[str, Any]]]:
    """Return the open problems of results that passed, such as slowdowns, by case id."""
    problems = defaultdict(list)
    for finding in (*review.status.findings, *review.status.waived):
        issue, since = finding.known_issue, utc(finding.since.time)
        for each in finding.problems if not (finding.fixed or finding.is_failure) else ():
            problems[each.case_id].append(
                {"run": each.run.run_id, "environment": each.environment, "sku": each.sku}
                | {"text": f"{phrase_of([each])} since {since}.", "state": finding.state}
                | {"known_issue": issue and issue.reason}
            )
    return problems
