"""Pairs each case of the candidate with the case of the baseline that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis.compare.across import split_across
from farm.analysis.compare.side import PROBLEM_KEY, TIMING_MODE, Side
from farm.analysis.kernel_names import lacks_names
from farm.analysis.known_issues import waived_rows
from farm.model.case import Case
from farm.model.rules.known_issue import KnownIssue
from farm.model.run.result import FAILING, Status

__all__ = ["CasePairs", "pair_cases"]

# If a side has several rows for a case, the row with the highest rank represents it. That is the
# baseline's best result and the candidate's worst, so that a flaky run cannot hide a regression.
_BASE_RANKS = {Status.UNSUPPORTED: 4, **dict.fromkeys(FAILING, 8), Status.PASS: 12}
_CANDIDATE_RANKS = {Status.PASS: 4, Status.UNSUPPORTED: 8, **dict.fromkeys(FAILING, 12)}
_UNWAIVED_RANK = 16

# A case that only the baseline has takes its identity from the baseline. It takes its versions from
# the candidate, because known issues are matched with those.
_IDENTITY = [
    *TIMING_MODE,
    "device_kind",
    "job",
    "case_id",
    "name",
    "suite",
    "weight",
    *Case._fields,
]
_VERSIONS = ["driver_version", "library_version", "library_package", "distributions"]

_BASE_COLUMNS = [
    *("own", "case_id", *PROBLEM_KEY, "status", "failed_check", "message", "verified"),
    *("frobenius_error", "digest", "kernel", "grid", "sm_clock_mhz", "device_uuid"),
    *("library_build_id", "time_us", "gbps", "special_values"),
]


@dataclass(frozen=True)
class CasePairs:
    """The cases of two sides, paired. A case that only one side has is a pair too."""

    cases: pd.DataFrame
    """One row per pair: the candidate's columns, some of the baseline's with the prefix `base_`,
    `both_pass`, and `kernel_changed`, which includes a change of grid."""
    sides: list[Side]
    """The baseline and the candidate, with only the rows that take part. The rows of one case in
    one timing mode have the same number in the column `own`."""
    notes: list[str]


def pair_cases(
    base: Side, candidate: Side, issues: Sequence[KnownIssue], across: str | None = None
) -> CasePairs:
    """Pair the cases that have the same id, or those that differ only in the axis `across`."""
    rows = [_with_timing_mode(side) for side in (base, candidate)]
    notes = []
    if across:
        rows, note = split_across(rows[0], rows[1], across)
        notes.append(note)
    rows = _with_case_numbers(rows, "match" if across else "case_id")
    old = _best_rows(rows[0]).reset_index(drop=True)
    new = _worst_rows(rows[1], issues).reset_index(drop=True)
    partners = pd.Index(old["match"]).get_indexer(pd.Index(new["match"]))
    cases = new.join(old[_BASE_COLUMNS].reindex(partners).set_axis(new.index).add_prefix("base_"))
    if (unmatched := ~old.index.isin(partners)).any():
        key, missing = ["device_name", "backend"], old[unmatched]
        versions = new.dropna(subset="driver_version").drop_duplicates(key).set_index(key)
        missing = missing[_IDENTITY].join(missing[_BASE_COLUMNS].add_prefix("base_"))
        cases = pd.concat([cases, missing.join(versions[_VERSIONS], on=key)], ignore_index=True)
    cases["both_pass"] = (cases["status"] == Status.PASS) & (cases["base_status"] == Status.PASS)
    names_differ, grids_differ = (
        cases[f"base_{column}"].fillna("") != cases[column].fillna("")
        for column in ("kernel", "grid")
    )
    unnamed = lacks_names(cases["base_kernel"]) | lacks_names(cases["kernel"])
    cases["kernel_changed"] = (names_differ & ~unnamed) | grids_differ
    return CasePairs(cases, [replace(base, rows=rows[0]), replace(candidate, rows=rows[1])], notes)


def _with_timing_mode(side: Side) -> pd.DataFrame:
    """Return the side's rows. A skipped case has no device, so it takes that of its run."""
    rows = side.rows
    for column, fallback in (("device_name", "no device"), ("method_version", 0)):
        if rows[column].hasnans:
            of_run = side.stacks.drop_duplicates("run_id").set_index("run_id")[column].dropna()
            filled = rows[column].fillna(rows["run_id"].map(of_run))
            rows = rows.assign(**{column: filled.fillna(fallback)})
    return rows


def _with_case_numbers(sides: list[pd.DataFrame], pair_by: str) -> list[pd.DataFrame]:
    """Add `own`, which numbers the cases, and `match`, which is equal for the rows to be paired."""
    both = pd.concat(rows[list({*TIMING_MODE, "case_id", pair_by})] for rows in sides)
    own = both.groupby([*TIMING_MODE, "case_id"], sort=False).ngroup().to_numpy()
    match = (
        own if pair_by == "case_id" else both.groupby([*TIMING_MODE, pair_by]).ngroup().to_numpy()
    )
    parts = slice(len(sides[0])), slice(len(sides[0]), None)
    return [
        rows.assign(own=own[part], match=match[part])
        for rows, part in zip(sides, parts, strict=True)
    ]


def _best_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the best row of each case."""
    return rows if rows["own"].is_unique else _highest_ranked(rows, _ranks(rows, _BASE_RANKS))


def _worst_rows(rows: pd.DataFrame, issues: Sequence[KnownIssue]) -> pd.DataFrame:
    """Return the worst row of each case. If its rows differ in output bits, the digest says so."""
    if rows["own"].is_unique:
        return rows
    unwaived = rows["status"].isin([*FAILING, Status.UNSUPPORTED])
    for issue in issues:
        unwaived &= ~waived_rows(issue, rows)
    # This term is below 1, so it only breaks ties, in favor of the larger error.
    error = rows["frobenius_error"].rank(pct=True).fillna(0) / 2
    digests = rows.groupby(["own", "seed"])["digest"].transform("nunique")
    rows = rows.assign(digest=rows["digest"].mask(digests > 1, "several"))
    return _highest_ranked(rows, _ranks(rows, _CANDIDATE_RANKS) + _UNWAIVED_RANK * unwaived + error)


def _ranks(rows: pd.DataFrame, by_status: dict[Status, int]) -> "pd.Series[float]":
    """Rank rows by status, then by whether they were verified, then by whether they were timed."""
    ranks = rows["status"].map(by_status).fillna(0) + 2 * rows["verified"] + rows["timed"]
    return ranks.astype(float)


def _highest_ranked(rows: pd.DataFrame, ranks: "pd.Series[float]") -> pd.DataFrame:
    """Return the row of each case that has the highest rank. In a tie, return the newest."""
    ranked = rows["own"].loc[ranks.sort_values(kind="stable").index]
    return rows.loc[ranked.drop_duplicates(keep="last").index.sort_values()]
