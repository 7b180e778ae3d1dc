"""What the rows of a run amount to."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from farm.analysis.known_issues import IssueReport, cause_of_failure, covered, waived_rows
from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, decide
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Flag
from farm.model.run.plan import SuiteCount
from farm.model.run.result import FAILING, Status

__all__ = ["SUMMARY_COLUMNS", "Summary", "in_suite_order", "status_counts", "summarize"]

SUMMARY_COLUMNS = (
    *("case_id", "name", "suite", "environment", "status", "failed_check", "message"),
    *("verified", "timed", "exact_coverage", "device_kind", "device_name", "driver_version"),
    *("host", "device_uuid", "recurrence", "other_processes"),
)

_SKU = ("device_name", "driver_version")


@dataclass(frozen=True)
class Summary:
    decision: Decision
    tally: str
    by_suite: pd.DataFrame
    """Rows counted by suite and environment, with a column for each status that occurs."""
    by_sku: pd.DataFrame
    """The same, by SKU and driver."""
    failures: pd.DataFrame
    """The failing rows that no known issue waives, each with its `cause`."""
    not_run: pd.DataFrame
    """Suite, status, an example of the message, and how many `cases`."""
    issues: list[IssueReport]
    complete: bool
    """Every planned row came, and something passed in every environment on every SKU."""
    finished: bool = True
    """The same, where a failure counts as a pass does."""

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code

    @property
    def headline(self) -> str:
        return f"{self.decision.word}: {self.tally}."


def in_suite_order(rows: pd.DataFrame, suites: Sequence[SuiteCount]) -> pd.DataFrame:
    """As the job has them. Within a suite, the rows keep their order."""
    places = {suite.name: place for place, suite in enumerate(suites)}
    return rows.sort_values("suite", key=lambda names: names.map(places), kind="stable")


def status_counts(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Groups in order of appearance, and statuses in their usual order."""
    counts = rows.groupby([*by, "status"], sort=False).size().unstack(fill_value=0, sort=False)
    return pd.DataFrame(counts[[status.value for status in Status if status in counts]])


def summarize(
    rows: pd.DataFrame, missing: int = 0, known_issues: Sequence[KnownIssue] = ()
) -> Summary:
    """`missing` is the number of planned rows that never came. Issues need the `ISSUE_COLUMNS`."""
    failing = rows["status"].isin(FAILING)
    passed = rows["status"] == Status.PASS
    not_run = (
        rows[~failing & ~passed]
        .groupby(["suite", "status"], sort=False)["message"]
        .agg(message="first", cases="size")
        .reset_index()
    )
    idle = _idle(rows, passed)

    tally = rows["status"].value_counts()
    counts = ", ".join(f"{tally[status]:,} {status}" for status in Status if status in tally)
    notes = [counts or "no results"]
    waived, issues = _waive(rows, known_issues)
    if known := (failing & waived).sum():
        notes.append(f"{known:,} with a known issue")
    complete = not (missing or idle) and bool(passed.any())
    if missing:
        notes.append(f"{missing:,} planned results are missing")
    decision = decide(failed=bool((failing & ~waived).any()), complete=complete)
    if decision is Decision.INCOMPLETE and idle:
        where = f" in {', '.join(idle)}" if passed.any() else ""
        notes.append(f"nothing was verified or timed{where}")
    for half in ("verified", "timed"):
        if passed.any() and not rows.loc[passed, half].any():
            notes.append(f"nothing was {half}")
    if partial := (rows.loc[passed, "exact_coverage"] < 1).sum():
        notes.append(f"in {partial:,}, k is too long for the exact pass to cover")
    if shared := (rows["other_processes"] > 0).sum():
        notes.append(f"{shared:,} shared the GPU with another process")
    if set(rows["device_kind"].dropna()) == {"cpu"}:
        notes.append("run on a CPU, not a GPU")
    failures = rows.assign(cause=cause_of_failure(rows))[failing & ~waived]
    by_suite = status_counts(rows, ["suite", "environment"])
    by_sku = status_counts(rows, list(_SKU)).rename_axis(["SKU", "driver"]).sort_index()
    finished = complete or not (missing or _idle(rows, passed | failing))
    return Summary(
        decision, "; ".join(notes), by_suite, by_sku, failures, not_run, issues, complete, finished
    )


def _idle(rows: pd.DataFrame, passed: "pd.Series[bool]") -> list[str]:
    """The environments in which nothing passed, at all or else on one SKU."""
    names = rows["environment"]
    if idle := sorted(set(names.unique()) - set(names[passed].unique())):
        return idle
    places = (
        rows[["environment", *_SKU]].assign(passed=passed).groupby(["environment", *_SKU]).any()
    )
    return ["{} on {}, driver {}".format(*place) for place in places.index[~places["passed"]]]


def _waive(
    rows: pd.DataFrame, issues: Sequence[KnownIssue]
) -> tuple["pd.Series[bool]", list[IssueReport]]:
    waived, reports = pd.Series(False, rows.index), []
    verified = (rows["status"] == Status.PASS) & rows["verified"]
    for issue in issues:
        matched = waived_rows(issue, rows)
        waived |= matched
        # Only a comparison can tell that a verdict no longer holds.
        compares = set(issue.waives) & set(Flag) - {Flag.BROKEN, Flag.UNSUPPORTED}
        passing = 0 if compares else int((covered(issue, rows) & verified).sum())
        if matched.any() or passing:
            reports.append(IssueReport(issue, int(matched.sum()), passing))
    return waived, reports
