"""What a run's Performance page shows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures import (
    Figure,
    as_text,
    axis,
    case_points,
    log_axis,
    marker_of,
    rows_layout,
    thinned,
    type_markers,
)
from dashboards.links import with_links
from farm.analysis.overview.review import RunReview
from farm.analysis.run.throughput import Ceilings, backends_compared, ceilings_of, on_roofline
from farm.analysis.run.tuning import best_instances
from farm.model.rules.verdict import Criteria

__all__ = ["performance_page"]

_LISTED_SHAPES, _LISTED_PROBLEMS, _LISTED_GAINS = 40, 25, 25
_SHAPE = ["m", "n", "k", "batch"]
# Past this ratio of times, a linear axis would crowd the near ones together.
_LINEAR_RATIOS = 5


def performance_page(found: RunReview) -> dict[str, Any]:
    """A view for each SKU, driver and environment. Those of one SKU share their ceilings."""
    points, views = on_roofline(found.rows), []
    markers = type_markers(points["types"].unique())
    for sku, of_sku in points.groupby("device_name"):
        ceilings = ceilings_of(of_sku)
        for driver, of_driver in of_sku.groupby("driver_version"):
            for name in found.run.environments:
                if len(own := of_driver[of_driver["environment"] == name]):
                    place = {"sku": sku, "driver": driver, "environment": name}
                    views.append(place | _view(own, ceilings, markers, found.run.criteria))
    return {"views": views}


def _view(
    points: pd.DataFrame, ceilings: Ceilings, markers: dict[str, Any], criteria: Criteria
) -> dict[str, Any]:
    shown = with_links(thinned(points, "tflops"))[["name", "link", "types", "intensity", "tflops"]]
    backends = backends_compared(points)
    problems = list(backends["problem"].unique()) if len(backends) else []
    swept = points[points["instances"].notna()]
    gains = _gains(swept, criteria)
    return {
        "cases": len(points),
        "points": len(shown),
        "ceilings": ceilings,
        "roofline": _roofline(shown, ceilings, markers),
        **_by_shape(points),
        "problems": len(problems),
        "backends": _backends(backends, problems[:_LISTED_PROBLEMS]) if problems else None,
        "swept": len(swept),
        "gaining": len(gains),
        "gains": gains[:_LISTED_GAINS],
    }


def _roofline(points: pd.DataFrame, ceilings: Ceilings, markers: dict[str, Any]) -> Figure:
    slope, top = ceilings.gbps / 1e3, max(ceilings.tflops.values())
    left = min(points["intensity"].min(), min(ceilings.tflops.values()) / slope) / 1.5
    right = 1.5 * max(points["intensity"].max(), top / slope)

    def roof(x: list[float], y: list[float], text: str, **line: str) -> dict[str, Any]:
        ends = {"x": _digits(x), "y": _digits(y), "line": {"width": 1.5, **line}}
        return {"mode": "lines", "text": text, "hoverinfo": "text", **ends}

    text = f"{ceilings.gbps:,.0f} GB/s"
    memory = roof([left, top / slope], [left * slope, top], text, color="var(--quiet)")
    data = [memory | {"name": "memory"}]
    for name, peak in ceilings.tflops.items():
        own, marker = points[points["types"] == name], markers[name]
        line = roof([peak / slope, right], [peak, peak], name, color=marker["color"], dash="dot")
        data.append(line | {"legendgroup": name, "showlegend": False})
        data.append(
            case_points(
                own,
                "%{y:,.3~r} TFLOP/s at %{x:,.3~r} FLOP/byte",
                **{"x": _digits(own["intensity"]), "y": _digits(own["tflops"])},
                **{"name": name, "legendgroup": name, "marker": marker},
            )
        )
    xaxis = log_axis("arithmetic intensity (FLOP/byte)", left, right)
    yaxis = log_axis("throughput (TFLOP/s)", min(points["tflops"].min(), left * slope), top)
    return {"data": data, "layout": {"height": 480, "xaxis": xaxis, "yaxis": yaxis}}


def _by_shape(points: pd.DataFrame) -> dict[str, Any]:
    """The fastest case of each shape and type, for shapes spread evenly from small to large."""
    best = points[[*_SHAPE, "types", "tflops"]].sort_values("tflops")
    best = best.drop_duplicates([*_SHAPE, "types"], keep="last")
    shapes = best[_SHAPE].drop_duplicates().sort_values(_SHAPE)
    shapes = shapes.iloc[np.argsort(shapes.astype(float).prod(axis=1), kind="stable")]
    picks = np.unique(np.linspace(0, len(shapes) - 1, _LISTED_SHAPES).round().astype(int))
    kept = with_links(points.loc[shapes.iloc[picks].merge(best.reset_index(names="row"))["row"]])
    lines: dict[str, dict[str, Any]] = {}
    for row in kept[[*_SHAPE, "types", "tflops", "link"]].to_dict("records"):
        batch = f", batch {row['batch']}" if row["batch"] > 1 else ""
        lines.setdefault(f"{row['m']} × {row['n']} × {row['k']}{batch}", {})[row["types"]] = row
    return {"shapes": len(shapes), "by_shape": lines, "shape_types": set(kept["types"])}


def _backends(found: pd.DataFrame, problems: list[str]) -> dict[str, Any]:
    found = with_links(found[found["problem"].isin(problems)])
    names, data = sorted(found["backend"].unique()), []
    for number, name in enumerate(names):
        own = found[found["backend"] == name]
        # Side by side, or two that tie would hide one another.
        shift = ((number + 0.5) / len(names) - 0.5) / 2
        y = [problems.index(each) + shift for each in own["problem"]]
        look = {"name": as_text(name), "marker": marker_of(number)}
        data.append(case_points(own, "%{x:.2f}×", x=_digits(own["ratio"]), y=y, **look))
    title, most = "time over the fastest (×)", found["ratio"].max()
    xaxis = log_axis(title, 1, most) if most > _LINEAR_RATIOS else axis(title)
    lines: dict[str, dict[str, Any]] = {}
    for row in found.to_dict("records"):
        lines.setdefault(row["problem"], {})[row["backend"]] = row
    figure = {"data": data, "layout": rows_layout(problems, xaxis=xaxis)}
    return {"figure": figure, "names": names, "lines": lines}


def _gains(swept: pd.DataFrame, criteria: Criteria) -> list[dict[Any, Any]]:
    if swept.empty:
        return []
    found = best_instances(swept, criteria).assign(link=with_links(swept)["link"].to_numpy())
    gaining = [each for each in found.to_dict("records") if (each["gain"] or 0) > 1]
    return sorted(gaining, key=lambda each: -each["gain"])


def _digits(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
