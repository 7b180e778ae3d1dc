"""Two sides compared: verdicts, what gates, and what it all amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from farm.analysis.causes import CAUSE_COLUMNS, cause_of
from farm.analysis.differences import Difference, differences, surprise
from farm.analysis.findings import Finding, group_findings
from farm.analysis.flags import error_growth, raise_flags, verdicts_of
from farm.analysis.pairing import pair_up
from farm.analysis.sides import Side
from farm.analysis.speed import FALSE_ALARMS, judge_speed
from farm.analysis.waivers import IssueReport, cause_of_failure, covered
from farm.model.errors import ExitCode
from farm.model.known_issue import KnownIssue
from farm.model.result import Status
from farm.model.verdict import Criteria, Flag, Verdict

__all__ = ["Comparison", "compare_sides"]

_FAILURES = (Flag.BROKEN, Flag.FAILING)
_GATING = (*_FAILURES, Flag.LESS_ACCURATE, Flag.SLOWER, Flag.HOST_SLOWER)

_WORDS = {
    ExitCode.OK: "No regression found",
    ExitCode.FAILED: "Failed",
    ExitCode.INCOMPLETE: "Incomplete",
}


@dataclass(frozen=True)
class Comparison:
    base: Side
    candidate: Side
    criteria: Criteria
    cases: pd.DataFrame
    """A row a pair: the columns of `Pairs.cases` and `judge_speed`, `verdict` and `gates`."""
    flags: pd.DataFrame
    """A row a flag: `pair`, `flag`, `factor`, `cause`, `known_issue` and `gates`."""
    issues: list[IssueReport]
    differences: list[Difference]
    warnings: list[str]
    notes: list[str]
    partial: bool = False
    """The candidate was meant to lack cases, so those that it lacks leave it complete."""

    @cached_property
    def findings(self) -> list[Finding]:
        return group_findings(self.cases, self.flags)

    @cached_property
    def suites(self) -> pd.DataFrame:
        """By SKU and suite: geometric means of the ratios, and a count of each verdict."""
        cases, by = self.cases, ["device_name", "suite"]
        table = cases.groupby(by, sort=False).size().to_frame("cases")
        for column in ("ratio", "host_ratio"):
            weight = cases["weight"].fillna(1.0).where(cases[column].notna())
            terms = cases[by].assign(weight=weight, term=weight * np.log(cases[column]))
            sums = terms.groupby(by).sum()
            table[column] = np.exp(sums["term"] / sums["weight"])
        counts = cases.groupby([*by, "verdict"]).size().unstack(fill_value=0)
        return table.join(counts[[each.value for each in Verdict if each in counts]]).reset_index()

    def unwaived(self, flag: Flag) -> pd.DataFrame:
        """The cases that have this flag."""
        flags = self.flags
        return self.cases.loc[
            flags.loc[(flags["flag"] == flag) & flags["known_issue"].isna(), "pair"]
        ]

    @cached_property
    def gaps(self) -> list[str]:
        """Why the comparison is incomplete."""
        cases, gaps = self.cases, []
        missing = self.unwaived(Flag.MISSING)
        if lacking := len(missing[missing["status"].notna()] if self.partial else missing):
            gaps.append(f"the candidate lacks {lacking:,} of the baseline's cases")
        passing = cases["status"] == Status.PASS
        if not (passing & (cases["base_status"] == Status.PASS)).any():
            gaps.append("no case passed on both sides")
        limit, open_cases = self.criteria.max_inconclusive, len(self.unwaived(Flag.INCONCLUSIVE))
        if limit is not None and open_cases > limit * passing.sum():
            gaps.append(f"more than {limit * 100:g}% are inconclusive")
        return gaps

    @property
    def exit_code(self) -> ExitCode:
        if self.cases["gates"].any():
            return ExitCode.FAILED
        return ExitCode.INCOMPLETE if self.gaps else ExitCode.OK

    @property
    def headline(self) -> str:
        word = _WORDS[self.exit_code]
        return f"{word}: {'; '.join([self.tally, *self.gaps])}."

    @property
    def tally(self) -> str:
        cases, flags = self.cases, self.flags
        kinds = cases["verdict"].copy()
        unchanged = kinds.isin([Verdict.SAME, Verdict.NEW])
        kinds[unchanged & kinds.index.isin(flags["pair"][flags["flag"] == Flag.FAILING])] = (
            "failing"
        )
        kinds[flags["pair"][flags["flag"] == Flag.NOT_RUN]] = "not run"
        tally = kinds.value_counts()
        names = [name for name in ("failing", *Verdict, "not run") if name in tally]
        notes = [
            ", ".join(f"{tally[name]:,} {name.replace('_', ' ')}" for name in names) or "no cases"
        ]
        if changed := (flags["flag"] == Flag.BITS_CHANGED).sum():
            notes.append(f"{changed:,} with other bits")
        if waived := flags.loc[flags["known_issue"].notna(), "pair"].nunique():
            notes.append(f"{waived:,} with a known issue")
        verified = cases["verified"][cases["status"] == Status.PASS]
        if len(verified) and not verified.any():
            notes.append("nothing was verified")
        if set(cases["device_kind"].dropna().unique()) == {"cpu"}:
            notes.append("on a CPU, not a GPU")
        return "; ".join(notes)


def compare_sides(
    base: Side,
    candidate: Side,
    criteria: Criteria,
    known_issues: Sequence[KnownIssue] = (),
    *,
    across: str | None = None,
    partial: bool = False,
    among: int = 1,
) -> Comparison:
    """`among` is the number of comparisons that share the allowance for false alarms."""
    found = differences(base.stacks, candidate.stacks)
    new_drivers = {each.sku for each in found if each.aspect == "driver"}
    pairs = pair_up(base, candidate, across)
    speed = judge_speed(pairs, criteria, new_drivers, FALSE_ALARMS / among)
    cases = pd.concat([pairs.cases, speed], axis=1).assign(failure=cause_of_failure(pairs.cases))
    raised = raise_flags(cases, criteria, FALSE_ALARMS / among)
    flags, issues = _waive(cases, _explained(cases, raised), known_issues)
    gating = (*_GATING, Flag.BITS_CHANGED) if criteria.gate_bits else _GATING
    flags["gates"] = flags["flag"].isin(gating) & flags["known_issue"].isna()
    cases["verdict"] = verdicts_of(raised)
    cases["gates"] = cases.index.isin(flags.loc[flags["gates"], "pair"])
    one_environment = set(base.stacks["environment"]) == set(candidate.stacks["environment"])
    asked = (base.asked | candidate.asked | {across or ""}) - (
        {"environment"} if one_environment else set()
    )
    warnings = list(filter(None, [surprise(found, asked)]))
    notes = [*base.notes, *candidate.notes, *pairs.notes]
    partial = partial or across is not None
    return Comparison(
        base, candidate, criteria, cases, flags, issues, found, warnings, notes, partial
    )


def _explained(cases: pd.DataFrame, raised: pd.DataFrame) -> pd.DataFrame:
    factors = {
        Flag.SLOWER: cases["ratio"],
        Flag.FASTER: 1 / cases["ratio"],
        Flag.HOST_SLOWER: cases["host_ratio"],
        Flag.LESS_ACCURATE: error_growth(cases),
    }
    records = []
    for flag in (flag for flag in Flag if raised[flag].any()):
        flagged = cases[CAUSE_COLUMNS].assign(factor=factors.get(flag, np.nan))[raised[flag]]
        columns = (flagged[column].tolist() for column in CAUSE_COLUMNS)
        for pair, factor, *values in zip(flagged.index, flagged["factor"], *columns, strict=True):
            records.append((pair, flag.value, factor, *cause_of(flag, values)))
    kinds = {
        "pair": int,
        "flag": str,
        "factor": float,
        "cause_kind": str,
        "cause": str,
        "distinct": bool,
    }
    return pd.DataFrame(records, columns=list(kinds)).astype(kinds)


def _waive(
    cases: pd.DataFrame, flags: pd.DataFrame, issues: Sequence[KnownIssue]
) -> tuple[pd.DataFrame, list[IssueReport]]:
    """Each flag gets the reason of the first known issue that waives it."""
    reasons, reports = pd.Series(None, flags.index, dtype=str), []
    failure = flags["pair"].map(cases["failure"]).where(flags["flag"].isin(_FAILURES))
    both = (cases["status"] == Status.PASS) & (cases["base_status"] == Status.PASS)
    verified = (cases["status"] == Status.PASS) & cases["verified"].fillna(False)
    # Where each fault would have shown, had it been there.
    looked_for: dict[str, pd.Series[bool]] = {
        Flag.SLOWER: cases["time_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        Flag.HOST_SLOWER: cases["host_verdict"].isin([Verdict.SAME, Verdict.FASTER]),
        **dict.fromkeys([Flag.LESS_ACCURATE, Flag.BITS_CHANGED], both & verified),
    }
    for issue in issues:
        scope = covered(issue, cases)
        named = flags["flag"].replace(Flag.NOT_RUN.value, Flag.MISSING.value).isin(
            issue.waives
        ) | failure.isin(issue.waives)
        waived = named & flags["pair"].isin(cases.index[scope])
        reasons[waived & reasons.isna()] = issue.reason
        clean = scope & ~cases.index.isin(flags.loc[waived, "pair"])
        for name in issue.waives:
            clean &= looked_for.get(name, verified)
        if waived.any() or clean.any():
            reports.append(
                IssueReport(issue, flags.loc[waived, "pair"].nunique(), int(clean.sum()))
            )
    return flags.assign(known_issue=reasons), reports
