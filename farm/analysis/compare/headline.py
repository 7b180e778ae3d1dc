"""Writes the headline of a comparison. There is one form for each decision:

    Passed: no new failures or slowdowns in 103 cases (2 waived by known issues).
    Failed: 1 broken and 2 slower by up to 7.8× out of 103 cases. Improved: 4 faster by up to 12%.
    Incomplete: the candidate did not run 3 of the baseline's cases.

A headline leads with what needs action, and never claims more than was checked. The tally is the
longer line that accounts for every case.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from farm.analysis.compare.findings import span
from farm.model.rules.decision import Decision
from farm.model.rules.verdict import OUTPUT_CHANGES, Flag, Verdict
from farm.model.text import counted, joined, waived_count

if TYPE_CHECKING:
    from farm.analysis.compare.comparison import Comparison

__all__ = ["OUTCOMES", "headline_of", "tally_of", "waived_cases"]

# The values of `Comparison.outcomes`, in the order in which reports list them.
OUTCOMES = [str(each) for each in (Flag.FAILING, *Verdict, Flag.UNSUPPORTED, Flag.NOT_RUN)]

# A tally counts these apart from the cases whose times are inconclusive.
_CORRECT, _NOT_TIMED = "correct but not timed", "not timed"

# Any other flag or outcome is described by its own name.
_PHRASES: dict[str, str] = {
    Flag.RUN_SLOWER: "slower together",
    Flag.HOST_SLOWER: "slower on the host",
    Flag.SPECIAL_VALUES_CHANGED: "with different results for special values",
    Flag.BITS_CHANGED: "with different output bits",
}

_ON_A_CPU = "run on a CPU, not a GPU"


def headline_of(comparison: "Comparison") -> str:
    """Return the decision and the reason for it, followed by any gains."""
    decision, gaps = comparison.decision, "; ".join(comparison.gaps)
    if decision is Decision.INCOMPLETE:
        return f"{decision.word}: {gaps}."
    reason = _what_failed(comparison) if decision is Decision.FAIL else _what_passed(comparison)
    waived = int(waived_cases(comparison).sum())
    remarks = [waived_count(waived)] * bool(waived) + [_ON_A_CPU] * _ran_on_a_cpu(comparison)
    aside = f" ({'; '.join(remarks)})" if remarks else ""
    sentences = [f"{decision.word}: {reason}{aside}", gaps and f"In addition, {gaps}"]
    if gains := _gains(comparison):
        sentences.append(f"Improved: {joined(gains)}")
    return " ".join(f"{each}." for each in sentences if each)


def tally_of(comparison: "Comparison") -> str:
    """Return the number of cases with each outcome, followed by any caveats."""
    return "; ".join([_outcome_counts(comparison) or "no cases", *_caveats(comparison)])


def waived_cases(comparison: "Comparison") -> "pd.Series[bool]":
    """Return whether each case has a problem that a known issue waives, and none that gates."""
    return _has_known_issue(comparison) & ~comparison.cases["gates"]


def _what_passed(comparison: "Comparison") -> str:
    """Say what a passing comparison checked, and in how many cases."""
    cases = comparison.cases
    ran = int((~comparison.outcomes.isin([Flag.MISSING, Flag.NOT_RUN])).sum())
    scope = counted(ran) if ran == len(cases) else f"the {counted(ran)} that ran"
    timed, verified = cases["ratio"].notna().any(), cases["verified"].any()
    unverified = int((cases["both_pass"] & ~cases["verified"].fillna(False)).sum())
    limits = {
        "the candidate was not verified": not verified,
        f"the candidate was not verified in {unverified:,} of them": verified and unverified,
        "times were not compared": not timed,
        "most cases are inconclusive": timed and comparison.mostly_open(),
    }
    claim = f"no new failures{' or slowdowns' if timed else ''} in {scope}"
    if comparison.limits:
        claim = f"no new failures in {scope}, and {comparison.limits.claim}"
    exceptions = [text for text, applies in limits.items() if applies]
    return f"{claim}, but {joined(exceptions)}" if exceptions else claim


def _what_failed(comparison: "Comparison") -> str:
    """Count the cases that fail the comparison, each under its worst flag."""
    worst = comparison.flags[comparison.flags["gates"]].drop_duplicates("pair")
    return f"{joined(_flag_counts(worst))} out of {counted(len(comparison.cases))}"


def _gains(comparison: "Comparison") -> list[str]:
    """Count the cases that are fixed or faster, and have no problem that outweighs it."""
    flags = comparison.flags
    gains = flags[flags["flag"].isin([Flag.FIXED, Flag.FASTER])]
    cases = comparison.cases
    verdicts = gains["pair"].map(cases["verdict"].mask(cases["gates"]))
    return _flag_counts(gains[verdicts == gains["flag"]])


def _flag_counts(flags: pd.DataFrame) -> list[str]:
    """Count each kind of flag, worst first, with its largest factor if it has any."""
    counts = []
    for flag, factors in flags.groupby("flag", sort=False)["factor"]:
        largest, bound = factors.max(), "up to " * (len(factors) > 1)
        size = f" by {bound}{span(largest, largest)}" if 1 < largest < math.inf else ""
        counts.append(_count(len(factors), str(flag)) + size)
    return counts


def _outcome_counts(comparison: "Comparison") -> str:
    """Count the outcomes. The cases that known issues keep from gating are counted apart."""
    untimed, verified = comparison.untimed, comparison.cases["verified"].fillna(False)
    outcomes = comparison.outcomes.mask(untimed, _NOT_TIMED).mask(untimed & verified, _CORRECT)
    counts = Counter(zip(outcomes.tolist(), waived_cases(comparison).tolist(), strict=True))
    return ", ".join(
        _count(counts[outcome, known], outcome) + (" with a known issue" if known else "")
        for outcome in (*OUTCOMES, _CORRECT, _NOT_TIMED)
        for known in (False, True)
        if counts[outcome, known]
    )


def _caveats(comparison: "Comparison") -> Iterator[str]:
    """Yield the facts that the counts of outcomes do not show."""
    cases, flags = comparison.cases, comparison.flags
    for flag in OUTPUT_CHANGES:
        if changed := (flags["flag"] == flag).sum():
            yield _count(changed, flag)
    if partly_waived := (_has_known_issue(comparison) & cases["gates"]).sum():
        yield f"{partly_waived:,} with both a known issue and another problem"
    verified = (cases["verified"] & cases["base_verified"])[cases["both_pass"]]
    if unverified := len(verified) - verified.sum():
        yield f"{unverified:,} not verified on one or both sides"
    if on_two_gpus := (cases["spread"] > 0).sum():
        yield f"{on_two_gpus:,} timed on different GPUs"
    if _ran_on_a_cpu(comparison):
        yield _ON_A_CPU


def _ran_on_a_cpu(comparison: "Comparison") -> bool:
    return set(comparison.cases["device_kind"].dropna().unique()) == {"cpu"}


def _has_known_issue(comparison: "Comparison") -> "pd.Series[bool]":
    """Return whether a known issue waives any flag of each case."""
    flags, pairs = comparison.flags, comparison.cases.index
    return pd.Series(pairs.isin(flags["pair"][flags["known_issue"].notna()]), pairs)


def _count(number: int, name: str) -> str:
    return f"{number:,} {_PHRASES.get(name, name.replace('_', ' '))}"
