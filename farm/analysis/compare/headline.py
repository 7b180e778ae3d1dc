"""Writes the headline of a comparison. There is one form for each decision:

    Passed: no new failures or slowdowns in 103 cases (2 failing with a known issue, 101 same).
    Failed: 1 broken and 2 slower out of 103 cases (also 5 inconclusive, 95 same).
    Incomplete: the candidate did not run 3 of the baseline's cases. Cases: 3 missing, 100 same.

A headline accounts for every case, and never claims more than was checked.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from farm.model.rules.decision import Decision
from farm.model.rules.verdict import Flag, Verdict
from farm.model.text import counted

if TYPE_CHECKING:
    from farm.analysis.compare.comparison import Comparison

__all__ = ["OUTCOMES", "headline_of", "tally_of"]

# The values of `Comparison.outcomes`, in the order in which reports list them.
OUTCOMES = [str(each) for each in (Flag.FAILING, *Verdict, Flag.UNSUPPORTED, Flag.NOT_RUN)]

# A headline counts these apart from the cases whose times are inconclusive.
_CORRECT, _NOT_TIMED = "correct but not timed", "not timed"

# Any other flag or outcome is described by its own name.
_PHRASES: dict[str, str] = {
    Flag.RUN_SLOWER: "slower together",
    Flag.HOST_SLOWER: "slower on the host",
    Flag.BITS_CHANGED: "with different output bits",
}


def headline_of(comparison: "Comparison") -> str:
    """Return the decision, the reason for it, and then the other counts and caveats."""
    decision, gaps = comparison.decision, "; ".join(comparison.gaps)
    if decision is Decision.PASS:
        return f"{decision.word}: {_what_passed(comparison)} ({comparison.tally})."
    if decision is Decision.FAIL:
        also = f" In addition, {gaps}." if gaps else ""
        return f"{decision.word}: {_what_failed(comparison)}.{also}"
    cases = f" Cases: {comparison.tally}." if len(comparison.cases) else " There are no cases."
    return f"{decision.word}: {gaps}.{cases}"


def tally_of(comparison: "Comparison") -> str:
    """Return the number of cases with each outcome, followed by any caveats."""
    counts = _outcome_counts(comparison, comparison.outcomes)
    return "; ".join([counts or "no cases", *_caveats(comparison)])


def _what_passed(comparison: "Comparison") -> str:
    """Say what a passing comparison checked, and in how many cases."""
    cases = comparison.cases
    ran = int((~comparison.outcomes.isin([Flag.MISSING, Flag.NOT_RUN])).sum())
    scope = counted(ran) if ran == len(cases) else f"the {counted(ran)} that ran"
    timed = cases["ratio"].notna().any()
    limits = {
        "the candidate was not verified": not cases["verified"].any(),
        "times were not compared": not timed,
        "most cases are inconclusive": timed and comparison.mostly_open(),
    }
    claim = f"no new failures{' or slowdowns' if timed else ''} in {scope}"
    if comparison.limits:
        claim = f"no new failures in {scope}, and {comparison.limits.claim}"
    exceptions = [text for text, applies in limits.items() if applies]
    return f"{claim}, but {_joined(exceptions)}" if exceptions else claim


def _what_failed(comparison: "Comparison") -> str:
    """Count the cases that fail the comparison, by their worst flag, and then the other cases."""
    gating = comparison.flags[comparison.flags["gates"]]
    # Output bits have no verdict, so a case whose bits changed is counted under its outcome too.
    of_bits = gating["flag"] == Flag.BITS_CHANGED
    worst = gating[~of_bits].drop_duplicates("pair")
    counts = Counter([*worst["flag"], *gating["flag"][of_bits]])
    failures = [_count(counts[flag], flag) for flag in Flag if counts[flag]]
    others = _outcome_counts(comparison, comparison.outcomes.drop(worst["pair"].tolist()))
    details = [f"also {others}" if len(worst) else others] if others else []
    details += (caveat for caveat in _caveats(comparison) if caveat not in failures)
    text = f"{_joined(failures)} out of {counted(len(comparison.cases))}"
    return f"{text} ({'; '.join(details)})" if details else text


def _outcome_counts(comparison: "Comparison", outcomes: "pd.Series[str]") -> str:
    """Count these outcomes. The cases that known issues keep from gating are counted apart."""
    excused = (_has_known_issue(comparison) & ~comparison.cases["gates"]).loc[outcomes.index]
    untimed = comparison.untimed.loc[outcomes.index]
    verified = comparison.cases["verified"].fillna(False).loc[outcomes.index]
    outcomes = outcomes.mask(untimed, _NOT_TIMED).mask(untimed & verified, _CORRECT)
    counts = Counter(zip(outcomes.tolist(), excused.tolist(), strict=True))
    return ", ".join(
        _count(counts[outcome, known], outcome) + (" with a known issue" if known else "")
        for outcome in (*OUTCOMES, _CORRECT, _NOT_TIMED)
        for known in (False, True)
        if counts[outcome, known]
    )


def _caveats(comparison: "Comparison") -> Iterator[str]:
    """Yield the facts that the counts of outcomes do not show."""
    cases, flags = comparison.cases, comparison.flags
    if changed := (flags["flag"] == Flag.BITS_CHANGED).sum():
        yield _count(changed, Flag.BITS_CHANGED)
    if partly_waived := (_has_known_issue(comparison) & cases["gates"]).sum():
        yield f"{partly_waived:,} with both a known issue and another problem"
    verified = (cases["verified"] & cases["base_verified"])[cases["both_pass"]]
    if unverified := len(verified) - verified.sum():
        yield f"{unverified:,} not verified on one or both sides"
    if on_two_gpus := (cases["spread"] > 0).sum():
        yield f"{on_two_gpus:,} timed on different GPUs"
    if set(cases["device_kind"].dropna().unique()) == {"cpu"}:
        yield "run on a CPU, not a GPU"


def _has_known_issue(comparison: "Comparison") -> "pd.Series[bool]":
    """Return whether a known issue waives any flag of each case."""
    flags, pairs = comparison.flags, comparison.cases.index
    return pd.Series(pairs.isin(flags["pair"][flags["known_issue"].notna()]), pairs)


def _count(number: int, name: str) -> str:
    return f"{number:,} {_PHRASES.get(name, name.replace('_', ' '))}"


def _joined(phrases: list[str]) -> str:
    """Join phrases as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
