"""Summarizes the rows of one run as counts, a decision and a headline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from farm.analysis.known_issues import IssueReport, cause_of_failure, covered_rows, waived_rows
from farm.analysis.references import is_reference
from farm.analysis.run.waivers import waiver_reasons
from farm.analysis.sku_limits import is_ruled_out
from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, decide
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.references import References
from farm.model.rules.verdict import Flag
from farm.model.run.manifest import Manifest
from farm.model.run.plan import SuiteCount
from farm.model.run.result import FAILING, Status
from farm.model.text import counted, joined, listed, quoted, waived_count

__all__ = [
    "SUMMARY_COLUMNS",
    "Summary",
    "in_suite_order",
    "status_counts",
    "summarize",
    "summarize_rows_of",
]

SUMMARY_COLUMNS = (
    *("case_id", "name", "suite", "environment", "status", "failed_check", "message"),
    *("verified", "timed", "exact_coverage", "device_kind", "device_name", "driver_version"),
    *("host", "device_uuid", "recurrence", "earlier_calls", "other_processes"),
)

_SKU = ("device_name", "driver_version")

# The singular and the plural with which a headline counts each failing status.
_FAILURE_WORDS = {
    Status.FAIL: ("failure", "failures"),
    Status.CRASH: ("crash", "crashes"),
    Status.TIMEOUT: ("timeout", "timeouts"),
}


@dataclass(frozen=True)
class Summary:
    """The result of a run's own checks, without any comparison."""

    decision: Decision
    headline: str
    """The decision and the reason for it, with what limits it in parentheses."""
    tally: str
    """The number of rows with each status, followed by any caveats. Waived rows count apart."""
    by_suite: pd.DataFrame
    """The number of rows by suite and environment, with a column for each status that occurs."""
    by_sku: pd.DataFrame
    """The same counts by SKU and driver."""
    failures: pd.DataFrame
    """The failing rows that no known issue waives, each with its `cause`."""
    not_run: pd.DataFrame
    """The rows that neither passed nor failed, by `suite` and `status`: the number of `cases`, and
    the `message` of the first."""
    issues: list[IssueReport]
    complete: bool
    """Whether every planned row exists, and something passed in every environment on every SKU."""
    finished: bool = True
    """Like `complete`, but a case that failed counts as well as one that passed."""
    reference_failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Like `failures`, but those of references, which do not affect the decision."""
    waived: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Like `failures`, but those that are waived, each with the reason of its `known_issue`."""

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code


def in_suite_order(rows: pd.DataFrame, suites: Sequence[SuiteCount]) -> pd.DataFrame:
    """Sort rows in the order of the job's suites. Within a suite, the rows keep their order."""
    positions = {suite.name: position for position, suite in enumerate(suites)}
    return rows.sort_values("suite", key=lambda names: names.map(positions), kind="stable")


