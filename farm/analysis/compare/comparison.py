"""Compares two sides, and gives each case a verdict and the whole comparison a decision."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from farm.analysis.compare.causes import CAUSE_COLUMNS, cause_of
from farm.analysis.compare.completeness import row_gaps
from farm.analysis.compare.findings import Finding, group_findings
from farm.analysis.compare.fingerprints import Difference, confounding_warning, differences
from farm.analysis.compare.flags import bits_compared, error_growth, raise_flags, verdicts_of
from farm.analysis.compare.headline import OUTCOMES, headline_of, tally_of
from farm.analysis.compare.pairing import pair_cases
from farm.analysis.compare.side import Side
from farm.analysis.compare.times.limits import Limits, limit_gaps, limits_of
from farm.analysis.compare.times.samples import collect_samples
from farm.analysis.compare.times.speed import FALSE_ALARMS, judge_speed
from farm.analysis.compare.times.whole_run import RunShift, judge_whole_run
from farm.analysis.compare.times.workloads import WorkloadChange, workload_changes
from farm.analysis.known_issues import (
    IssueReport,
    cause_of_failure,
    covered_rows,
    is_within_cap,
    waive_flags,
)
from farm.analysis.references import of_reference_backend, speed_shares
from farm.analysis.sku_limits import without_ruled_out
from farm.model.errors import ExitCode
from farm.model.platforms import caveats
from farm.model.rules.decision import Decision, decide
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import OUTPUT_CHANGES, Criteria, Flag, Verdict
from farm.model.run.manifest import reference_backends_of
from farm.model.run.result import FAILING, Status
from farm.model.text import counted, listed

__all__ = ["Comparison", "compare_sides"]

# These flags gate: they fail the comparison, unless a known issue waives them.
_GATING = (
    Flag.BROKEN,
    Flag.FAILING,
    Flag.LESS_ACCURATE,
    Flag.SLOWER,
    Flag.RUN_SLOWER,
    Flag.HOST_SLOWER,
)

# A case with one of these flags is counted under that flag, and not under its verdict.
_COUNTED_FLAGS = (Flag.FAILING, Flag.UNSUPPORTED, Flag.NOT_RUN)


@dataclass(frozen=True)
class Comparison:
    """The result of comparing a candidate with a baseline."""

    base: Side
    candidate: Side
    criteria: Criteria
    cases: pd.DataFrame
    """One row per pair of cases. It has the columns of `CasePairs.cases` and `judge_speed`, the
    `verdict`, and `gates`, which says whether the case fails the comparison."""
    flags: pd.DataFrame
    """One row per flag of a pair, worst flags first: the `pair` (a label in `cases`), the `flag`,
    the `factor` by which the time or the error changed, the `cause`, the reason of the
    `known_issue` that waives the flag, and whether it `gates`."""
    issues: list[IssueReport]
    differences: list[Difference]
    """The differences between the fingerprints of the two sides."""
    warnings: list[str]
    notes: list[str]
    partial: bool = False
    """Whether the candidate leaves cases out on purpose, so that their absence is not a gap."""
    of_canary: bool = False
    """Whether it compares a canary's driver with the usual driver of the same run."""
    shifts: Sequence[RunShift] = ()
    """The change in the median case of each SKU that has enough unpaired cases."""

    @cached_property
    def limits(self) -> Limits | None:
        """The slowdown that was ruled out between different GPUs, if any case ran on two."""
        return limits_of(self.cases)

    @cached_property
    def findings(self) -> list[Finding]:
        """The flagged cases, grouped by SKU, flag and cause. The worst finding comes first."""
        return group_findings(self.cases, self.flags)

    @cached_property
    def suites(self) -> pd.DataFrame:
        """One row per SKU and suite: weighted geometric means of the ratios, and outcome counts."""
        cases, by = self.cases, ["device_name", "suite"]
        table = cases.groupby(by, sort=False).size().to_frame("cases")
        for column in ("ratio", "host_ratio"):
            weight = cases["weight"].fillna(1.0).where(cases[column].notna())
            terms = cases[by].assign(weight=weight, term=weight * np.log(cases[column]))
            sums = terms.groupby(by).sum()
            table[column] = np.exp(sums["term"] / sums["weight"])
        counts = cases[by].assign(outcome=self.outcomes).value_counts().unstack(fill_value=0)
        return table.join(counts[[name for name in OUTCOMES if name in counts]]).reset_index()

    @cached_property
    def workloads(self) -> list[WorkloadChange]:
        """The change in total time for each SKU, and each job or step whose cases have weights."""
        planned = [(run.job, suite) for run in self.candidate.runs for suite in run.suites]
        return workload_changes(self.cases, planned)

    @cached_property
    def shares(self) -> pd.DataFrame:
        """The `speed_shares` of the candidate's cases, with one column per reference."""
        cases, load = self.cases, self.candidate.load_references
        return speed_shares(cases, load()) if load else pd.DataFrame(index=cases.index)

    def unwaived(self, flag: Flag) -> pd.DataFrame:
        """Return the cases that have this flag, except those for which a known issue waives it."""
        return self.cases.loc[self._unwaived_pairs(flag)]

    def _unwaived_pairs(self, flag: Flag) -> "pd.Series[int]":
        flags = self.flags
        return flags.loc[(flags["flag"] == flag) & flags["known_issue"].isna(), "pair"]

    @cached_property
    def lacking(self) -> pd.DataFrame:
        """The baseline's cases that the candidate should have run, but did not."""
        missing = self.unwaived(Flag.MISSING)
        return missing[missing["status"].notna()] if self.partial else missing

    @cached_property
    def gaps(self) -> list[str]:
        """The reasons why the comparison is incomplete."""
        cases, gaps = self.cases, []
        if lacking := len(self.lacking):
            gaps.append(f"the candidate did not run {lacking:,} of the baseline's cases")
        if not cases["both_pass"].any():
            gaps.append("no case passed on both sides")
        # CPUs are exempt. Their times vary so much between runs that a comparison would almost
        # never be complete.
        timed = cases["time_verdict"][
            cases["timed"].fillna(False) & (cases["device_kind"] == "gpu")
        ]
        inconclusive = (timed == Verdict.INCONCLUSIVE).sum()
        if self.criteria.max_inconclusive is None and inconclusive == timed.count() > 0:
            gaps.append("every time that was compared is inconclusive")
        return gaps + self.timing_gaps() + self.bit_gaps + self.store_gaps

    def timing_gaps(self, suites: Collection[str] | None = None) -> list[str]:
        """Return the ways in which the times of these suites, or of all, are not judged enough."""
        cases = self.cases if suites is None else self.cases[self.cases["suite"].isin(suites)]
        untimed = int(self.untimed.loc[cases.index].sum())
        undecided = [
            f"the run is slower as a whole on {shift.sku} ({shift.text}), and either the "
            "other GPU or the software could be the cause"
            for shift in self.shifts
            if shift.undecided
        ]
        limits = limit_gaps(cases, untimed, self.criteria.max_limit)
        return self.inconclusive_gaps(suites) + limits + undecided

    @cached_property
    def untimed(self) -> "pd.Series[bool]":
        """Whether each case is inconclusive because it passed on both sides without two times."""
        cases = self.cases
        return cases["both_pass"] & cases["ratio"].isna() & (cases["verdict"] == Flag.INCONCLUSIVE)

    def inconclusive_gaps(self, suites: Collection[str] | None = None) -> list[str]:
        """Apply `max_inconclusive` to the passing cases of these suites, or of all suites."""
        cases = self.cases if suites is None else self.cases[self.cases["suite"].isin(suites)]
        inconclusive = int(self._unwaived_pairs(Flag.INCONCLUSIVE).isin(cases.index).sum())
        passing, limit = int((cases["status"] == Status.PASS).sum()), self.criteria.max_inconclusive
        if limit is None or inconclusive <= limit * passing:
            return []
        untimed = int(self.untimed.loc[cases.index].sum())
        counts = {"inconclusive": inconclusive - untimed, "not timed": untimed}
        parts = " and ".join(f"{number:,} {what}" for what, number in counts.items() if number)
        scope = "" if len(cases) == len(self.cases) else " in the required suites"
        # `farm qualify` looks for the word "inconclusive", to decide whether to add its advice.
        return [
            f"too many cases are inconclusive ({parts if untimed else f'{inconclusive:,}'} of "
            f"{passing:,}{scope}, and the limit is {limit * 100:g}%)"
        ]

    @property
    def store_gaps(self) -> list[str]:
        """The gaps of the two sides themselves, such as a damaged file or an unfinished run."""
        base, candidate = self.base, self.candidate
        return list(dict.fromkeys([*base.gaps, *candidate.gaps, *row_gaps(base, candidate)]))

    @property
    def bit_gaps(self) -> list[str]:
        """With `gate_bits`, the gap for passing cases whose output bits could not be compared."""
        expected = self.cases["both_pass"] & self.cases["deterministic"]
        uncompared = (expected & ~self.cases["bits_compared"]).sum()
        if not (self.criteria.gate_bits and uncompared):
            return []
        return [
            f"the output bits of {counted(uncompared)} were not compared, because a side was not "
            "verified or had different operands"
        ]

    @property
    def decision(self) -> Decision:
        return decide(failed=bool(self.cases["gates"].any()), complete=not self.gaps)

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code

    @property
    def headline(self) -> str:
        """The decision, the reason for it, and then the other counts and caveats."""
        return headline_of(self)

    @property
    def tally(self) -> str:
        """The number of cases with each outcome, followed by any caveats."""
        return tally_of(self)

    def mostly_open(self, sku: str | None = None) -> bool:
        """Return whether most cases that pass on both sides are inconclusive, on one SKU or all."""
        skus = self.cases["device_name"]
        groups = skus.loc[self._unwaived_pairs(Flag.INCONCLUSIVE)], skus[self.cases["both_pass"]]
        inconclusive, passing = (
            len(each) if sku is None else int((each == sku).sum()) for each in groups
        )
        return 2 * inconclusive > passing

    @cached_property
    def outcomes(self) -> "pd.Series[str]":
        """Each case's verdict, or else `failing`, `unsupported` or `not_run` if it has that flag.

        Counts use these, so that a case that did not pass is never counted as `same`.
        """
        outcomes = self.cases["verdict"].copy()
        for flag in _COUNTED_FLAGS:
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
    """Compare a candidate with a baseline.

    With `across`, cases that differ only in that axis are paired. `among` is the number of
    comparisons that share the false alarm rate (Bonferroni). `Comparison` describes `partial` and
    `of_canary`.
    """
    base, candidate = without_ruled_out(base, candidate)
    if "backend" not in {*candidate.asked, across}:
        base, candidate = _without_reference_backends(base, candidate)
    changes = differences(base.stacks, candidate.stacks)
    new_driver_skus = {each.sku for each in changes if each.aspect == "driver"}
    pairs, false_alarms = pair_cases(base, candidate, known_issues, across), FALSE_ALARMS / among
    samples = collect_samples(pairs, in_turns=across is None)
    history = candidate.load_history and functools.partial(candidate.load_history, base.runs)
    speed = judge_speed(pairs.cases, samples, criteria, new_driver_skus, false_alarms, history)
    cases = pairs.cases.join(speed)
    # The cases of an `--across` comparison are different calls, and have no common change.
    excluded = _slowdown_is_waived(cases, known_issues) | (across is not None)
    shifts, cases["run_slowdown"] = judge_whole_run(cases, excluded, new_driver_skus)
    cases["limit"] = cases["limit"].mask(cases["run_slowdown"].notna())
    cases["failure"] = cause_of_failure(cases)
    cases["bits_compared"] = bits_compared(cases)
    cases["error_growth"] = error_growth(cases)
    raised = raise_flags(cases, criteria, false_alarms)
    flags, issues = waive_flags(cases, _flag_table(cases, raised), known_issues)
    gating = (*_GATING, *OUTPUT_CHANGES) if criteria.gate_bits else _GATING
    flags["gates"] = flags["flag"].isin(gating) & flags["known_issue"].isna()
    if of_canary:
        # A case that also fails on the usual driver is not the canary's fault. The run's summary or
        # its other comparisons report it.
        fails_on_both = flags["pair"].map(cases["base_status"].isin(FAILING)).astype(bool)
        flags["gates"] &= ~fails_on_both
    cases["verdict"] = verdicts_of(raised)
    cases["gates"] = cases.index.isin(flags.loc[flags["gates"], "pair"])
    return Comparison(
        base,
        candidate,
        criteria,
        cases,
        flags,
        issues,
        changes,
        warnings=_warnings(base, candidate, changes, across),
        notes=[
            *base.notes,
            *candidate.notes,
            *pairs.notes,
            *_remeasured_note(cases),
            *caveats(sorted(set(candidate.stacks["device_name"].dropna()))),
        ],
        partial=partial or across is not None,
        of_canary=of_canary,
        shifts=shifts,
    )


