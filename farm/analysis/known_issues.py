"""Applies known issues to the rows of a run and to the flags of a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from farm.analysis.derived_columns import SHORTHAND_COLUMNS, with_pads
from farm.model.case import Case
from farm.model.rules.known_issue import KnownIssue, MatchedValues
from farm.model.rules.patterns import full_version, in_range, kernel_matches, sku_matches
from farm.model.rules.verdict import OUTPUT_CHANGES, Flag, Verdict
from farm.model.run.packages import versions_in
from farm.model.run.result import FAILING, Status
from farm.model.scaling import SCALED_TYPES
from farm.model.text import counted

__all__ = [
    "ISSUE_COLUMNS",
    "IssueReport",
    "cause_of_failure",
    "covered_rows",
    "is_within_cap",
    "waive_flags",
    "waived_flags",
    "waived_rows",
]

# The columns that a known issue can match.
ISSUE_COLUMNS = (
    *Case._fields,
    *(
        "case_id",
        "job",
        "suite",
        "kernel",
        "device_name",
        "driver_version",
        "library_version",
        "library_package",
        "distributions",
    ),
)

# A known issue waives these flags under another name. For example, a case that is `broken` in one
# run is `failing` in the next, and the same known issue must waive both.
_WAIVED_AS = {
    Flag.FAILING.value: Flag.BROKEN.value,
    Flag.NOT_RUN.value: Flag.MISSING.value,
    Flag.RUN_SLOWER.value: Flag.SLOWER.value,
}


@dataclass(frozen=True)
class IssueReport:
    """The effect of one known issue on a run or a comparison."""

    issue: KnownIssue
    waived: int
    """The number of cases in which it waived something."""
    passing: int
    """The number of cases that it covers in which its fault was looked for and not found.

    That does not show a fix: the fault may never have occurred there, or the baseline may have it.
    """
    fixed: int = 0
    """The number of those cases that failed in the baseline, on the same SKU, as the issue says."""

    @property
    def text(self) -> str:
        issue = self.issue
        title = f"{issue.reason} ({issue.url})" if issue.url else issue.reason
        if issue.expired:
            return f"Known issue expired on {issue.expires}, and waives nothing: {title}"
        if self.waived:
            others = f" (not seen in {self.passing:,} more that it covers)" if self.passing else ""
            return f"Known issue in {counted(self.waived)}{others}: {title}"
        if self.fixed:
            return f"Known issue now passes in {counted(self.fixed)} that failed before: {title}"
        return f"Known issue waived nothing (`farm known-issues` shows if it is fixed): {title}"


def cause_of_failure(rows: pd.DataFrame) -> "pd.Series[str]":
    """Return each row's failed check, or its status if it has none."""
    return rows["failed_check"].fillna(rows["status"])


