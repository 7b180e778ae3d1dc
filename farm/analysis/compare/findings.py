"""Many flagged cases as a few findings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.region import REGION_COLUMNS, Region
from farm.model.rules.verdict import Flag
from farm.model.text import counted

__all__ = ["Finding", "group_findings", "span"]

# Of one kind of cause, such as other kernels. The last takes all that remain.
_MOST_FINDINGS = 4
# Among many changes of kernel, one is told apart if it has this many cases.
_FEWEST_CASES = 3

_WORDS = {
    Flag.BROKEN: "broken",
    Flag.FAILING: "failing, and not passing before",
    Flag.LESS_ACCURATE: "less accurate by",
    Flag.SLOWER: "slower by",
    Flag.HOST_SLOWER: "slower on the host by",
    Flag.BITS_CHANGED: "with other output bits",
    Flag.MISSING: "missing",
    Flag.INCONCLUSIVE: "inconclusive",
    Flag.NOT_RUN: "run on neither side",
    Flag.UNSUPPORTED: "unsupported, and not passing before",
    Flag.NEW: "new",
    Flag.FIXED: "fixed",
    Flag.FASTER: "faster by",
}


@dataclass(frozen=True)
class Finding:
    sku: str
    flag: Flag
    gates: bool
    known_issue: str | None
    """The reason of the one that waives it."""
    factors: tuple[float, float] | None
    """The least and the most by which the time or the error changed, both above 1."""
    where: str
    cause: str
    case_ids: list[str]
    """Worst first."""
    worst: str
    """That case's name."""

    @property
    def what(self) -> str:
        size = f" {span(*self.factors)}" if self.factors else ""
        return f"{counted(len(self.case_ids))} {_WORDS[self.flag]}{size}"

    @property
    def text(self) -> str:
        about = "; ".join(filter(None, (self.where, self.cause)))
        return f"{self.what}: {about}" if about else self.what


def span(least: float, most: float) -> str:
    """Such as "11 to 19%", "3.1%" or "40% to 2.5×"."""
    low, high = _amount(least), _amount(most)
    if low == high:
        return low
    return f"{low[:-1] if low[-1] == high[-1] else low} to {high}"


def _amount(factor: float) -> str:
    if factor >= 1.995:
        return f"{factor:,.0f}×" if factor >= 9.95 else f"{factor:.1f}×"
    return f"{factor - 1:.0%}" if factor >= 1.0995 else f"{factor - 1:.1%}"


def group_findings(cases: pd.DataFrame, flags: pd.DataFrame) -> list[Finding]:
    """Worst first. Both frames are as `Comparison` has them."""
    findings = []
    flags = flags.join(cases[["device_name", "case_id", "name"]], on="pair")
    for sku, of_sku in flags.groupby("device_name"):
        region = Region(cases.loc[cases["device_name"] == sku, list(REGION_COLUMNS)])
        for _, alike in of_sku.groupby(["flag", "known_issue", "cause_kind"], dropna=False):
            for group, cause in _split(alike.sort_values("factor", ascending=False, kind="stable")):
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
    return sorted(findings, key=_rank)


def _split(alike: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str]]:
    if not alike["distinct"].iloc[0]:
        yield alike, alike["cause"].iloc[0]
        return
    by_cause = pd.Series(np.log(alike["factor"])).groupby(alike["cause"]).agg(["sum", "size"])
    ranked = by_cause.sort_values("sum", ascending=False)
    if len(ranked) > 2:
        ranked = ranked[ranked["size"] >= _FEWEST_CASES].head(_MOST_FINDINGS - 1)
    for cause in map(str, ranked.index):
        yield alike[alike["cause"] == cause], cause
    if len(rest := alike[~alike["cause"].isin(ranked.index)]):
        worst, kinds = rest["cause"].iloc[0], rest["cause_kind"].iloc[0]
        yield (
            rest,
            worst
            if rest["cause"].nunique() == 1
            else f"{kinds}; where the change is largest, {worst}",
        )


def _rank(finding: Finding) -> tuple[bool, int, float, int]:
    factor = finding.factors[1] if finding.factors else 0.0
    return not finding.gates, list(Flag).index(finding.flag), -factor, -len(finding.case_ids)
