"""Decides whether each SKU passes the release gate, and whether the release as a whole does."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.fingerprints import sides_have_same_software
from farm.analysis.compare.side import Side
from farm.analysis.compare.times.limits import limits_of
from farm.analysis.sku_limits import ruled_out_suites
from farm.model.errors import ExitCode
from farm.model.rules.decision import Decision, combine, decide
from farm.model.rules.patterns import full_version
from farm.model.rules.policy import Policy
from farm.model.rules.verdict import Flag
from farm.model.run.result import Status
from farm.model.text import counted, listed, quoted

__all__ = [
    "Qualification",
    "SkuVerdict",
    "did_not_run",
    "judge_sku",
    "unmatched_gaps",
    "unmatched_suites",
]

# What a headline says about the policy, on the SKUs that have each decision.
_PHRASES = {
    Decision.FAIL: "is not met",
    Decision.INCOMPLETE: "could not be fully checked",
    Decision.PASS: "is met",
}


@dataclass(frozen=True)
class SkuVerdict:
    """The result of the release gate for one SKU."""

    sku: str
    gaps: list[str]
    """The reasons why the SKU cannot pass, even if nothing failed."""
    comparison: Comparison | None
    """None if the candidate did not run on the SKU."""

    @property
    def verdict(self) -> Decision:
        failed = self.comparison is not None and self.comparison.decision is Decision.FAIL
        return decide(failed=failed, complete=not self.gaps)

    @property
    def reasons(self) -> list[str]:
        """Why the SKU did not pass: the findings that fail it, and then its gaps."""
        findings = self.comparison.findings if self.comparison else []
        return [finding.text for finding in findings if finding.gates] + self.gaps


@dataclass(frozen=True)
class Qualification:
    """The result of the release gate for all required SKUs."""

    policy: Policy
    skus: list[SkuVerdict]
    unmatched_suites: Sequence[str] = ()
    """The candidate's suites that were not checked, because they are limited to other SKUs."""

    @property
    def verdict(self) -> Decision:
        """The worst decision of any SKU."""
        return combine(sku.verdict for sku in self.skus)

    @property
    def exit_code(self) -> ExitCode:
        return self.verdict.exit_code

    @property
    def headline(self) -> str:
        """For example: `Failed: the policy "release" is not met on 1 of 3 SKUs (2 passed).`"""
        decision, counts = self.verdict, Counter(sku.verdict for sku in self.skus)
        text = (
            f"{decision.word}: the policy {quoted(self.policy.name)} {_PHRASES[decision]} "
            f"on {counts.pop(decision, 0)} of {counted(len(self.skus), 'SKU')}"
        )
        if others := [f"{counts[each]} {each.word.lower()}" for each in Decision if each in counts]:
            text += f" ({', '.join(others)})"
        compared = [sku.comparison.cases for sku in self.skus if sku.comparison]
        untimed = sum(bool(cases["ratio"].isna().all()) for cases in compared)
        if decision is Decision.PASS and untimed:
            text += f", but times were not compared on {counted(untimed, 'SKU')}"
        if decision is Decision.PASS and compared and (limits := limits_of(pd.concat(compared))):
            text += f". Between different GPUs, it shows {limits.claim}"
        if self.unmatched_suites:
            names = listed(map(quoted, self.unmatched_suites))
            text += f". Not checked, as limited to other SKUs: {names}"
        return f"{text}."


def did_not_run(pattern: str, why: str) -> SkuVerdict:
    """Return the result for a SKU, or a pattern of SKUs, on which the candidate did not run."""
    return SkuVerdict(pattern, [f"the candidate did not run on this SKU: {why}"], None)


def unmatched_suites(candidates: Mapping[str, Side]) -> list[str]:
    """Return the suites whose `skus` match none of the judged SKUs. `candidates` are by SKU."""
    ruled_out: dict[str, None] = {}
    allowed = set()
    for sku, side in candidates.items():
        here = ruled_out_suites(side.runs).get(sku, [])
        ruled_out |= dict.fromkeys(here)
        allowed |= {suite.name for run in side.runs for suite in run.suites}.difference(here)
    return [name for name in ruled_out if name not in allowed]


def unmatched_gaps(unmatched: Sequence[str], required: Sequence[str]) -> list[str]:
    """Return a gap if the policy names a suite that none of its SKUs can run."""
    names = [name for name in required if name in unmatched]
    return [f"no SKU of the policy matches the skus of {_required_suites(names)}"] if names else []


def judge_sku(
    sku: str,
    comparison: Comparison,
    suites: Sequence[str],
    planned: pd.DataFrame,
    newest: Comparison,
    gaps: Sequence[str] = (),
) -> SkuVerdict:
    """Judge one SKU. A failure counts in any suite, but a gap counts only in a required suite.

    - `suites`: the required suites. If it is empty, every enabled suite of either side is required.
      A suite that is limited to other SKUs is never required.
    - `planned`: the `case_id` and `suite` of each case that the candidate's runs planned, and
      whether it is of a `reference` backend.
    - `newest`: the comparison of the same vendor's SKU that ran last.
    - `gaps`: the gaps that the caller has already found.
    """
    runs = [*comparison.base.runs, *comparison.candidate.runs]
    enabled = (
        suite.name
        for run in runs
        for suite in run.suites
        if not suite.disabled and suite.runs_on(sku)
    )
    ruled_out = ruled_out_suites(comparison.candidate.runs).get(sku, [])
    required = [name for name in suites or dict.fromkeys(enabled) if name not in ruled_out]
    if ruled_out and comparison.candidate.stacks.empty:
        return SkuVerdict(sku, [*gaps, "every suite is limited to other SKUs"], comparison)
    all_gaps = [*gaps, *comparison.store_gaps, *_software_gaps(comparison, newest)]
    all_gaps += _suite_gaps(comparison.candidate, sku, required)
    only_references = planned.groupby("suite")["reference"].all()
    if unjudged := [name for name in required if name in suites and only_references.get(name)]:
        all_gaps.append(f"only references run in {_required_suites(unjudged)}")
    if ruled_out and not required:
        if not comparison.cases["both_pass"].any():
            all_gaps.append("no case passed on both sides")
    elif comparison.base.runs:
        all_gaps += _case_gaps(comparison, required, planned[~planned["reference"]])
    return SkuVerdict(sku, all_gaps, comparison)


