"""Writes the headline of the overall status. The text before its colon is the page's title."""

from collections.abc import Sequence

import pandas as pd

from farm.analysis.compare.times.limits import limits_of
from farm.analysis.overview.review import ReviewedComparison, RunReview, State
from farm.analysis.tracking.devices import DEVICE
from farm.analysis.tracking.findings import TrackedFinding
from farm.model.text import counted, listed

__all__ = ["headline_of"]

_MAX_SKUS = 3


def headline_of(
    state: State,
    findings: Sequence[TrackedFinding],
    waived: Sequence[TrackedFinding],
    current: Sequence[RunReview],
    comparisons: Sequence[ReviewedComparison],
) -> str:
    """Say first what needs action. `findings` are those that affect the state."""
    late = dict.fromkeys(each.run.job for each in findings if each.kind == "overdue")
    if state in (State.REGRESSED, State.FAILS):
        return _failed(state, findings) + (f" Overdue: {listed(late)}." if late else "")
    if late:
        return f"Incomplete: {listed(late)} did not run on time."
    if state == State.INCOMPLETE:
        return "Incomplete: no problem was found, but some results are missing or cannot be judged."
    return _passed(state, [each for each in waived if not each.stale], current, comparisons)


def _failed(state: State, findings: Sequence[TrackedFinding]) -> str:
    devices = {each.where for each in findings if each.kind == DEVICE}
    burn_in = f"burn-in found a problem with {counted(len(devices), 'device')}."
    if not (worst := [each for each in findings if each.state == state and each.problems]):
        return f"Failed: a {burn_in}"
    cases, skus = _cases(worst), sorted({sku for each in worst for sku in each.skus})
    where = listed(skus) if len(skus) <= _MAX_SKUS else counted(len(skus), "SKU")
    others = _cases([each for each in findings if each.state == State.FAILS]) - cases
    more = f", and {len(others):,} more failing" if others else ""
    word = "Regressed" if state == State.REGRESSED else "Failed"
    return f"{word}: {counted(len(cases))} on {where}{more}." + f" A {burn_in}" * bool(devices)


def _passed(
    state: State,
    waived: Sequence[TrackedFinding],
    current: Sequence[RunReview],
    comparisons: Sequence[ReviewedComparison],
) -> str:
    """Say what was checked, and never that there is no problem if one is merely waived."""
    failing = _cases([each for each in waived if each.is_failure])
    counts = {"failing": len(failing), "regressed": len(_cases(waived) - failing)}
    known = " and ".join(f"{number:,} {word}" for word, number in counts.items() if number)
    no, caveat = ("no new", f" (known issues: {known})") if known else ("no", "")
    cases = [each.details.cases for each in comparisons]
    limits = limits_of(pd.concat(cases)) if cases else None
    limit = f" Between different GPUs, there is {limits.claim}." if limits else ""
    if any(len(each.summary.failures) and each.run.judged_environments[1:] for each in current):
        return f"Passed: only the baseline has failures{caveat}.{limit}"
    passed = f"Passed: {no} failures{caveat}"
    if state == State.INCONCLUSIVE:
        if all(each["ratio"].isna().all() for each in cases):
            return f"{passed}. The cases were not timed on both sides."
        return f"{passed}, but most timings are inconclusive."
    if limits:
        return f"{passed}.{limit}"
    if cases:
        return f"Passed: {no} failures or regressions{caveat}."
    return f"{passed}. There is nothing to compare the times with yet."


def _cases(findings: Sequence[TrackedFinding]) -> set[str]:
    return {case for each in findings for case in each.case_ids}
