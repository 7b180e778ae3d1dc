"""What a run's Fleet page shows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dashboards.figures import Figure, as_text, axis, case_points, rows_layout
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

_BARS = {
    Activity.MEASURING: ("var(--series-0)", ""),
    Activity.CONFIRMING: ("var(--series-4)", "."),
    Activity.THROTTLED: ("var(--series-1)", "/"),
}
_MISHAPS = {Status.FAIL: "x", Status.CRASH: "star", Status.TIMEOUT: "hourglass"}
_MOST_MISHAPS = 1000

# Enough of a UUID to tell a node's cards apart: "GPU-" and eight digits.
_UUID_CHARACTERS = 12
# Healthy cards differ by about this much, and a narrower axis would make noise look like news.
_LEAST_PERCENT = 3.0


def fleet_page(found: RunReview) -> dict[str, Any]:
    seen = device_totals(found.rows).to_dict("index")
    cards = [card for card in found.cards if card.uuid in seen]
    with_peers = [card for card in cards if card.ratio or card.calibration_ratio]
    return {
        "cards": [(card, seen[card.uuid]) for card in cards],
        "offsets": _offsets(with_peers) if with_peers else None,
        "timeline": _timeline(found, sorted(cards, key=lambda c: (c.sku, c.host, c.uuid))),
    }


def _label(card: DeviceReport) -> str:
    return f"{card.host} {card.uuid[:_UUID_CHARACTERS]}"


def _offsets(cards: Sequence[DeviceReport]) -> Figure:
    def trace(name: str, ratios: list[float | None], **marker: object) -> dict[str, Any]:
        return {
            **{"name": name, "mode": "markers", "marker": marker},
            "x": [ratio and round(100 * (ratio - 1), 2) for ratio in ratios],
            "y": list(range(len(cards))),
            "text": [as_text(f"{_label(card)}, {card.sku}") for card in cards],
            "hovertemplate": f"%{{text}}<br>%{{x:+.1f}}% in {name}<extra></extra>",
        }

    ring = {"symbol": "diamond-open", "size": 12, "line": {"width": 2}, "color": "var(--series-3)"}
    data = [
        trace("cases in common", [card.ratio for card in cards], size=9, color="var(--series-0)"),
        trace("calibration", [card.calibration_ratio for card in cards], **ring),
    ]
    reach = 1.15 * max(_LEAST_PERCENT, *(abs(x or 0) for each in data for x in each["x"]))
    xaxis = axis("time against the SKU's median (%)", zeroline=True, range=[-reach, reach])
    labels = [f"{'▲ ' if card.slow else ''}{_label(card)}" for card in cards]
    return {"data": data, "layout": rows_layout(labels, xaxis=xaxis)}


def _timeline(found: RunReview, cards: Sequence[DeviceReport]) -> Figure | None:
    work = activity_periods(found.rows, found.setups)
    if work.empty:
        return None
    origin, lines = work["start"].min(), {card.uuid: line for line, card in enumerate(cards)}

    def places(rows: pd.DataFrame, seconds: "pd.Series[float]") -> dict[str, Any]:
        return {"x": seconds.round(3).tolist(), "y": rows["device_uuid"].map(lines).tolist()}

    data: list[dict[str, Any]] = [
        {
            **{"type": "bar", "name": doing, "orientation": "h", "width": 0.6},
            **places(own, own["end"] - own["start"]),
            "base": (own["start"] - origin).round(3).tolist(),
            "marker": {"color": colour, "pattern": {"shape": shape, "fillmode": "overlay"}},
            "hovertemplate": f"{doing}, from %{{base:,.1f}} s<extra></extra>",
        }
        for doing, (colour, shape) in _BARS.items()
        if len(own := work[work["doing"] == doing])
    ]
    failed = with_links(timed_failures(found.rows, found.setups).head(_MOST_MISHAPS))
    ink = {"size": 13, "color": "var(--ink)", "line": {"color": "var(--card)", "width": 1}}
    for status, symbol in _MISHAPS.items():
        if len(own := failed[failed["status"] == status]):
            look = {"name": status, "marker": ink | {"symbol": symbol}}
            data.append(case_points(own, status, **places(own, own["unix_time"] - origin), **look))
    xaxis = axis("time since the first case (s)", rangemode="tozero")
    labels = list(map(_label, cards))
    layout = rows_layout(labels, xaxis=xaxis, barmode="overlay", showlegend=True)
    return {"data": data, "layout": layout}
