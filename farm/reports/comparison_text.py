"""Formats a comparison as a document for people to read."""

from collections.abc import Iterator

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.findings import Finding
from farm.analysis.compare.side import Side
from farm.analysis.compare.times.speed import CONFIDENCE
from farm.model.rules.verdict import Verdict
from farm.model.text import listed
from farm.reports.document import Block, Lines, Table
from farm.reports.speed_table import compared_speeds

__all__ = ["comparison_blocks"]

_LISTED_CASES = 10


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """Yield the whole report except the headline, which the caller puts first or last."""
    skus = comparison.cases["device_name"].unique()
    thresholds = sorted(comparison.cases["threshold"].unique())
    loaded = all(
        side.stacks["backend"].notna().any() for side in (comparison.base, comparison.candidate)
    )
    identical = loaded and not comparison.differences
    # The SKU is the first column of each table. If there is only one SKU, that column is left out.
    start = 0 if len(skus) > 1 else 1
    yield Lines(
        [
            f"Baseline: {_title(comparison.base)}",
            f"Candidate: {_title(comparison.candidate)}",
            f"SKU: {listed(skus) or 'none'}",
            f"Threshold: {listed(f'{each * 100:g}%' for each in thresholds) or 'none'}",
            *comparison.notes,
            *(["The fingerprints are identical."] if identical else []),
        ]
    )
    differing = [(d.sku, d.field, d.base, d.candidate)[start:] for d in comparison.differences]
    yield Table(("SKU", "what differs", "baseline", "candidate")[start:], differing)
    yield Lines([f"Warning: {warning}" for warning in comparison.warnings])
    yield _suites(comparison.suites, start)
    yield Lines([f"{each.sku}: " * (not start) + each.text for each in comparison.workloads])
    yield Lines([_finding(finding, name_sku=not start) for finding in comparison.findings])
    yield _worst_cases(comparison.cases, start)
    yield from compared_speeds(comparison)
    yield Lines([*(report.text for report in comparison.issues), *_detection_limit(comparison)])


def _title(side: Side) -> str:
    return f"{side.selector} ({listed(run.run_id for run in side.runs) or 'no run'})"


def _finding(finding: Finding, name_sku: bool) -> str:
    mark = "FAIL" if finding.gates else "known" if finding.known_issue else "note"
    return f"{mark:5} {f'{finding.sku}: ' if name_sku else ''}{finding.text}"


def _suites(suites: pd.DataFrame, start: int) -> Table:
    names = {"device_name": "SKU", "ratio": "mean ratio", "host_ratio": "host ratio"}
    ratios = {column: suites[column].map(_ratio) for column in ("ratio", "host_ratio")}
    shown = suites.assign(**ratios).iloc[:, start:].dropna(axis=1, how="all").rename(columns=names)
    return Table(list(shown.columns), list(shown.itertuples(index=False)))


def _worst_cases(cases: pd.DataFrame, start: int) -> Table:
    """Return a table of the largest slowdowns among the cases that fail the comparison."""
    ratios = cases["ratio"][cases["gates"] & (cases["time_verdict"] == Verdict.SLOWER)]
    interval = f"{CONFIDENCE:.0%} interval"
    header = "SKU", "largest slowdowns", "base_us", "candidate_us", "ratio", interval
    rows = [
        (
            *(case["device_name"], f"{case['suite']}/{case['name']}"),
            *(case["base_us"], case["candidate_us"], _ratio(case["ratio"])),
            f"{_ratio(case['low'])} to {_ratio(case['high'])}",
        )[start:]
        for case in cases.loc[ratios.nlargest(_LISTED_CASES).index].to_dict("records")
    ]
    return Table(header[start:], rows)


def _detection_limit(comparison: Comparison) -> Iterator[str]:
    """Say how large a slowdown could go undetected."""
    cases = comparison.cases
    unclear = (cases["time_verdict"] == Verdict.INCONCLUSIVE) & (cases["spread"] == 0)
    if unclear.any():
        limit = cases["detectable"][unclear].median()
        yield f"A typical inconclusive case must be {limit:.1%} slower to be flagged."
    if comparison.limits:
        yield comparison.limits.text
    for shift in (each for each in comparison.shifts if not each.slower):
        yield f"On {shift.sku}, {shift.text}."


def _ratio(ratio: float) -> str | None:
    return None if pd.isna(ratio) else f"{ratio:.3f}"
