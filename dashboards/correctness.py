"""Builds the content of a run's Correctness page."""

from typing import Any, NamedTuple

import pandas as pd

from dashboards.figures import Figure, axis, case_points, downsample, rows_layout, type_markers
from dashboards.links import with_links
from farm.analysis.overview.review import RunReview
from farm.analysis.run.correctness import known_failures, margins, support, with_waived_apart
from farm.model.run.attempt import RECURRENCE_WORDS
from farm.model.run.result import Check, Status

__all__ = ["correctness_page"]

_CAUSE_DESCRIPTIONS = {
    Check.EXACT: "The result is wrong for integer operands, which need no rounding.",
    Check.ACCURACY: "An element's error, or the norm of all errors, is above its bound.",
    Check.UNWRITTEN: "Part of the output was not written.",
    Check.BETA_ZERO: "C was read although beta is 0.",
    Check.ALPHA_ZERO: "A or B was read although alpha is 0.",
    Check.OVERREAD: "Memory outside A or B affected the result.",
    Check.OUT_OF_BOUNDS: "Memory outside C was written.",
    Check.PADDING: "The padding of C was written.",
    Check.INPUT_CHANGED: "An input was modified.",
    Check.REPEAT: "The results are correct, but the output bits differ between launches.",
    Check.LIBRARY_STATUS: "The library returned an error for a valid call.",
    Check.PRUNE: "Pruning did not keep exactly the two largest of each four values.",
    Check.CONTRACT: "An invalid or empty call returned the wrong status, or had a side effect.",
    Check.INVARIANCE: "A token's output bits depend on its batch.",
    Check.SPECIAL_VALUES: "A NaN or an infinity was lost or spread, or a sum overflowed.",
    Check.GUARD_PAGE: "The call accessed the page next to an operand, and crashed.",
    Check.MEMCHECK: "compute-sanitizer reported an invalid access.",
    Check.SEVERAL: "The instances of a sweep failed in different ways.",
    Status.CRASH: "The process died, or the GPU reported a fault.",
    Status.TIMEOUT: "The case did not finish in time.",
}

_MAX_FAILURES_PER_GROUP, _MAX_CLOSEST_CASES = 30, 10
# The axes that give the height and width of an operand. Every other matrix has the shape of C.
_OPERAND_AXES = {"A": ("m", "k"), "B": ("k", "n")}


class _ElementMap(NamedTuple):
    """A small picture of where a row's stored wrong elements are in their matrix."""

    description: str
    marks: list[tuple[float, float]]
    """The x and y of each element, as fractions of the matrix's width and height."""
    wrong_fraction: float
    """The fraction of the matrix that is wrong."""


def correctness_page(run_review: RunReview) -> dict[str, Any]:
    """Return the variables for correctness.html."""
    run, rows = run_review.run, run_review.rows
    margin_rows, support_rows = margins(rows), support(rows)
    drawn = downsample(margin_rows, "share")
    column_key = ["device_name", "driver_version", "environment"]
    support_table: dict[object, dict[object, Any]] = {}
    for each in support_rows.to_dict("records"):
        cells = support_table.setdefault((each["backend"], each["kind"], each["types"]), {})
        cells[tuple(each[name] for name in column_key)] = each
    waived = known_failures(rows, run.known_issues)
    return {
        "by_suite": with_waived_apart(run_review.summary.by_suite, waived),
        "failures": _failure_groups(run_review.summary.failures, "cause"),
        "cause_descriptions": _CAUSE_DESCRIPTIONS,
        "waived": _failure_groups(waived, "known_issue"),
        "recurrences": RECURRENCE_WORDS,
        "margin_figure": _margin_figure(drawn) if len(drawn) else None,
        "drawn_margins": len(drawn),
        "total_margins": len(margin_rows),
        "closest": with_links(margin_rows.head(_MAX_CLOSEST_CASES)).to_dict("records"),
        "support_columns": sorted(
            set(support_rows[column_key].itertuples(index=False)),
            key=lambda column: (*column[:2], run.environments.index(column[2])),
        ),
        "support_table": support_table,
    }