def waived_rows(issue: KnownIssue, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether the issue covers each row, and waives its failed check or its status."""
    return _has_named_failure(issue, rows) & covered_rows(issue, rows)


def _has_named_failure(issue: KnownIssue, rows: pd.DataFrame) -> "pd.Series[bool]":
    named = cause_of_failure(rows).isin(issue.waives)
    if Flag.BROKEN in issue.waives:
        named |= rows["status"].isin(FAILING)
    return named


def waive_flags(
    cases: pd.DataFrame, flags: pd.DataFrame, issues: Sequence[KnownIssue]
) -> tuple[pd.DataFrame, list[IssueReport]]:
    """Return a comparison's flags with a `known_issue` column, and a report on each relevant issue.

    The column has the reason of the first issue that waives the flag, or null.
    """
    reasons, reports = pd.Series(None, flags.index, dtype=str), []
    verified = (cases["status"] == Status.PASS) & cases["verified"].fillna(False)
    # The cases in which each fault would have been detected. Any other fault needs `verified`.
    checked: dict[str, pd.Series[bool]] = {
        Flag.SLOWER: cases["time_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        Flag.HOST_SLOWER: cases["host_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        Flag.LESS_ACCURATE: verified & cases["base_frobenius_error"].notna(),
        **dict.fromkeys(OUTPUT_CHANGES, cases["bits_compared"]),
    }
    for issue in issues:
        scope, waived = covered_rows(issue, cases), waived_flags(issue, cases, flags)
        reasons[waived & reasons.isna()] = issue.reason
        pairs = flags["pair"][waived].unique()
        clean = scope & ~cases.index.isin(pairs)
        for name in issue.waives:
            clean &= checked.get(name, verified)
        if len(pairs) or clean.any() or issue.expired:
            old = cases.loc[clean, ["base_status", "base_failed_check"]]
            fixed = _has_named_failure(issue, old.set_axis(["status", "failed_check"], axis=1))
            reports.append(IssueReport(issue, len(pairs), int(clean.sum()), int(fixed.sum())))
    return flags.assign(known_issue=reasons), reports


def waived_flags(issue: KnownIssue, cases: pd.DataFrame, flags: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether the issue waives each flag.

    `flags` has the `flag`, its `factor`, and the `pair`, which is a label in `cases`.
    """
    names = flags["flag"].replace(_WAIVED_AS)
    failure = flags["pair"].map(cause_of_failure(cases)).where(names == Flag.BROKEN)
    is_slowdown = names.isin([Flag.SLOWER, Flag.HOST_SLOWER])
    return (
        (names.isin(issue.waives) | failure.isin(issue.waives))
        & (~is_slowdown | is_within_cap(issue, flags["factor"]))
        & flags["pair"].isin(cases.index[covered_rows(issue, cases)])
    )


def is_within_cap(issue: KnownIssue, ratios: "pd.Series[float]") -> "pd.Series[bool]":
    """Return whether each ratio of times is small enough for the issue to waive it."""
    return ~(ratios > 1 + (issue.max_slowdown or np.inf))


def covered_rows(issue: KnownIssue, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each row matches all of the issue's conditions, whatever its status is.

    A missing value, such as an unknown kernel, does not match. An expired issue matches nothing.
    """
    found = rows["suite"].isin(issue.suites) if issue.suites else pd.Series(True, rows.index)
    # Jobs and policies reject such an issue, but a stored manifest may have one.
    found &= not (issue.matches_everything or issue.expired)
    if issue.case_ids:
        # An issue may list thousands of ids, so they are looked up by length.
        prefixes = (rows["case_id"].str[:length] for length in set(map(len, issue.case_ids)))
        found &= np.any([each.isin(issue.case_ids) for each in prefixes], axis=0)
    if issue.job is not None:
        found &= rows["job"] == issue.job
    for axis, values in issue.axes.items():
        found &= _axis_matches(rows, axis, values)
    if issue.skus:
        found &= _satisfies(
            rows, ["device_name"], lambda name: any(sku_matches(sku, name) for sku in issue.skus)
        )
    if issue.kernel:
        found &= _satisfies(rows, ["kernel"], partial(kernel_matches, issue.kernel))
    if issue.driver:
        found &= _satisfies(rows, ["driver_version"], partial(in_range, issue.driver))
    if versions := issue.library:
        columns = ["library_version", "library_package"]
        found &= _satisfies(
            rows, columns, lambda *library: in_range(versions, full_version(*library))
        )
    for name, wanted in issue.distributions.items():
        found &= _satisfies(rows, ["distributions"], partial(_has_package, name, wanted))
    return found


def _has_package(name: str, wanted: str, distributions: str) -> bool:
    return in_range(wanted, versions_in(distributions).get(name, ""))


def _axis_matches(rows: pd.DataFrame, axis: str, values: MatchedValues) -> "pd.Series[bool]":
    if axis == "shape":
        shapes = [tuple(map(int, str(e).split("x"))) for e in values.listed if "x" in str(e)]
        sizes = pd.MultiIndex.from_frame(rows[["m", "n", "k"]])
        return rows["modes"].isin(values.listed) | (sizes.isin(shapes) if shapes else False)
    if axis in ("alpha", "beta"):
        return (rows[axis] + 1j * rows[f"{axis}_imag"]).isin(list(map(complex, values.listed)))
    if axis in ("dtype", "b_dtype"):
        stored = rows[axis].mask(rows[axis] == "same", rows["dtype"])
        scaled = [" ".join(pair) for name, pair in SCALED_TYPES.items() if name in values.listed]
        return stored.isin(values.listed) | (stored + " " + rows["scaling"]).isin(scaled)
    columns = (with_pads(rows) if axis == "pad" else rows)[SHORTHAND_COLUMNS.get(axis, [axis])]
    found = columns.isin(values.listed)
    for start, stop, step in values.ranges:
        found |= (columns >= start) & (columns < stop) & ((columns - start) % step == 0)
    return found.all(axis=1).astype(bool)


def _satisfies(
    rows: pd.DataFrame, columns: Sequence[str], test: Callable[..., bool]
) -> "pd.Series[bool]":
    """Return whether each row passes a test of these columns. It runs once per distinct value."""
    groups = rows.groupby(list(columns), dropna=False, sort=False)
    distinct = groups.head(1)[list(columns)].itertuples(index=False)
    answers = np.array([isinstance(each[0], str) and test(*each) for each in distinct], bool)
    return pd.Series(answers[groups.ngroup()], rows.index)
