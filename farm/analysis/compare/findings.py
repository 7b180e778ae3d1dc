"""Groups many flagged cases into a few findings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.region import REGION_COLUMNS, Region
from farm.model.rules.verdict import Flag
from farm.model.text import counted

__all__ = ["Finding", "group_findings", "span"]

# The most findings for one kind of cause, such as a change of kernel. The last of them takes all
# the remaining cases.
_MAX_FINDINGS = 4
# If there are many different changes of kernel, one gets its own finding only with this many cases.
_MIN_CASES = 3

_PHRASES = {
    Flag.BROKEN: "broken",
    Flag.FAILING: "failing (not passing in the baseline either)",
    Flag.LESS_ACCURATE: "less accurate by",
    Flag.SLOWER: "slower by",
    Flag.RUN_SLOWER: "slower together, by",
    Flag.HOST_SLOWER: "slower on the host by",
    Flag.SPECIAL_VALUES_CHANGED: "with different results for special values",
    Flag.BITS_CHANGED: "with different output bits",
    Flag.MISSING: "missing",
    Flag.INCONCLUSIVE: "inconclusive",
    Flag.NOT_RUN: "not run on either side",
    Flag.UNSUPPORTED: "unsupported (not passing in the baseline either)",
    Flag.NEW: "new",
    Flag.FIXED: "fixed",
    Flag.FASTER: "faster by",
}


@dataclass(frozen=True)
class Finding:
    """Cases of one SKU that have the same flag, with the same kind of cause."""

    sku: str
    flag: Flag
    gates: bool
    """Whether the finding fails the comparison."""
    known_issue: str | None
    """The reason of the known issue that waives the finding, if there is one."""
    factors: tuple[float, float] | None
    """The smallest and the largest factor by which the time or the error changed. Both are above
    1, also for a speedup."""
    where: str
    """What sets these cases apart from the others, such as "bf16, TN, m ≤ 64"."""
    cause: str
    case_ids: list[str]
    """The ids of the cases, with the largest change first."""
    worst: str
    """The name of the first of those cases."""

    @property
    def what(self) -> str:
        """What happened, such as "3 cases slower by 11 to 19%"."""
        size = f" {span(*self.factors)}" if self.factors else ""
        return f"{counted(len(self.case_ids))} {_PHRASES[self.flag]}{size}"

    @property
    def text(self) -> str:
        """The whole finding on one line: what happened, where, and why."""
        details = "; ".join(filter(None, (self.where, self.cause)))
        return f"{self.what}: {details}" if details else self.what


def span(smallest: float, largest: float) -> str:
    """Format a range of factors above 1, such as "11 to 19%", "3.1%" or "40% to 2.5×"."""
    low, high = _format_factor(smallest), _format_factor(largest)
    if low == high:
        return low
    return f"{low[:-1] if low[-1] == high[-1] else low} to {high}"


def _format_factor(factor: float) -> str:
    """Format a factor below 2 as a percent increase, and any other factor as a multiple."""
    if factor >= 1.995:
        return f"{factor:,.0f}×" if factor >= 9.95 else f"{factor:.1f}×"
    return f"{factor - 1:.0%}" if factor >= 1.0995 else f"{factor - 1:.1%}"


def group_findings(cases: pd.DataFrame, flags: pd.DataFrame) -> list[Finding]:
    """Return the findings for `Comparison.cases` and `Comparison.flags`, worst first."""
    findings = []
    flags = flags.join(cases[["device_name", "case_id", "name"]], on="pair")
    for sku, of_sku in flags.groupby("device_name"):
        region = Region(cases.loc[cases["device_name"] == sku, list(REGION_COLUMNS)])
        for _, similar in of_sku.groupby(["flag", "known_issue", "cause_kind"], dropna=False):
            worst_first = similar.sort_values("factor", ascending=False, kind="stable")
            for group, cause in _split_by_cause(worst_first):
                worst = group.iloc[0]
                factors = float(group["factor"].min()), float(worst["factor"])
                findings.append(
                    Finding(
                        str(sku),
                        Flag(worst["flag"]),
                        bool(worst["gates"]),
                        worst["known_issue"] if pd.notna(worst["known_issue"]) else None,
                        None if np.isnan(factors[1]) else factors,
                        region.describe(pd.Index(group["pair"])),
                        cause,
                        group["case_id"].tolist(),
                        worst["name"],
                    )
                )
    return sorted(findings, key=_sort_key)


def _split_by_cause(flags: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str]]:
    """Split flags with one kind of cause into findings, and yield each with the text of its cause.

    Distinct causes are ranked by the sum of their log factors, and the top ones are yielded alone.
    """
    if not flags["distinct"].iloc[0]:
        yield flags, flags["cause"].iloc[0]
        return
    by_cause = pd.Series(np.log(flags["factor"])).groupby(flags["cause"]).agg(["sum", "size"])
    ranked = by_cause.sort_values("sum", ascending=False)
    if len(ranked) > 2:
        ranked = ranked[ranked["size"] >= _MIN_CASES].head(_MAX_FINDINGS - 1)
    for cause in map(str, ranked.index):
        yield flags[flags["cause"] == cause], cause
    if len(rest := flags[~flags["cause"].isin(ranked.index)]):
        worst, kind = rest["cause"].iloc[0], rest["cause_kind"].iloc[0]
        mixed = rest["cause"].nunique() != 1
        yield rest, f"{kind}; in the case that changed most, {worst}" if mixed else worst


def _sort_key(finding: Finding) -> tuple[bool, int, float, int]:
    """Put gating findings first. Then sort by flag, by largest factor, and by number of cases."""
    factor = finding.factors[1] if finding.factors else 0.0
    return not finding.gates, list(Flag).index(finding.flag), -factor, -len(finding.case_ids)