def _failure_groups(rows: pd.DataFrame, by: str) -> list[dict[str, Any]]:
    """Group failing rows by a column. The largest group comes first."""
    groups = sorted(rows.groupby(by), key=lambda group: -len(group[1]))
    return [
        {
            "name": name,
            "count": len(group),
            "rows": [
                row | {"map": _element_map(row)}
                for row in with_links(group.head(_MAX_FAILURES_PER_GROUP)).to_dict("records")
            ],
        }
        for name, group in groups
    ]


def _element_map(row: dict[Any, Any]) -> _ElementMap | None:
    elements = row["wrong_elements"]
    if elements is None or not len(elements):
        return None
    name = elements[0]["matrix"].partition(".")[0]
    height, width = (row[axis] for axis in _OPERAND_AXES.get(name, ("m", "n")))
    count, size = row["wrong_count"], height * width * row["batch"]
    inside = all(0 <= each["row"] < height and 0 <= each["col"] < width for each in elements)
    matrix = f"{name}, which is {height:,} × {width:,}"
    if count == size and inside:
        return _ElementMap(f"Every element of {matrix}.", [], 1.0)
    ranges = [
        _range_text(noun, [each[key] for each in elements])
        for noun, key in (("row", "row"), ("column", "col"))
    ]
    where = ", ".join(ranges)
    fraction = count / size if inside else 0.0
    description = f"{where.capitalize()}, {'of' if inside else 'outside'} {matrix}."
    if count > len(elements):
        amount = f"{fraction:.0%}" if fraction >= 0.01 else f"{count:,} elements"
        description = (
            f"{amount} {'of' if inside else 'around'} {matrix}. "
            f"The first {len(elements)} are in {where}."
        )
    marks = [(_position(each["col"], width), _position(each["row"], height)) for each in elements]
    return _ElementMap(description, marks, fraction)


def _range_text(noun: str, indices: list[int]) -> str:
    low, high = min(indices), max(indices)
    return f"{noun} {low:,}" if low == high else f"{noun}s {low:,} to {high:,}"


def _position(index: int, size: int) -> float:
    """Return an index as a fraction of the size. An index out of bounds is just past the edge."""
    return -0.08 if index < 0 else 1.08 if index >= size else round((index + 0.5) / size, 3)


def _margin_figure(rows: pd.DataFrame) -> Figure:
    """Plot each error as a percentage of its bound, on one line per combination of types."""
    rows = with_links(rows)[["case_id", "name", "link", "types", "share"]]
    input_types = {name: name.partition(" ")[0] for name in rows["types"].unique()}
    markers, data = type_markers(input_types.values()), []
    for line, name in enumerate(input_types):
        group = rows[rows["types"] == name]
        # The vertical jitter comes from the case's id, so that it is the same in every build.
        y = [round(line + int(case[:2], 16) / 512 - 0.25, 2) for case in group["case_id"].tolist()]
        x = (100 * group["share"]).round(1).tolist()
        marker = markers[input_types[name]] | {"size": 6}
        data.append(case_points(group, "%{x}% of its bound", x=x, y=y, marker=marker))
    bound = {"x0": 100, "x1": 100, "y0": 0, "y1": 1, "yref": "paper", "type": "line"}
    label = {"x": 100, "y": 1, "yref": "paper", "xanchor": "right", "yanchor": "bottom"}
    layout = rows_layout(
        list(input_types),
        xaxis=axis("error (% of its bound)", range=[-2, 104]),
        showlegend=False,
        shapes=[bound | {"line": {"color": "var(--regressed)", "dash": "dash", "width": 1.5}}],
        annotations=[label | {"text": "bound", "showarrow": False}],
    )
    return {"data": data, "layout": layout}
