"""Two sides compared: verdicts, what gates, and what it all amounts to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from farm.analysis.compare.causes import CAUSE_COLUMNS, cause_of
from farm.analysis.compare.findings import Finding, group_findings
from farm.analysis.compare.fingerprints import Difference, differences, surprise
from farm.analysis.compare.flags import bits_compared, error_growth, raise_flags, verdicts_of
from farm.analysis.compare.pairing import pair_up
from farm.analysis.compare.samples import gather
from farm.analysis.compare.side import Side
from farm.analysis.compare.speed import FALSE_ALARMS, judge_speed
from farm.analysis.compare.workloads import WorkloadChange, workload_changes
from farm.analysis.known_issues import IssueReport, cause_of_failure, waive_flags
from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, decide
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria, Flag, Verdict
from farm.model.run.result import FAILING, Status
from farm.model.text import counted

__all__ = ["Comparison", "compare_sides"]

_GATING = (Flag.BROKEN, Flag.FAILING, Flag.LESS_ACCURATE, Flag.SLOWER, Flag.HOST_SLOWER)

_IN_PLACE_OF_VERDICTS = (Flag.FAILING, Flag.UNSUPPORTED, Flag.NOT_RUN)
_OUTCOMES = [str(each) for each in (Flag.FAILING, *Verdict, Flag.UNSUPPORTED, Flag.NOT_RUN)]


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
    of_canary: bool = False
    """It holds two drivers of one run against each other."""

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
        counts = cases[by].assign(outcome=self.outcomes).value_counts().unstack(fill_value=0)
        return table.join(counts[[name for name in _OUTCOMES if name in counts]]).reset_index()

    @cached_property
    def workloads(self) -> list[WorkloadChange]:
        runs = self.candidate.runs
        jobs = {run.job for run in runs if any(suite.weighted for suite in run.suites)}
        return workload_changes(self.cases, jobs)

    def unwaived(self, flag: Flag) -> pd.DataFrame:
        """The cases that have this flag."""
        return self.cases.loc[self._flagged(flag)]

    def _flagged(self, flag: Flag) -> "pd.Series[int]":
        flags = self.flags
        return flags.loc[(flags["flag"] == flag) & flags["known_issue"].isna(), "pair"]

    @cached_property
    def lacking(self) -> pd.DataFrame:
        """The baseline's cases that the candidate owes."""
        missing = self.unwaived(Flag.MISSING)
        return missing[missing["status"].notna()] if self.partial else missing

    @cached_property
    def gaps(self) -> list[str]:
        """Why the comparison is incomplete."""
        cases, gaps = self.cases, []
        if lacking := len(self.lacking):
            gaps.append(f"the candidate lacks {lacking:,} of the baseline's cases")
        if not cases["both_pass"].any():
            gaps.append("no case passed on both sides")
        # A CPU's times seldom settle between runs, and its comparisons would never be complete.
        timed = cases["time_verdict"][
            cases["timed"].fillna(False) & (cases["device_kind"] == "gpu")
        ]
        undecided = (timed == Verdict.INCONCLUSIVE).sum()
        if self.criteria.max_inconclusive is None and undecided == timed.count() > 0:
            gaps.append("no time could be judged")
        return gaps + self.inconclusive_gaps() + self.bit_gaps + self.store_gaps

    def inconclusive_gaps(self, suites: Collection[str] | None = None) -> list[str]:
        """Apply `max_inconclusive` to the passing cases of these suites, or of all suites."""
        cases = self.cases if suites is None else self.cases[self.cases["suite"].isin(suites)]
        inconclusive = int(self._flagged(Flag.INCONCLUSIVE).isin(cases.index).sum())
        passing, limit = int((cases["status"] == Status.PASS).sum()), self.criteria.max_inconclusive
        if limit is None or inconclusive <= limit * passing:
            return []
        return [f"{inconclusive:,} of {counted(passing)} inconclusive, over {limit * 100:g}%"]

    @property
    def store_gaps(self) -> list[str]:
        return list(dict.fromkeys([*self.base.gaps, *self.candidate.gaps]))

    @property
    def bit_gaps(self) -> list[str]:
        unseen = (self.cases["both_pass"] & ~self.cases["bits_compared"]).sum()
        if not (self.criteria.gate_bits and unseen):
            return []
        return [f"the bits of {counted(unseen)} were not compared: unverified, or other operands"]

    @property
    def decision(self) -> Decision:
        return decide(failed=bool(self.cases["gates"].any()), complete=not self.gaps)

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code

    @property
    def headline(self) -> str:
        facts = "; ".join([self.tally, *self.gaps])
        if self.decision is not Decision.PASS:
            return f"{self.decision.word}: {facts}."
        caveat = ", but most cases are inconclusive" if self.mostly_open() else ""
        return f"{self.decision.word}: no new failures or slowdowns{caveat} ({facts})."

    def mostly_open(self, sku: str | None = None) -> bool:
        """Whether most of the cases that pass on both sides are inconclusive."""
        skus = self.cases["device_name"]
        undecided, passing = (
            len(each) if sku is None else int((each == sku).sum())
            for each in (skus.loc[self._flagged(Flag.INCONCLUSIVE)], skus[self.cases["both_pass"]])
        )
        return 2 * undecided > passing

    @property
    def tally(self) -> str:
        cases, flags, tally = self.cases, self.flags, self.outcomes.value_counts()
        counts = (
            f"{tally[name]:,} {name.replace('_', ' ')}" for name in _OUTCOMES if name in tally
        )
        notes = [", ".join(counts) or "no cases"]
        if changed := (flags["flag"] == Flag.BITS_CHANGED).sum():
            notes.append(f"{changed:,} with other bits")
        if waived := flags.loc[flags["known_issue"].notna(), "pair"].nunique():
            notes.append(f"{waived:,} with a known issue")
        verified = (cases["verified"] & cases["base_verified"])[cases["both_pass"]]
        if unverified := len(verified) - verified.sum():
            notes.append(f"{unverified:,} not verified on both sides")
        if untimed := cases["ratio"].loc[self._flagged(Flag.INCONCLUSIVE)].isna().sum():
            notes.append(f"{untimed:,} not timed on both sides")
        if set(cases["device_kind"].dropna().unique()) == {"cpu"}:
            notes.append("on a CPU, not a GPU")
        return "; ".join(notes)

    @cached_property
    def outcomes(self) -> "pd.Series[str]":
        """Verdicts for counting, in which a case that did not pass is not called the same."""
        outcomes = self.cases["verdict"].copy()
        for flag in _IN_PLACE_OF_VERDICTS:
            outcomes[self.flags["pair"][self.flags["flag"] == flag]] = flag.value
        return outcomes


