"""Builds the content of the Hunts page."""

from collections.abc import Sequence
from typing import Any

from dashboards.figures import Figure, axis, escape_label, series_marker
from farm.analysis.overview.review import State
from farm.analysis.search.coverage import CoveragePoint
from farm.model.run.hunt_record import Goal

__all__ = ["hunts_page"]

_MAX_ROWS = 200


def hunts_page(points: Sequence[CoveragePoint]) -> dict[str, Any]:
    """Return the variables for hunts.html. The points are sorted oldest first."""
    checking = [each for each in points if each.hunt.goal is Goal.FAULTS]
    return {
        "totals": {each.sku: each.total for each in checking},
        "figure": _coverage_figure(checking) if checking else None,
        "rows": [
            (x, State.of(x.hunt.decision), _software(x)) for x in points[: -_MAX_ROWS - 1 : -1]
        ],
        "omitted": max(0, len(points) - _MAX_ROWS),
    }


def _software(point: CoveragePoint) -> str:
    on_sku = (each for each in point.hunt.fingerprints if each.device.device_name == point.sku)
    return ", ".join(dict.fromkeys(each.library.title for each in on_sku))


def _coverage_figure(points: Sequence[CoveragePoint]) -> Figure:
    """Plot each SKU's number of checked kernels over time."""
    data = []
    for number, sku in enumerate(dict.fromkeys(each.sku for each in points)):
        own, marker = [each for each in points if each.sku == sku], series_marker(number)
        data.append(
            {
                **{"name": escape_label(sku), "mode": "lines+markers", "marker": marker},
                "line": {"color": marker["color"], "shape": "hv"},
                "x": [f"{each.hunt.started_at:%Y-%m-%d %H:%M:%S}" for each in own],
                "y": [each.total for each in own],
                "text": [escape_label(f"{each.new:,} new, with {_software(each)}") for each in own],
                "hovertemplate": "%{x}<br>%{y:,} kernels<br>%{text}<extra></extra>",
            }
        )
    yaxis = axis("kernels checked so far", rangemode="tozero")
    layout = {"xaxis": axis("hunt (UTC)", type="date"), "yaxis": yaxis, "showlegend": True}
    return {"data": data, "layout": layout}
