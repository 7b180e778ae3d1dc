"""What a run's Correctness page shows."""

from typing import Any, NamedTuple

import pandas as pd

from dashboards.figures import Figure, axis, case_points, rows_layout, thinned, type_markers
from dashboards.links import with_links
from farm.analysis.overview.review import RunReview
from farm.analysis.run.correctness import known_failures, margins, support
from farm.model.run.attempt import RECURRENCE_WORDS
from farm.model.run.result import Check, Status

__all__ = ["correctness_page"]

_MEANINGS = {
    Check.EXACT: "Integer operands, which leave no room for rounding, gave a wrong result.",
    Check.ACCURACY: "An element's error, or the norm of all errors, is above its bound.",
    Check.UNWRITTEN: "Some of the output was not written.",
    Check.BETA_ZERO: "C was read although beta is 0.",
    Check.ALPHA_ZERO: "A or B was read although alpha is 0.",
    Check.OVERREAD: "Memory outside A or B reached the result.",
    Check.OUT_OF_BOUNDS: "Memory outside C was written.",
    Check.PADDING: "The padding of C was written.",
    Check.INPUT_CHANGED: "An input was written.",
    Check.REPEAT: "The results are right, but their bits differ from launch to launch.",
    Check.LIBRARY_STATUS: "The library answered a valid call with an error.",
    Check.PRUNE: "Pruning did not keep just the two largest of each four.",
    Check.CONTRACT: "An invalid or empty call got the wrong answer, or had an effect.",
    Check.SEVERAL: "The instances of a sweep failed in different ways.",
    Status.CRASH: "The process died, or the GPU reported a fault.",
    Status.TIMEOUT: "The case did not end in time.",
}

_LISTED_FAILURES, _LISTED_MARGINS = 30, 10
# The axes that an operand's rows and columns run along. Any other has those of C.
_SIDES = {"A": ("m", "k"), "B": ("k", "n")}


class _Map(NamedTuple):
    """Where the listed wrong elements lie in their matrix."""

    words: str
    marks: list[tuple[float, float]]
    """Across and down, as shares of the matrix. One that is outside it lies just past the edge."""
    share: float
    """Of the matrix that is wrong."""


def correctness_page(found: RunReview) -> dict[str, Any]:
    close, served = margins(found.rows), support(found.rows)
    drawn, places = thinned(close, "share"), ["device_name", "driver_version", "environment"]
    lines: dict[object, dict[object, Any]] = {}
    for each in served.to_dict("records"):
        line = lines.setdefault((each["backend"], each["kind"], each["types"]), {})
        line[tuple(each[name] for name in places)] = each
    return {
        "failures": _grouped(found.summary.failures, "cause"),
        "meanings": _MEANINGS,
        "known": _grouped(known_failures(found.rows, found.run.known_issues), "known_issue"),
        "recurrences": RECURRENCE_WORDS,
        "margins": _margin_figure(drawn) if len(drawn) else None,
        "margin_points": len(drawn),
        "with_margins": len(close),
        "closest": with_links(close.head(_LISTED_MARGINS)).to_dict("records"),
        "places": sorted(
            set(served[places].itertuples(index=False)),
            key=lambda place: (*place[:2], found.run.environments.index(place[2])),
        ),
        "support": lines,
    }


def _grouped(rows: pd.DataFrame, by: str) -> list[dict[str, Any]]:
    """The largest group first."""
    groups = sorted(rows.groupby(by), key=lambda group: -len(group[1]))
    return [
        {
            "name": name,
            "count": len(alike),
            "rows": [
                row | {"map": _map(row)}
                for row in with_links(alike.head(_LISTED_FAILURES)).to_dict("records")
            ],
        }
        for name, alike in groups
    ]


def _map(row: dict[Any, Any]) -> _Map | None:
    elements = row["wrong_elements"]
    if elements is None or not len(elements):
        return None
    matrix = elements[0]["matrix"].partition(".")[0]
    height, width = (row[axis] for axis in _SIDES.get(matrix, ("m", "n")))
    count, size = row["wrong_count"], height * width * row["batch"]
    inside = all(0 <= each["row"] < height and 0 <= each["col"] < width for each in elements)
    whole = f"{matrix}, which is {height:,} × {width:,}"
    if count == size and inside:
        return _Map(f"Every element of {whole}.", [], 1.0)
    spans = [
        _span(word, [each[key] for each in elements])
        for word, key in (("row", "row"), ("column", "col"))
    ]
    where = ", ".join(spans)
    share = count / size if inside else 0.0
    words = f"{where.capitalize()}, {'of' if inside else 'outside'} {whole}."
    if count > len(elements):
        many = f"{share:.0%}" if share >= 0.01 else f"{count:,} elements"
        words = (
            f"{many} {'of' if inside else 'around'} {whole}. The first {len(elements)}: {where}."
        )
    marks = [(_share(each["col"], width), _share(each["row"], height)) for each in elements]
    return _Map(words, marks, share)


def _span(word: str, indices: list[int]) -> str:
    low, high = min(indices), max(indices)
    return f"{word} {low:,}" if low == high else f"{word}s {low:,} to {high:,}"


def _share(index: int, size: int) -> float:
    return -0.08 if index < 0 else 1.08 if index >= size else round((index + 0.5) / size, 3)


def _margin_figure(close: pd.DataFrame) -> Figure:
    close = with_links(close)[["case_id", "name", "link", "types", "share"]]
    inputs = {name: name.partition(" ")[0] for name in close["types"].unique()}
    markers, data = type_markers(inputs.values()), []
    for line, name in enumerate(inputs):
        own = close[close["types"] == name]
        # Spread out within the line, by something that does not change from build to build.
        y = [round(line + int(case[:2], 16) / 512 - 0.25, 2) for case in own["case_id"].tolist()]
        x, marker = (100 * own["share"]).round(1).tolist(), markers[inputs[name]] | {"size": 6}
        data.append(case_points(own, "%{x}% of its bound", x=x, y=y, marker=marker))
    bound = {"x0": 100, "x1": 100, "y0": 0, "y1": 1, "yref": "paper", "type": "line"}
    label = {"x": 100, "y": 1, "yref": "paper", "xanchor": "right", "yanchor": "bottom"}
    layout = rows_layout(
        list(inputs),
        xaxis=axis("error, as a share of its bound (%)", range=[-2, 104]),
        showlegend=False,
        shapes=[bound | {"line": {"color": "var(--regressed)", "dash": "dash", "width": 1.5}}],
        annotations=[label | {"text": "the bound", "showarrow": False}],
    )
    return {"data": data, "layout": layout}