def compare_sides(
    base: Side,
    candidate: Side,
    criteria: Criteria,
    known_issues: Sequence[KnownIssue] = (),
    *,
    across: str | None = None,
    partial: bool = False,
    among: int = 1,
    of_canary: bool = False,
) -> Comparison:
    """`among` is the number of comparisons that share the allowance for false alarms."""
    found = differences(base.stacks, candidate.stacks)
    new_drivers = {each.sku for each in found if each.aspect == "driver"}
    pairs, chance = pair_up(base, candidate, known_issues, across), FALSE_ALARMS / among
    evidence = gather(pairs, in_turns=across is None)
    cases = pairs.cases.join(judge_speed(pairs.cases, evidence, criteria, new_drivers, chance))
    cases = cases.assign(
        failure=cause_of_failure(cases),
        bits_compared=bits_compared(cases),
        error_growth=error_growth(cases),
    )
    raised = raise_flags(cases, criteria, chance)
    flags, issues = waive_flags(cases, _explained(cases, raised), known_issues)
    gating = (*_GATING, Flag.BITS_CHANGED) if criteria.gate_bits else _GATING
    flags["gates"] = flags["flag"].isin(gating) & flags["known_issue"].isna()
    if of_canary:
        # What fails on both drivers is for the run's other verdicts to judge.
        on_both = flags["pair"].map(cases["base_status"].isin(FAILING)).astype(bool)
        flags["gates"] &= ~on_both
    cases["verdict"] = verdicts_of(raised)
    cases["gates"] = cases.index.isin(flags.loc[flags["gates"], "pair"])
    warnings = _warnings(base, candidate, found, across)
    notes = [*base.notes, *candidate.notes, *pairs.notes]
    partial = partial or across is not None
    return Comparison(
        base, candidate, criteria, cases, flags, issues, found, warnings, notes, partial, of_canary
    )


def _warnings(
    base: Side, candidate: Side, found: list[Difference], across: str | None
) -> list[str]:
    asked = base.asked | candidate.asked | {across or ""}
    if set(base.stacks["environment"]) == set(candidate.stacks["environment"]):
        asked -= {"environment"}
    warnings = list(filter(None, [surprise(found, asked)]))
    if base.runs and base.runs[0].started_at > candidate.runs[-1].started_at:
        warnings.append("The baseline ran after the candidate.")
    for name, side in (("baseline", base), ("candidate", candidate)):
        if shared := int((side.rows["other_processes"] > 0).sum()):
            warnings.append(f"Another process was on the GPU in {counted(shared)} of the {name}.")
    return warnings


def _explained(cases: pd.DataFrame, raised: pd.DataFrame) -> pd.DataFrame:
    factors = {
        Flag.SLOWER: cases["ratio"],
        Flag.FASTER: 1 / cases["ratio"],
        Flag.HOST_SLOWER: cases["host_ratio"],
        Flag.LESS_ACCURATE: cases["error_growth"],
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
