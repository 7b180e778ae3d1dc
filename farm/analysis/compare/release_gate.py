"""The release gate's verdict on each SKU, and on them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.fingerprints import sides_have_same_software
from farm.analysis.compare.side import Side
from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, combine, decide
from farm.model.rules.patterns import full_version
from farm.model.rules.policy import Policy
from farm.model.rules.verdict import Flag
from farm.model.run.result import Status
from farm.model.text import counted, listed, quoted

__all__ = ["Qualification", "SkuVerdict", "did_not_run", "judge_sku"]


@dataclass(frozen=True)
class SkuVerdict:
    sku: str
    gaps: list[str]
    """Why it cannot pass, though nothing may have failed."""
    comparison: Comparison | None

    @property
    def verdict(self) -> Decision:
        failed = self.comparison is not None and self.comparison.decision is Decision.FAIL
        return decide(failed=failed, complete=not self.gaps)

    @property
    def reasons(self) -> list[str]:
        findings = self.comparison.findings if self.comparison else []
        return [finding.text for finding in findings if finding.gates] + self.gaps


@dataclass(frozen=True)
class Qualification:
    policy: Policy
    skus: list[SkuVerdict]

    @property
    def verdict(self) -> Decision:
        return combine(sku.verdict for sku in self.skus)

    @property
    def exit_code(self) -> ExitCode:
        return self.verdict.exit_code

    @property
    def headline(self) -> str:
        verdicts = [sku.verdict for sku in self.skus]
        counts = ", ".join(
            f"{verdicts.count(word)} {word}" for word in Decision if word in verdicts
        )
        compared = [sku.comparison.cases for sku in self.skus if sku.comparison]
        untimed = self.verdict is Decision.PASS and any(
            each["ratio"].isna().all() for each in compared
        )
        caveat = "; times were not compared" if untimed else ""
        skus = counted(len(verdicts), "SKU")
        return f"{self.policy.name}: {self.verdict} ({skus}: {counts}){caveat}."


def did_not_run(pattern: str, why: str) -> SkuVerdict:
    return SkuVerdict(pattern, [f"the candidate did not run on it: {why}"], None)


def judge_sku(
    sku: str,
    comparison: Comparison,
    suites: Sequence[str],
    planned: pd.DataFrame,
    newest: Comparison,
    gaps: Sequence[str] = (),
) -> SkuVerdict:
    """A failure counts in any suite, and a gap in the required ones.

    `planned` is the plans of the candidate's runs, and `newest` the comparison of the SKU that
    ran last.
    """
    runs = [*comparison.base.runs, *comparison.candidate.runs]
    enabled = (suite.name for run in runs for suite in run.suites if not suite.disabled)
    required = suites or list(dict.fromkeys(enabled))
    found = [*gaps, *comparison.store_gaps, *_stack_gaps(comparison, newest)]
    found += _suite_gaps(comparison.candidate, required)
    if comparison.base.runs:
        found += _case_gaps(comparison, required, planned)
    return SkuVerdict(sku, found, comparison)


def _stack_gaps(comparison: Comparison, newest: Comparison) -> Iterator[str]:
    if sides_have_same_software(comparison.base.stacks, comparison.candidate.stacks):
        yield "both sides are the same stack: one library build, driver and set of variables"
    # `latest` finds a run for a SKU that was last tested for an earlier release, too. SKUs may
    # have different drivers, unless it is a driver that is being released.
    changes = (*comparison.differences, *newest.differences)
    of_driver = any(each.field == "driver_version" for each in changes)
    ours, theirs = (_versions(each.candidate, of_driver) for each in (comparison, newest))
    for what in sorted(ours.keys() & theirs.keys()):
        if ours[what] != theirs[what]:
            yield f"its candidate's {what} is {ours[what]}, but the newest run's is {theirs[what]}"


def _versions(side: Side, with_driver: bool) -> dict[str, str]:
    stacks = side.stacks.dropna(subset="backend")
    versions = map(full_version, stacks["library_version"], stacks["library_package"])
    driver = {"driver": listed(sorted(set(stacks["driver_version"])))} if with_driver else {}
    return dict(zip(stacks["library_name"], versions, strict=True)) | driver


def _suite_gaps(candidate: Side, required: Sequence[str]) -> Iterator[str]:
    masked: dict[str, int] = {}
    for suite in (suite for run in candidate.runs for suite in run.suites):
        masked[suite.name] = min(suite.masked, masked.get(suite.name, suite.masked))
    if absent := [quoted(name) for name in required if name not in masked]:
        yield f"the candidate's job lacks the required suites {listed(absent)}"
    enabled = {suite.name for run in candidate.runs for suite in run.suites if not suite.disabled}
    if off := [quoted(name) for name in required if name in masked and name not in enabled]:
        yield f"the required suites {listed(off)} are disabled"
    as_written = {
        s.name for run in candidate.runs if run.instance_index is None for s in run.suites
    }
    if other := [quoted(name) for name in required if name in masked and name not in as_written]:
        yield f"the required suites {listed(other)} ran only with --instance-index or farm tune"
    if cut := [name for name in required if masked.get(name)]:
        cases = counted(sum(masked[name] for name in cut), "required case")
        yield f"{cases} masked or filtered out, in {listed(map(quoted, cut))}"


def _case_gaps(
    comparison: Comparison, required: Sequence[str], planned: pd.DataFrame
) -> Iterator[str]:
    def of_required(cases: pd.DataFrame) -> pd.DataFrame:
        return cases[cases["suite"].isin(required)]

    cases = of_required(comparison.cases)
    lacking = of_required(pd.concat(map(comparison.unwaived, (Flag.MISSING, Flag.NOT_RUN))))
    unseen = of_required(planned[~planned["case_id"].isin(comparison.cases["case_id"])])
    passing = cases[cases["status"] == Status.PASS]
    both = cases[cases["both_pass"]]
    open_cases = of_required(comparison.unwaived(Flag.INCONCLUSIVE))
    counts = {
        "missing": lacking["status"].isna().sum() + unseen["case_id"].nunique(),
        "out of memory": (lacking["status"] == Status.NO_MEMORY).sum(),
        "skipped": (lacking["status"] == Status.SKIPPED).sum(),
        "not verified": len(passing) - passing["verified"].sum(),
        "not verified in the baseline": len(both) - both["base_verified"].sum(),
        "without a result in the baseline": len(of_required(comparison.unwaived(Flag.NEW))),
        "probably slower, but not proven": (open_cases["low"] > 1 + open_cases["threshold"]).sum(),
    }
    for what, number in counts.items():
        if number:
            yield f"{counted(int(number), 'required case')} {what}"
    refused = of_required(comparison.unwaived(Flag.UNSUPPORTED))
    if idle := sorted(set(refused["suite"]) - set(passing["suite"])):
        yield f"nothing passed in {listed(map(quoted, idle))}, whose cases are unsupported"
    elif both.empty:
        yield "no required case passed on both sides"
    yield from comparison.bit_gaps
    yield from comparison.inconclusive_gaps(required)
