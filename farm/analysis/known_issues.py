"""What a known issue waives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from farm.analysis.derived_columns import SHORTHAND_COLUMNS, with_pads
from farm.model.case import Case
from farm.model.rules.known_issue import KnownIssue, MatchedValues
from farm.model.rules.patterns import full_version, in_range, kernel_matches, sku_matches
from farm.model.rules.verdict import Flag, Verdict
from farm.model.run.result import FAILING, Status
from farm.model.text import counted

__all__ = [
    "ISSUE_COLUMNS",
    "IssueReport",
    "cause_of_failure",
    "covered",
    "waive_flags",
    "waived_rows",
]

ISSUE_COLUMNS = (
    *Case._fields,
    *(
        "job",
        "suite",
        "kernel",
        "device_name",
        "driver_version",
        "library_version",
        "library_package",
    ),
)

# What a known issue calls these flags: a case that was broken yesterday is failing today.
_WAIVED_AS = {Flag.FAILING.value: Flag.BROKEN.value, Flag.NOT_RUN.value: Flag.MISSING.value}


@dataclass(frozen=True)
class IssueReport:
    issue: KnownIssue
    waived: int
    passing: int
    """Cases that it covers, and in which the fault was looked for and not found."""

    @property
    def text(self) -> str:
        if not self.waived:
            return f"Known issue now passes, in {counted(self.passing)}: {self.issue.reason}"
        others = f" ({self.passing:,} more that it covers pass)" if self.passing else ""
        return f"Known issue, in {counted(self.waived)}{others}: {self.issue.reason}"


def cause_of_failure(rows: pd.DataFrame) -> "pd.Series[str]":
    """The failed check, or else the status."""
    return rows["failed_check"].fillna(rows["status"])


def waived_rows(issue: KnownIssue, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Those that failed or were refused in a way that it waives."""
    named = cause_of_failure(rows).isin(issue.waives)
    if Flag.BROKEN in issue.waives:
        named |= rows["status"].isin(FAILING)
    return named & covered(issue, rows)


def waive_flags(
    cases: pd.DataFrame, flags: pd.DataFrame, issues: Sequence[KnownIssue]
) -> tuple[pd.DataFrame, list[IssueReport]]:
    """Each flag of a comparison gets the reason of the first `known_issue` that waives it."""
    reasons, reports = pd.Series(None, flags.index, dtype=str), []
    names = flags["flag"].replace(_WAIVED_AS)
    failure = flags["pair"].map(cases["failure"]).where(names == Flag.BROKEN)
    verified = (cases["status"] == Status.PASS) & cases["verified"].fillna(False)
    # Where each fault would have shown, had it been there.
    looked_for: dict[str, pd.Series[bool]] = {
        Flag.SLOWER: cases["time_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        Flag.HOST_SLOWER: cases["host_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        Flag.LESS_ACCURATE: verified & cases["base_frobenius_error"].notna(),
        Flag.BITS_CHANGED: cases["bits_compared"],
    }
    for issue in issues:
        scope = covered(issue, cases)
        named = names.isin(issue.waives) | failure.isin(issue.waives)
        waived = named & flags["pair"].isin(cases.index[scope])
        reasons[waived & reasons.isna()] = issue.reason
        pairs = flags["pair"][waived].unique()
        clean = scope & ~cases.index.isin(pairs)
        for name in issue.waives:
            clean &= looked_for.get(name, verified)
        if len(pairs) or clean.any():
            reports.append(IssueReport(issue, len(pairs), int(clean.sum())))
    return flags.assign(known_issue=reasons), reports


def covered(issue: KnownIssue, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Whatever became of the cases. What is not known of one, such as its kernel, is no match."""
    found = rows["suite"].isin(issue.suites) if issue.suites else pd.Series(True, rows.index)
    if issue.job is not None:
        found &= rows["job"] == issue.job
    for axis, values in issue.axes.items():
        found &= _has(rows, axis, values)
    if issue.skus:
        found &= _where(
            rows, ["device_name"], lambda name: any(sku_matches(sku, name) for sku in issue.skus)
        )
    if issue.kernel:
        found &= _where(rows, ["kernel"], partial(kernel_matches, issue.kernel))
    if issue.driver:
        found &= _where(rows, ["driver_version"], partial(in_range, issue.driver))
    if versions := issue.library:
        columns = ["library_version", "library_package"]
        found &= _where(rows, columns, lambda *library: in_range(versions, full_version(*library)))
    return found


def _has(rows: pd.DataFrame, axis: str, values: MatchedValues) -> "pd.Series[bool]":
    if axis == "shape":
        shapes = [tuple(map(int, str(e).split("x"))) for e in values.listed if "x" in str(e)]
        sizes = pd.MultiIndex.from_frame(rows[["m", "n", "k"]])
        return rows["modes"].isin(values.listed) | (sizes.isin(shapes) if shapes else False)
    if axis in ("alpha", "beta"):
        return (rows[axis] + 1j * rows[f"{axis}_imag"]).isin(list(map(complex, values.listed)))
    if axis == "b_dtype":
        return rows[axis].mask(rows[axis] == "same", rows["dtype"]).isin(values.listed)
    columns = (with_pads(rows) if axis == "pad" else rows)[SHORTHAND_COLUMNS.get(axis, [axis])]
    found = columns.isin(values.listed)
    for start, stop, step in values.ranges:
        found |= (columns >= start) & (columns < stop) & ((columns - start) % step == 0)
    return found.all(axis=1).astype(bool)


def _where(
    rows: pd.DataFrame, columns: Sequence[str], test: Callable[..., bool]
) -> "pd.Series[bool]":
    """The test is made once for each distinct value."""
    groups = rows.groupby(list(columns), dropna=False, sort=False)
    distinct = groups.head(1)[list(columns)].itertuples(index=False)
    answers = np.array([isinstance(each[0], str) and test(*each) for each in distinct], bool)
    return pd.Series(answers[groups.ngroup()], rows.index)
