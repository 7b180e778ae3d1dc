"""One run's right and wrong answers: what is waived, what came close, and what was refused."""

from collections.abc import Sequence

import pandas as pd

from farm.analysis.derived_columns import type_names
from farm.analysis.known_issues import cause_of_failure, waived_rows
from farm.model.kinds import (
    UNTIMED_KINDS,
)
from farm.model.rules.known_issue import KnownIssue
from farm.model.run.result import FAILING, Status

__all__ = ["CORRECTNESS_COLUMNS", "known_failures", "margins", "support"]

CORRECTNESS_COLUMNS = (
    *("max_error", "max_error_bound", "frobenius_error", "frobenius_error_bound"),
    *("wrong_count", "wrong_elements"),
)


def known_failures(rows: pd.DataFrame, issues: Sequence[KnownIssue]) -> pd.DataFrame:
    """The failing rows that are waived, each with its `cause` and the first `known_issue`."""
    failing = rows[rows["status"].isin(FAILING)]
    reasons = pd.Series(None, failing.index, dtype=str)
    for issue in reversed(issues):
        reasons[waived_rows(issue, failing)] = issue.reason
    return failing.assign(cause=cause_of_failure(failing), known_issue=reasons)[reasons.notna()]


def margins(rows: pd.DataFrame) -> pd.DataFrame:
    """The passing rows, closest first: the `share` of the nearer `bound` that their error takes."""
    rows = rows[(rows["status"] == Status.PASS) & rows["max_error"].notna()]
    element, norm = (
        (rows[error] / rows[f"{error}_bound"]).fillna(0.0)
        for error in ("max_error", "frobenius_error")
    )
    return rows.assign(
        types=type_names(rows),
        share=element.where(element > norm, norm),
        bound=(element > norm).map({True: "element", False: "norm"}),
    ).sort_values("share", ascending=False, kind="stable")


def support(rows: pd.DataFrame) -> pd.DataFrame:
    """By backend, kind, types and place: the `cases` that were tried, those `refused`, and why."""
    rows = rows[
        ~rows["kind"].isin(UNTIMED_KINDS) & rows["status"].isin([*FAILING, "pass", "unsupported"])
    ]
    refused = rows["status"] == Status.UNSUPPORTED
    rows = rows.assign(types=type_names(rows), refused=refused, why=rows["message"].where(refused))
    by = ["backend", "kind", "types", "device_name", "driver_version", "environment"]
    counts = {"cases": ("refused", "size"), "refused": ("refused", "sum"), "why": ("why", "first")}
    return rows.groupby(by).agg(**counts).reset_index()