def _without_reference_backends(base: Side, candidate: Side) -> tuple[Side, Side]:
    """Leave the backends that are references in the candidate's job out of both sides."""
    if not (names := sorted({name for _, name in reference_backends_of(candidate.runs)})):
        return base, candidate
    old, new = (
        side.only(lambda rows: ~of_reference_backend(rows, candidate.runs), side.selector)
        for side in (base, candidate)
    )
    return old, replace(new, notes=[*new.notes, f"Not judged, as a reference: {listed(names)}."])


def _slowdown_is_waived(cases: pd.DataFrame, issues: Sequence[KnownIssue]) -> "pd.Series[bool]":
    waived = pd.Series(False, cases.index)
    for issue in (issue for issue in issues if Flag.SLOWER in issue.waives):
        waived |= covered_rows(issue, cases) & is_within_cap(issue, cases["ratio"])
    return waived


def _remeasured_note(cases: pd.DataFrame) -> list[str]:
    """Say in how many cases the baseline was timed again, and how the other device affected it."""
    again = cases.loc[cases["remeasured"].fillna(False), ["base_us", "base_time_us"]]
    if again.empty:
        return []
    changes = again["base_us"] / again["base_time_us"] - 1
    return [
        f"For {counted(len(again))}, the baseline's software was measured again on the "
        f"candidate's device, and those times were used. They differ from the stored ones by "
        f"{changes.min():+.1%} to {changes.max():+.1%}."
    ]


