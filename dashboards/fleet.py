"""Builds the content of a run's Fleet page."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dashboards.figures import Figure, axis, case_points, escape_label, rows_layout
from dashboards.links import with_links
from farm.analysis.history.outlier_devices import DeviceReport
from farm.analysis.overview.review import RunReview
from farm.analysis.run.device_activity import (
    Activity,
    activity_periods,
    device_totals,
    timed_failures,
)
from farm.model.run.result import Status

__all__ = ["fleet_page"]

# The color and fill pattern of each activity's bars.
_BAR_STYLES = {
    Activity.MEASURING: ("var(--series-0)", ""),
    Activity.CONFIRMING: ("var(--series-4)", "."),
    Activity.THROTTLED: ("var(--series-1)", "/"),
}
_FAILURE_SYMBOLS = {Status.FAIL: "x", Status.CRASH: "star", Status.TIMEOUT: "hourglass"}
_MAX_FAILURE_POINTS = 1000

# "GPU-" and eight digits are enough to distinguish the GPUs of one node.
_UUID_LENGTH = 12
# Healthy GPUs differ by about this much, so a narrower axis would make noise look significant.
_MIN_AXIS_PERCENT = 3.0


def fleet_page(run_review: RunReview) -> dict[str, Any]:
    """Return the variables for fleet.html."""
    totals = device_totals(run_review.rows).to_dict("index")
    devices = [device for device in run_review.devices if device.uuid in totals]
    with_peers = [device for device in devices if device.ratio or device.calibration_ratio]
    by_host = sorted(devices, key=lambda device: (device.sku, device.host, device.uuid))
    return {
        "devices": [(device, totals[device.uuid]) for device in devices],
        "offset_figure": _offset_figure(with_peers) if with_peers else None,
        "timeline": _timeline(run_review, by_host),
    }


def _label(device: DeviceReport) -> str:
    return f"{device.host} {device.uuid[:_UUID_LENGTH]}"


def _offset_figure(devices: Sequence[DeviceReport]) -> Figure:
    """Plot how far each device's time is from the median of its SKU."""

    def trace(name: str, ratios: list[float | None], **marker: object) -> dict[str, Any]:
        return {
            **{"name": name, "mode": "markers", "marker": marker},
            "x": [ratio and round(100 * (ratio - 1), 2) for ratio in ratios],
            "y": list(range(len(devices))),
            "text": [escape_label(f"{_label(device)}, {device.sku}") for device in devices],
            "hovertemplate": f"%{{text}}<br>%{{x:+.1f}}% in {name}<extra></extra>",
        }

    ring = {"symbol": "diamond-open", "size": 12, "line": {"width": 2}, "color": "var(--series-3)"}
    data = [
        trace("shared cases", [each.ratio for each in devices], size=9, color="var(--series-0)"),
        trace("calibration", [each.calibration_ratio for each in devices], **ring),
    ]
    limit = 1.15 * max(_MIN_AXIS_PERCENT, *(abs(x or 0) for each in data for x in each["x"]))
    xaxis = axis("time vs. SKU median (%)", zeroline=True, range=[-limit, limit])
    labels = [f"{'▲ ' if device.slow else ''}{_label(device)}" for device in devices]
    return {"data": data, "layout": rows_layout(labels, xaxis=xaxis)}


def _timeline(run_review: RunReview, devices: Sequence[DeviceReport]) -> Figure | None:
    """Plot each device's activity and failures over time. Return None if nothing was timed."""
    periods = activity_periods(run_review.rows, run_review.replicates)
    if periods.empty:
        return None
    origin = periods["start"].min()
    lines = {device.uuid: line for line, device in enumerate(devices)}

    def coordinates(rows: pd.DataFrame, seconds: "pd.Series[float]") -> dict[str, Any]:
        return {"x": seconds.round(3).tolist(), "y": rows["device_uuid"].map(lines).tolist()}

    data: list[dict[str, Any]] = [
        {
            **{"type": "bar", "name": activity, "orientation": "h", "width": 0.6},
            **coordinates(group, group["end"] - group["start"]),
            "base": (group["start"] - origin).round(3).tolist(),
            "marker": {"color": color, "pattern": {"shape": shape, "fillmode": "overlay"}},
            "hovertemplate": f"{activity}, from %{{base:,.1f}} s<extra></extra>",
        }
        for activity, (color, shape) in _BAR_STYLES.items()
        if len(group := periods[periods["doing"] == activity])
    ]
    failures = timed_failures(run_review.rows, run_review.replicates)
    failures = with_links(failures.head(_MAX_FAILURE_POINTS))
    marker = {"size": 13, "color": "var(--text)", "line": {"color": "var(--surface)", "width": 1}}
    for status, symbol in _FAILURE_SYMBOLS.items():
        if len(group := failures[failures["status"] == status]):
            style = {"name": status, "marker": marker | {"symbol": symbol}}
            points = coordinates(group, group["unix_time"] - origin)
            data.append(case_points(group, status, **points, **style))
    xaxis = axis("time since the first case (s)", rangemode="tozero")
    labels = list(map(_label, devices))
    layout = rows_layout(labels, xaxis=xaxis, barmode="overlay", showlegend=True)
    return {"data": data, "layout": layout}