def _software_gaps(comparison: Comparison, newest: Comparison) -> Iterator[str]:
    """Yield the signs that the candidate is not the software that is being released."""
    if sides_have_same_software(comparison.base.stacks, comparison.candidate.stacks):
        yield (
            "the baseline and the candidate are the same software: they have the same library "
            "build, driver and environment variables"
        )
    # `latest` finds a run even for a SKU that was last tested for an earlier release. SKUs may have
    # different drivers, unless a driver is what is being released.
    changes = (*comparison.differences, *newest.differences)
    with_driver = any(each.field == "driver_version" for each in changes)
    here, latest = (_versions(each.candidate, with_driver) for each in (comparison, newest))
    for name in sorted(here.keys() & latest.keys()):
        if here[name] != latest[name]:
            yield (
                f"the candidate has {name} {here[name]} on this SKU, but {latest[name]} in its "
                "newest run"
            )


def _versions(side: Side, with_driver: bool) -> dict[str, str]:
    """Return the version of each of a side's libraries by name, and optionally its drivers."""
    fingerprints = side.stacks.dropna(subset="backend")
    versions = map(full_version, fingerprints["library_version"], fingerprints["library_package"])
    driver = {"driver": listed(sorted(set(fingerprints["driver_version"])))} if with_driver else {}
    return dict(zip(fingerprints["library_name"], versions, strict=True)) | driver


def _suite_gaps(candidate: Side, sku: str, required: Sequence[str]) -> Iterator[str]:
    """Yield the ways in which the candidate's runs did not plan the required suites as written."""
    masked: dict[str, int] = {}
    for suite in (suite for run in candidate.runs for suite in run.suites_on(sku)):
        masked[suite.name] = min(suite.masked, masked.get(suite.name, suite.masked))
    if absent := [name for name in required if name not in masked]:
        yield f"the candidate's job does not have {_required_suites(absent)}"
    enabled = {suite.name for run in candidate.runs for suite in run.suites if not suite.disabled}
    if disabled := [name for name in required if name in masked and name not in enabled]:
        yield f"the candidate's job disables {_required_suites(disabled)}"
    as_written = {
        suite.name for run in candidate.runs if run.instance_index is None for suite in run.suites
    }
    if altered := [name for name in required if name in masked and name not in as_written]:
        yield f"{_required_suites(altered)} ran only with --instance-index or farm tune"
    if reduced := [name for name in required if masked.get(name)]:
        cases = counted(sum(masked[name] for name in reduced), "required case")
        yield f"{cases} masked or filtered out, in {listed(map(quoted, reduced))}"


def _required_suites(names: Sequence[str]) -> str:
    return f"the required {'suite' if len(names) == 1 else 'suites'} {listed(map(quoted, names))}"


def _case_gaps(
    comparison: Comparison, required: Sequence[str], planned: pd.DataFrame
) -> Iterator[str]:
    """Yield the ways in which cases of the required suites were not fully checked."""

    def in_required(cases: pd.DataFrame) -> pd.DataFrame:
        return cases[cases["suite"].isin(required)]

    cases = in_required(comparison.cases)
    not_run = in_required(pd.concat(map(comparison.unwaived, (Flag.MISSING, Flag.NOT_RUN))))
    only_planned = in_required(planned[~planned["case_id"].isin(comparison.cases["case_id"])])
    passing = cases[cases["status"] == Status.PASS]
    both = cases[cases["both_pass"]]
    inconclusive = in_required(comparison.unwaived(Flag.INCONCLUSIVE))
    # Between GPUs, a few unchanged kernels always have their interval above the threshold.
    explained = (inconclusive["spread"] > 0) & ~inconclusive["kernel_changed"]
    probably_slower = (inconclusive["low"] > 1 + inconclusive["threshold"]) & ~explained
    counts = {
        "missing": not_run["status"].isna().sum() + only_planned["case_id"].nunique(),
        "out of memory": (not_run["status"] == Status.NO_MEMORY).sum(),
        "skipped": (not_run["status"] == Status.SKIPPED).sum(),
        "not verified": len(passing) - passing["verified"].sum(),
        "not verified in the baseline": len(both) - both["base_verified"].sum(),
        "without a result in the baseline": len(in_required(comparison.unwaived(Flag.NEW))),
        "probably slower, but not proven": probably_slower.sum(),
    }
    for what, number in counts.items():
        if number:
            yield f"{counted(int(number), 'required case')} {what}"
    unsupported = in_required(comparison.unwaived(Flag.UNSUPPORTED))
    if unchecked := sorted(set(unsupported["suite"]) - set(passing["suite"])):
        yield f"nothing passed in {listed(map(quoted, unchecked))}, whose cases are unsupported"
    elif both.empty:
        yield "no required case passed on both sides"
    yield from comparison.bit_gaps
    yield from comparison.timing_gaps(required)
