"""Which case of the baseline each case of the candidate is held against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis.compare.across import split_across
from farm.analysis.compare.side import PROBLEM, TIMING_MODE, Side
from farm.analysis.known_issues import waived_rows
from farm.model.case import Case
from farm.model.rules.known_issue import KnownIssue
from farm.model.run.result import FAILING, Status

__all__ = ["CasePairs", "pair_up"]

# When several runs hold a case, the row of highest rank speaks for it. The baseline shows its best
# and the candidate its worst, so that a flaky run on either side hides nothing.
_BASE_RANKS = {Status.UNSUPPORTED: 4, **dict.fromkeys(FAILING, 8), Status.PASS: 12}
_CANDIDATE_RANKS = {Status.PASS: 4, Status.UNSUPPORTED: 8, **dict.fromkeys(FAILING, 12)}
_UNWAIVED_RANK = 16

# A case that only the baseline has is still named and placed, and has the candidate's versions.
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
_VERSIONS = ["driver_version", "library_version", "library_package"]

_OF_BASE = [
    *("own", "case_id", *PROBLEM, "status", "failed_check", "message", "verified"),
    *("frobenius_error", "digest", "kernel", "grid", "sm_clock_mhz", "device_uuid"),
]


@dataclass(frozen=True)
class CasePairs:
    cases: pd.DataFrame
    """The candidate's columns, some of the baseline's with `base_` before them, and `both_pass`."""
    sides: list[Side]
    """With the rows that take part. Those of one case share a number, `own`."""
    notes: list[str]


def pair_up(
    base: Side, candidate: Side, issues: Sequence[KnownIssue], across: str | None = None
) -> CasePairs:
    rows = [_placed(side) for side in (base, candidate)]
    notes = []
    if across:
        rows, note = split_across(rows[0], rows[1], across)
        notes.append(note)
    rows = _numbered(rows, "match" if across else "case_id")
    old, new = _best(rows[0]).reset_index(drop=True), _worst(rows[1], issues).reset_index(drop=True)
    partners = pd.Index(old["match"]).get_indexer(pd.Index(new["match"]))
    cases = new.join(old[_OF_BASE].reindex(partners).set_axis(new.index).add_prefix("base_"))
    if len(lone := old[~old.index.isin(partners)]):
        stack = ["device_name", "backend"]
        versions = new.dropna(subset="driver_version").drop_duplicates(stack).set_index(stack)
        lone = lone[_IDENTITY].join(lone[_OF_BASE].add_prefix("base_"))
        cases = pd.concat([cases, lone.join(versions[_VERSIONS], on=stack)], ignore_index=True)
    cases["both_pass"] = (cases["status"] == Status.PASS) & (cases["base_status"] == Status.PASS)
    return CasePairs(cases, [replace(base, rows=rows[0]), replace(candidate, rows=rows[1])], notes)


def _placed(side: Side) -> pd.DataFrame:
    """A skipped case has no device, and is counted with its run's."""
    rows = side.rows
    first = side.stacks.drop_duplicates("run_id").set_index("run_id")
    for column, nothing in (("device_name", "no device"), ("method_version", 0)):
        if rows[column].hasnans:
            filled = rows[column].fillna(rows["run_id"].map(first[column].dropna()))
            rows = rows.assign(**{column: filled.fillna(nothing)})
    return rows


def _numbered(sides: list[pd.DataFrame], partner: str) -> list[pd.DataFrame]:
    """Adds a number for each case, `own`, and one that partners share, `match`."""
    both = pd.concat(rows[list({*TIMING_MODE, "case_id", partner})] for rows in sides)
    own = both.groupby([*TIMING_MODE, "case_id"], sort=False).ngroup().to_numpy()
    match = (
        own if partner == "case_id" else both.groupby([*TIMING_MODE, partner]).ngroup().to_numpy()
    )
    parts = slice(len(sides[0])), slice(len(sides[0]), None)
    return [
        rows.assign(own=own[part], match=match[part])
        for rows, part in zip(sides, parts, strict=True)
    ]


def _best(rows: pd.DataFrame) -> pd.DataFrame:
    return rows if rows["own"].is_unique else _highest(rows, _ranks(rows, _BASE_RANKS))


def _worst(rows: pd.DataFrame, issues: Sequence[KnownIssue]) -> pd.DataFrame:
    if rows["own"].is_unique:
        return rows
    unwaived = rows["status"].isin([*FAILING, Status.UNSUPPORTED])
    for issue in issues:
        unwaived &= ~waived_rows(issue, rows)
    # Below 1, so that it only orders rows of one rank.
    error = rows["frobenius_error"].rank(pct=True).fillna(0) / 2
    bits = rows.groupby(["own", "seed"])["digest"].transform("nunique")
    rows = rows.assign(digest=rows["digest"].mask(bits > 1, "several"))
    return _highest(rows, _ranks(rows, _CANDIDATE_RANKS) + _UNWAIVED_RANK * unwaived + error)


def _ranks(rows: pd.DataFrame, by_status: dict[Status, int]) -> "pd.Series[float]":
    ranks = rows["status"].map(by_status).fillna(0) + 2 * rows["verified"] + rows["timed"]
    return ranks.astype(float)


def _highest(rows: pd.DataFrame, ranks: "pd.Series[float]") -> pd.DataFrame:
    """Of equals, the newest."""
    ranked = rows["own"].loc[ranks.sort_values(kind="stable").index]
    return rows.loc[ranked.drop_duplicates(keep="last").index.sort_values()]