def _warnings(
    base: Side, candidate: Side, changes: list[Difference], across: str | None
) -> list[str]:
    """Return warnings about anything that could make the comparison misleading."""
    asked = base.asked | candidate.asked | {across or ""}
    if set(base.stacks["environment"]) == set(candidate.stacks["environment"]):
        asked -= {"environment"}
    warnings = list(filter(None, [confounding_warning(changes, asked)]))
    in_one_run = [run.run_id for run in base.runs] == [run.run_id for run in candidate.runs]
    if in_one_run and not (changes or across) and candidate.stacks["commit"].notna().any():
        warnings.append("Both sides are the same commit. Uncommitted changes are not tested.")
    if base.runs and base.runs[0].started_at > candidate.runs[-1].started_at:
        warnings.append("The baseline ran after the candidate.")
    for name, side in (("baseline", base), ("candidate", candidate)):
        if shared := int((side.rows["other_processes"] > 0).sum()):
            warnings.append(f"Another process used the GPU during {counted(shared)} of the {name}.")
    return warnings


def _flag_table(cases: pd.DataFrame, raised: pd.DataFrame) -> pd.DataFrame:
    """Return one row per raised flag, with its factor and its cause."""
    factors = {
        Flag.SLOWER: cases["ratio"],
        Flag.RUN_SLOWER: cases["ratio"],
        Flag.FASTER: 1 / cases["ratio"],
        Flag.HOST_SLOWER: cases["host_ratio"],
        Flag.LESS_ACCURATE: cases["error_growth"],
    }
    flagged = cases.loc[raised.any(axis=1), CAUSE_COLUMNS]
    columns = (flagged[column].tolist() for column in CAUSE_COLUMNS)
    values = dict(zip(flagged.index, zip(*columns, strict=True), strict=True))
    no_factor = pd.Series(np.nan, cases.index)
    records = [
        (pair, flag.value, factor, *cause_of(flag, values[pair]))
        for flag in Flag
        if raised[flag].any()
        for pair, factor in factors.get(flag, no_factor)[raised[flag]].items()
    ]
    types = {
        "pair": int,
        "flag": str,
        "factor": float,
        "cause_kind": str,
        "cause": str,
        "distinct": bool,
    }
    return pd.DataFrame(records, columns=list(types)).astype(types)
