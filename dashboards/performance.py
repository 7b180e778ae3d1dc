"""Builds the content of a run's Performance page."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from dashboards.figures import (
    Figure,
    axis,
    case_points,
    downsample,
    escape_label,
    log_axis,
    rows_layout,
    series_marker,
    type_markers,
)
from dashboards.links import with_links
from dashboards.packing import pack
from farm.analysis.kernel_names import short_name
from farm.analysis.overview.review import RunReview
from farm.analysis.run.throughput import (
    Ceilings,
    backends_compared,
    ceilings_of,
    loads_compared,
    on_roofline,
)
from farm.analysis.run.tuning import best_instances
from farm.model.case import SUSTAINED
from farm.model.rules.verdict import Criteria

__all__ = ["performance_page"]

_MAX_DRAWN_PROBLEMS = 25
# The columns from which performance.js builds the link to a result.
_LINK = ["case_id", "device_uuid"]
_SHAPE = ["m", "n", "k", "batch", "groups"]
_LOAD_COLUMNS = [
    *_LINK,
    "name",
    "host",
    "burst_us",
    "time_us",
    "ratio",
    "energy_mj",
    "sm_clock_mhz",
]
# Above this ratio of times, a linear axis would crowd the ratios near 1 together.
_MAX_LINEAR_RATIO = 5


def performance_page(run_review: RunReview) -> dict[str, Any]:
    """Return the variables for performance.html.

    There is one view per SKU, driver and environment. All views of a SKU have the same ceilings.
    """
    run, points, views = run_review.run, on_roofline(run_review.rows), []
    markers = type_markers(points["types"].unique())
    for sku, sku_points in points.groupby("device_name"):
        ceilings = ceilings_of(sku_points)
        for driver, driver_points in sku_points.groupby("driver_version"):
            for name in run.environments:
                if len(group := driver_points[driver_points["environment"] == name]):
                    key = {"sku": sku, "driver": driver, "environment": name}
                    views.append(key | _view(group, ceilings, markers, run.criteria))
    return {"views": views}


def _view(
    points: pd.DataFrame, ceilings: Ceilings, markers: dict[str, Any], criteria: Criteria
) -> dict[str, Any]:
    """Return the figures and tables for one SKU, driver and environment."""
    drawn = with_links(downsample(points, "tflops"))
    drawn = drawn[["name", "link", "types", "intensity", "tflops"]]
    backends = backends_compared(points)
    problems = list(backends["problem"].unique()) if len(backends) else []
    swept = points[points["instances"].notna()]
    gains = _tuning_gains(swept, criteria)
    has_sustained = (points["load"] == SUSTAINED).any()
    return {
        "total_points": len(points),
        "drawn_points": len(drawn),
        "ceilings": ceilings,
        "roofline": _roofline(drawn, ceilings, markers),
        "total_problems": len(problems),
        "drawn_problems": len(problems[:_MAX_DRAWN_PROBLEMS]),
        "backends": _backend_figure(backends, problems[:_MAX_DRAWN_PROBLEMS]) if problems else None,
        "swept_cases": len(swept),
        "total_gains": len(gains),
        "tables": {
            "ceilings": list(ceilings.tflops.items()),
            "shapes": pack(_fastest_by_shape(points)),
            "backends": pack(_backend_times(backends, points)) if problems else None,
            "tuning": pack(gains) if len(gains) else None,
            "loads": pack(loads_compared(points)[_LOAD_COLUMNS]) if has_sustained else None,
        },
    }


def _roofline(points: pd.DataFrame, ceilings: Ceilings, markers: dict[str, Any]) -> Figure:
    """Plot throughput against arithmetic intensity, with the memory and arithmetic ceilings."""
    slope, top = ceilings.gbps / 1e3, max(ceilings.tflops.values())
    left = min(points["intensity"].min(), min(ceilings.tflops.values()) / slope) / 1.5
    right = 1.5 * max(points["intensity"].max(), top / slope)

    def ceiling(x: list[float], y: list[float], text: str, **line: str) -> dict[str, Any]:
        ends = {"x": _four_digits(x), "y": _four_digits(y), "line": {"width": 1.5, **line}}
        return {"mode": "lines", "text": text, "hoverinfo": "text", **ends}

    text = f"{ceilings.gbps:,.0f} GB/s"
    memory = ceiling([left, top / slope], [left * slope, top], text, color="var(--muted)")
    data = [memory | {"name": "memory"}]
    for name, peak in ceilings.tflops.items():
        group, marker = points[points["types"] == name], markers[name]
        line = ceiling([peak / slope, right], [peak, peak], name, color=marker["color"], dash="dot")
        data.append(line | {"legendgroup": name, "showlegend": False})
        data.append(
            case_points(
                group,
                "%{y:,.3~r} TFLOP/s at %{x:,.3~r} FLOP/byte",
                **{"x": _four_digits(group["intensity"]), "y": _four_digits(group["tflops"])},
                **{"name": name, "legendgroup": name, "marker": marker},
            )
        )
    xaxis = log_axis("arithmetic intensity (FLOP/byte)", left, right)
    yaxis = log_axis("throughput (TFLOP/s)", min(points["tflops"].min(), left * slope), top)
    return {"data": data, "layout": {"height": 480, "xaxis": xaxis, "yaxis": yaxis}}


def _fastest_by_shape(points: pd.DataFrame) -> pd.DataFrame:
    """Return the fastest case of each shape and type."""
    rows = points[[*_LINK, *_SHAPE, "types", "backend", "tflops"]].sort_values("tflops")
    return rows.drop_duplicates([*_SHAPE, "types"], keep="last")


def _backend_times(backends: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    return backends[[*_LINK, "problem", "backend", "time_us", "ratio"]].join(points[_SHAPE])


def _backend_figure(rows: pd.DataFrame, problems: list[str]) -> Figure:
    """Plot each backend's time on these problems, relative to the fastest backend."""
    rows = with_links(rows[rows["problem"].isin(problems)])
    names, data = sorted(rows["backend"].unique()), []
    for number, name in enumerate(names):
        group = rows[rows["backend"] == name]
        # Each backend is shifted vertically, so that two with the same time are both visible.
        shift = ((number + 0.5) / len(names) - 0.5) / 2
        y = [problems.index(each) + shift for each in group["problem"]]
        style = {"name": escape_label(name), "marker": series_marker(number)}
        data.append(case_points(group, "%{x:.2f}×", x=_four_digits(group["ratio"]), y=y, **style))
    title, max_ratio = "time / fastest time", rows["ratio"].max()
    xaxis = log_axis(title, 1, max_ratio) if max_ratio > _MAX_LINEAR_RATIO else axis(title)
    return {"data": data, "layout": rows_layout(problems, xaxis=xaxis)}


def _tuning_gains(swept: pd.DataFrame, criteria: Criteria) -> pd.DataFrame:
    """Return the swept cases that have a faster instance than the default, largest gain first."""
    if swept.empty:
        return swept
    best = best_instances(swept, criteria).set_axis(swept.index)
    numbers = best[["gain", "default_us", "best_us"]].astype(float)
    gains = swept[[*_LINK, *_SHAPE, "name"]].join(numbers)
    kernels = best["kernel"].map(short_name, na_action="ignore")
    gains = gains.assign(best=best["best"].astype(str), kernel=kernels.astype(str))
    return gains[gains["gain"] > 1].sort_values("gain", ascending=False, kind="stable")


def _four_digits(values: Iterable[float]) -> list[float]:
    """Round to four significant digits, which keeps the page small."""
    return [float(f"{value:.4g}") for value in values]
