"""Prepares the Overview page: the links of its findings, and its trend charts."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from dashboards.figures import Figure, axis, escape_label, series_marker
from dashboards.links import case_link, comparison_key, finding_link, run_link
from farm.analysis.compare.findings import Finding
from farm.analysis.overview.review import Review, ReviewedComparison
from farm.analysis.overview.version_grid import version_grids
from farm.analysis.tracking.changes import changes_at, changes_text
from farm.analysis.tracking.devices import DEVICE
from farm.analysis.tracking.findings import TrackedFinding
from farm.analysis.tracking.problems import Onset, Problem
from farm.analysis.tracking.timelines import role_of
from farm.analysis.tracking.trend import TrendPoint
from farm.analysis.tracking.waiver import waiver_toml
from farm.model.text import counted, utc

__all__ = ["overview_page"]

_HEIGHT = 230
# The axis spans at least this many percent in each direction, so that noise looks like noise.
_MIN_PERCENT = 5


class _ShownFinding(NamedTuple):
    finding: TrackedFinding
    link: str | None
    """The page that shows all of its cases, if that is in the site."""
    case_link: str | None
    waiver: str | None


class _Trend(NamedTuple):
    title: str
    figure: Figure
    changes: list[tuple[TrendPoint, str]]
    """The first run after each change of version, and what changed."""


def overview_page(review: Review) -> dict[str, Any]:
    """Return the variables of the page's template."""
    runs = {run.run_id: run for run in review.runs}
    events = [event for history in review.histories for event in history.events]
    events.sort(key=lambda event: (runs[event.after].started_at, event.slower), reverse=True)
    return {
        "findings": [_shown(review, each) for each in review.status.findings],
        "grids": version_grids(review),
        "trends": sorted(map(_trend, review.trends), key=lambda each: each.title),
        "events": events,
        "runs": runs,
    }


def _shown(review: Review, finding: TrackedFinding) -> _ShownFinding:
    has_pages = finding.run.run_id in review.run_reviews
    page = "fleet" if finding.kind == DEVICE else "correctness"
    link = run_link(page, finding.run) if has_pages else None
    if not finding.problems:
        return _ShownFinding(finding, link, None, None)
    worst, pair = finding.problems[0], None
    if found := next(_in_comparisons(review, worst), None):
        comparison, own = found
        link = finding_link(comparison, own)
        if any(run.run_id == worst.run.run_id for run in comparison.details.candidate.runs):
            pair = comparison_key(comparison)
    place = {"run": worst.run.run_id, "env": worst.environment, "sku": worst.sku}
    return _ShownFinding(
        finding, link, case_link(worst.case_id, **place, pair=pair), waiver_toml(finding)
    )


def _in_comparisons(
    review: Review, problem: Problem
) -> Iterator[tuple[ReviewedComparison, Finding]]:
    """Yield the comparisons that show a problem, each with its finding. Its own one comes first."""
    place = problem.run.run_id, problem.environment, problem.sku
    of_run = (
        c for c in review.status.comparisons if place in {key[:3] for key in c.candidate_keys}
    )
    for comparison in filter(None, (problem.comparison, *of_run)):
        for each in comparison.details.findings:
            if (each.flag, each.sku) == (
                problem.flag,
                problem.sku,
            ) and problem.case_id in each.case_ids:
                yield comparison, each


def _trend(points: Sequence[TrendPoint]) -> _Trend:
    newest = points[-1].stack
    mode = "hot cache" if newest.run.settings.cache == "hot" else ""
    title = ", ".join(filter(None, (f"{newest.run.job} on {newest.sku}", role_of(newest), mode)))
    changes = [
        (new, changes_text(changes_at(Onset(new.stack.run, old.stack, new.stack)) or []))
        for old, new in pairwise(points)
        if old.stack.version != new.stack.version
    ]
    return _Trend(title, _trend_figure(points, [point for point, _ in changes]), changes)


def _trend_figure(points: Sequence[TrendPoint], changes: Sequence[TrendPoint]) -> Figure:
    """Draw the change in time of each run, with a numbered line at each change of version."""
    percents = [
        None if math.isnan(each.ratio) else round(100 * (each.ratio - 1), 2) for each in points
    ]
    known = [each for each in percents if each is not None]
    low, high = min([-_MIN_PERCENT, *known]), max([_MIN_PERCENT, *known])
    margin = (high - low) / 12
    trace = {
        "mode": "lines+markers",
        "x": list(map(_time, points)),
        "y": percents,
        "text": [
            f"{utc(each.stack.run.started_at)}<br>{escape_label(each.stack.version.title)}<br>"
            f"{counted(each.failing)} failing"
            for each in points
        ],
        "hovertemplate": "%{y:+.1f}%<br>%{text}<extra></extra>",
        "marker": series_marker(0) | {"size": 6},
        "line": {"color": series_marker(0)["color"], "width": 1.5},
    }
    failing = [each for each in points if each.failing > points[0].failing]
    failures = {
        "mode": "markers",
        "x": list(map(_time, failing)),
        "y": [low - margin / 2] * len(failing),
        "text": [f"{counted(each.failing)} failing" for each in failing],
        "hovertemplate": "%{text}<extra></extra>",
        "marker": {"color": "var(--fails)", "symbol": "x", "size": 8},
    }
    line = {"color": "var(--muted)", "width": 1, "dash": "dot"}
    layout = {
        "height": _HEIGHT,
        "showlegend": False,
        "xaxis": axis("start of the run (UTC)", type="date"),
        "yaxis": axis("change in time", ticksuffix="%", range=[low - margin, high + margin]),
        "shapes": [
            {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}
            for x in map(_time, changes)
        ],
        "annotations": [
            {
                "x": x,
                "text": str(number),
                "yref": "paper",
                "y": 1,
                "yanchor": "bottom",
                "showarrow": False,
            }
            for number, x in enumerate(map(_time, changes), 1)
        ],
    }
    return {"data": [trace, failures], "layout": layout}


def _time(point: TrendPoint) -> str:
    return f"{point.stack.run.started_at:%Y-%m-%d %H:%M:%S}"
