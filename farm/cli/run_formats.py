"""Formats the outcome of `farm submit` for programs, as JSON and as JUnit XML."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from farm.model.run.result import Status
from farm.reports.comparison_json import comparison_json, issue_fields, json_object
from farm.reports.junit import Test, completeness, junit_xml, tests_of
from farm.workflows._run.outcome import Run

__all__ = ["run_json", "run_junit"]

_FAILURE_COLUMNS = [
    *("case_id", "name", "suite", "environment", "device_name", "driver_version", "host"),
    *("device_uuid", "status", "failed_check", "message", "recurrence"),
]


def run_json(run: Run) -> str:
    """Return the outcome as one JSON object. docs/commands.md describes its keys."""
    summary = run.summary
    fields = {
        "run_id": run.run_id,
        "store": str(run.store.root),
        "decision": run.decision,
        "exit_code": run.exit_code,
        "headline": " ".join(run.headlines),
        "stopped_by": run.stopped_by,
        "counts": summary.by_suite.sum().to_dict(),
        "failures": _records(summary.failures),
        "waived": _records(summary.waived, "known_issue"),
        "reference_failures": _records(summary.reference_failures),
        "known_issues": [issue_fields(each) for each in summary.issues],
        "incidents": [each.text for each in run.incidents],
        "notes": run.notes,
        "burn_in": [vars(each) | {"remarks": each.remarks} for each in run.burn_in],
    }
    return json_object(fields, comparisons=f"[{', '.join(map(comparison_json, run.comparisons))}]")


def run_junit(run: Run) -> str:
    """Return the tests that decide the exit code: those of the comparisons, or else the rows."""
    tests = list(_row_tests(run)) if run.summary_decides else []
    for each in run.comparisons:
        title = f"{each.candidate.selector} against {each.base.selector}"
        tests += (test._replace(suite=f"{title}.{test.suite}") for test in tests_of(each))
        tests.append(completeness(title, each.gaps))
    tests += (
        Test(
            "burn-in", f"{x.host}, {x.uuid}", "failure" if x.remarks else None, "; ".join(x.remarks)
        )
        for x in run.burn_in
    )
    tests.append(completeness("run", [run.gap] if run.gap else []))
    return junit_xml(run.run_id, tests)


def _records(rows: pd.DataFrame, *more: str) -> list[dict[Any, Any]]:
    return rows[[*_FAILURE_COLUMNS, *more]].to_dict("records")


def _row_tests(run: Run) -> Iterator[Test]:
    """Yield a test per row. A row that was waived or not judged is skipped, and never passes."""
    summary, rows = run.summary, run.rows
    assert rows is not None
    failed = set(summary.failures.index)
    excuses = dict.fromkeys(summary.reference_failures.index, " (not judged, as a reference)")
    excuses |= {row: f" (known issue: {why})" for row, why in summary.waived["known_issue"].items()}
    # A case has several rows on a SKU if it ran with several drivers, or on every GPU.
    repeated = rows.duplicated(["case_id", "environment", "device_name"], keep=False)
    for row, is_repeated in zip(rows.itertuples(), repeated, strict=True):
        suite = f"{row.environment}.{row.device_name}.{row.suite}"
        place = row.device_uuid if pd.notna(row.device_uuid) else f"driver {row.driver_version}"
        name = f"{row.name!s} on {place!s}" if is_repeated else str(row.name)
        if row.status == Status.PASS:
            yield Test(suite, name, None, str(row.message) if pd.notna(row.message) else "")
        else:
            cause = row.failed_check if pd.notna(row.failed_check) else row.status
            message = f"{cause!s}: {row.message!s}{excuses.get(row.Index, '')}"
            yield Test(suite, name, "failure" if row.Index in failed else "skipped", message)