def status_counts(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Count the rows of each group by status. Groups are in the order of their first rows."""
    counts = rows.groupby([*by, "status"], sort=False).size().unstack(fill_value=0, sort=False)
    return pd.DataFrame(counts[[status.value for status in Status if status in counts]])


def summarize_rows_of(run: Manifest, rows: pd.DataFrame, missing: int) -> Summary:
    """Summarize a run's rows, with its known issues, its references and its suites' `skus`."""
    caveats = []
    if names := [quoted(suite.name) for suite in run.unmatched_suites]:
        suites = "suite" if len(names) == 1 else "suites"
        caveats.append(f"no SKU of the run matches the {suites} {listed(names)}")
    if run.idle_skus:
        caveats.append(f"no suite runs on {listed(sorted(run.idle_skus))}")
    ruled_out = is_ruled_out(rows, [run])
    return summarize(rows, missing, run.known_issues, run.references, ruled_out, caveats)


def summarize(
    rows: pd.DataFrame,
    missing: int = 0,
    known_issues: Sequence[KnownIssue] = (),
    references: References | None = None,
    ruled_out: "pd.Series[bool] | None" = None,
    caveats: Sequence[str] = (),
) -> Summary:
    """Summarize rows that have the `SUMMARY_COLUMNS`.

    `missing` is the number of planned rows that do not exist. With `known_issues`, the rows also
    need the `ISSUE_COLUMNS`, and with `references` they need `backend`. `ruled_out` marks the rows
    of suites that are limited to other SKUs. `caveats` are added to the headline and the tally.
    """
    failing = rows["status"].isin(FAILING)
    passed = rows["status"] == Status.PASS
    not_run = (
        rows.loc[~failing & ~passed, ["suite", "status", "message"]]
        .groupby(["suite", "status"], sort=False)["message"]
        .agg(message="first", cases="size")
        .reset_index()
    )
    judged = ~is_reference(rows, references or References())
    # A run is not complete if only its references passed.
    passed &= judged
    # A SKU need not run the suites of other SKUs, but the run must run something.
    expected = judged if ruled_out is None or ruled_out.all() else judged & ~ruled_out
    idle = _idle_environments(rows, passed, expected)

    waived, issues = _apply_issues(rows, known_issues)
    waived, unwaived = failing & waived, failing & ~waived
    complete = not (missing or idle) and bool(passed.any())
    decision = decide(failed=bool((unwaived & judged).any()), complete=complete)

    gaps = []
    if missing:
        gaps.append(f"{missing:,} planned {'result is' if missing == 1 else 'results are'} missing")
    if decision is Decision.INCOMPLETE and idle:
        where = f" in {', '.join(idle)}" if passed.any() else ""
        gaps.append(f"nothing was verified or timed{where}")
    if len(rows) and not expected.any():
        gaps.append("only references ran")
    notes = [*caveats, *_limits(rows, passed)]
    if excused := (unwaived & ~judged).sum():
        notes.insert(0, f"{excused:,} failing in a reference, which is not judged")
    remarks = [waived_count(int(waived.sum()))] * bool(waived.any()) + notes
    ran = (passed | failing) & judged
    headline = _headline(decision, rows.loc[ran, "status"], waived[ran], gaps, remarks)
    tally = "; ".join([_status_tally(rows["status"], waived), *gaps, *notes])

    with_causes = rows[failing].assign(cause=cause_of_failure)
    by_sku = status_counts(rows, list(_SKU)).rename_axis(["SKU", "driver"]).sort_index()
    finished = complete or not (missing or _idle_environments(rows, passed | failing, expected))
    known = with_causes[waived[failing]]
    return Summary(
        decision=decision,
        headline=headline,
        tally=tally,
        by_suite=status_counts(rows, ["suite", "environment"]),
        by_sku=by_sku,
        failures=with_causes[(unwaived & judged)[failing]],
        not_run=not_run,
        issues=issues,
        complete=complete,
        finished=finished,
        reference_failures=with_causes[(unwaived & ~judged)[failing]],
        waived=known.assign(known_issue=waiver_reasons(known, known_issues)),
    )


def _headline(
    decision: Decision,
    statuses: "pd.Series[str]",
    waived: "pd.Series[bool]",
    gaps: Sequence[str],
    remarks: Sequence[str],
) -> str:
    """Write a headline from the statuses of the judged rows that passed or failed."""
    scope, counts = counted(len(statuses), "result"), statuses[~waived].value_counts()
    aside, lacks = f" ({'; '.join(remarks)})" if remarks else "", "; ".join(gaps)
    if decision is Decision.PASS:
        return f"{decision.word}: no {'new ' if waived.any() else ''}failures in {scope}{aside}."
    if decision is Decision.INCOMPLETE:
        return f"{decision.word}: {lacks or 'there are no results'}{aside}."
    failures = [
        f"{counts[each]:,} {one if counts[each] == 1 else many}"
        for each, (one, many) in _FAILURE_WORDS.items()
        if counts.get(each)
    ]
    also = f" In addition, {lacks}." if lacks else ""
    return f"{decision.word}: {joined(failures)} in {scope}{aside}.{also}"


def _status_tally(statuses: "pd.Series[str]", waived: "pd.Series[bool]") -> str:
    """Count the rows by status. Those that are waived are counted apart."""
    groups = {"": statuses[~waived], " with a known issue": statuses[waived]}
    counts = {suffix: each.value_counts() for suffix, each in groups.items()}
    parts = (
        f"{each[status]:,} {status}{suffix}"
        for suffix, each in counts.items()
        for status in Status
        if each.get(status)
    )
    return ", ".join(parts) or "no results"


def _limits(rows: pd.DataFrame, passed: "pd.Series[bool]") -> Iterator[str]:
    """Yield the facts that limit what the rows that passed can show."""
    for column in ("verified", "timed"):
        if passed.any() and not rows.loc[passed, column].any():
            yield f"nothing was {column}"
    if partial := (rows.loc[passed, "exact_coverage"] < 1).sum():
        yield f"{partial:,} with a k so large that the exact pass covered only part of it"
    if shared := (rows["other_processes"] > 0).sum():
        yield f"{shared:,} shared the GPU with another process"
    if set(rows["device_kind"].dropna()) == {"cpu"}:
        yield "run on a CPU, not a GPU"


def _idle_environments(
    rows: pd.DataFrame, passed: "pd.Series[bool]", judged: "pd.Series[bool]"
) -> list[str]:
    """Return the environments in which none of the judged rows passed.

    If there are none, return each environment, SKU and driver in which nothing passed.
    """
    rows, passed = rows.loc[judged, ["environment", *_SKU]], passed[judged]
    names = rows["environment"]
    if idle := sorted(set(names.unique()) - set(names[passed].unique())):
        return idle
    groups = rows.assign(passed=passed).groupby(["environment", *_SKU]).any()
    return ["{} on {}, driver {}".format(*key) for key in groups.index[~groups["passed"]]]


def _apply_issues(
    rows: pd.DataFrame, issues: Sequence[KnownIssue]
) -> tuple["pd.Series[bool]", list[IssueReport]]:
    """Return whether each row is waived, and a report on each relevant issue."""
    waived, reports = pd.Series(False, rows.index), []
    verified = (rows["status"] == Status.PASS) & rows["verified"]
    for issue in issues:
        matched = waived_rows(issue, rows)
        waived |= matched
        # A single run cannot show that a case is no longer slower, for example.
        needs_comparison = set(issue.waives) & set(Flag) - {Flag.BROKEN, Flag.UNSUPPORTED}
        passing = 0 if needs_comparison else int((covered_rows(issue, rows) & verified).sum())
        if matched.any() or passing or issue.expired:
            reports.append(IssueReport(issue, int(matched.sum()), passing))
    return waived, reports
