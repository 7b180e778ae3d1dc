"""Compares the variants of each problem side by side.

Variants are cases that get the same operands and must give the same result, but that ask for it in
different ways, such as through another backend or layout.
"""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from farm.analysis.compare.side import STACK_KEY
from farm.analysis.derived_columns import with_pads
from farm.model.axes import LEADING_DIMENSIONS, PADS, Effect, axes_with
from farm.model.case import Case
from farm.model.platforms import DEFAULT_BACKENDS
from farm.model.run.result import FAILING, Status

__all__ = ["AGREEMENT_COLUMNS", "VARIANT_COLUMNS", "passing_variants", "side_by_side"]

# Variants differ only in these axes, none of which changes the correct result.
_VARIANT_AXES = axes_with(Effect.VARIANT)

VARIANT_COLUMNS = (*STACK_KEY, *Case._fields, "status")
AGREEMENT_COLUMNS = (*VARIANT_COLUMNS, "case_id", "suite", "digest", "time_us", "failed_check")


def side_by_side(rows: pd.DataFrame, outcome: Mapping[str, Collection[str]]) -> pd.DataFrame:
    """Return the rows that have variants, grouped by problem.

    Each is compared with the first variant of its problem that passed. `ratio` is its time divided
    by that variant's, and `same_bits` says whether their output bits are identical. A problem is
    kept only if each column in `outcome` has one of its values in one of its variants.
    """
    # Rows are stored in the order in which they arrived. Sorting puts the variant with the most
    # default values first, which makes it the reference.
    defaults = Case._field_defaults
    changed = {axis: rows[axis] != defaults[axis] for axis in _VARIANT_AXES if axis in defaults}
    keys = rows.assign(
        other_backend=~rows["backend"].isin(DEFAULT_BACKENDS),
        changes=sum(changed.values()),
    )
    order = [*STACK_KEY, "suite", "m", "n", "k", "dtype", "transpose", "other_backend", "changes"]
    rows = _group_variants(keys.sort_values([*order, *_VARIANT_AXES, "case_id"]))
    for column, values in outcome.items():
        rows = rows[rows["group"].isin(rows["group"][rows[column].isin(values)])]
    passed = rows[rows["status"] == Status.PASS]
    first = passed.drop_duplicates("group").set_index("group").reindex(rows["group"])
    first = first.set_axis(rows.index)
    same = (rows["digest"] == first["digest"]).astype("boolean")
    comparable = rows["digest"].notna() & first["digest"].notna()
    found = rows.assign(
        problem=[_problem_name(row) for row in rows.to_dict("records")],
        ratio=rows["time_us"] / first["time_us"],
        same_bits=same.where(comparable),
        note=_passing_names(rows).map("fails where {} passes".format, na_action="ignore"),
    )
    shown = ("suite", "problem", "variant", "status", "failed_check", "time_us", "ratio")
    return found[[*STACK_KEY, "case_id", *shown, "same_bits", "note"]]


def passing_variants(rows: pd.DataFrame) -> "pd.Series[str]":
    """Return, for each failing row, the names of its variants that pass. Other rows get null."""
    failing = rows["status"].isin(FAILING)
    if not failing.any():
        return pd.Series(None, rows.index, dtype=str)
    sizes = pd.MultiIndex.from_frame(rows[["m", "n", "k"]])
    return _passing_names(_group_variants(rows[sizes.isin(sizes[failing])])).reindex(rows.index)


def _passing_names(grouped: pd.DataFrame) -> "pd.Series[str]":
    passed = grouped[grouped["status"] == Status.PASS].drop_duplicates(["group", "variant"])
    names = passed.groupby("group")["variant"].agg(" and ".join)
    return grouped["group"].map(names).where(grouped["status"].isin(FAILING)).astype(str)


def _group_variants(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have variants, sorted by problem, with their pads.

    `group` numbers the problems, and `variant` names a row by the axes in which its group differs.
    """
    rows = with_pads(rows[rows["status"] != Status.SKIPPED])
    # A bias, its gradient or a broadcast C runs along the rows in one layout and along the columns
    # in the other, so such cases are different problems if their layouts differ.
    has_vector = rows["epilogue"].str.contains("^bias|_bgrad$") | (rows["c_input"] == "broadcast")
    bias_layout = rows["layout"].where(has_vector, "")
    fixed = [axis for axis in Case._fields if axis not in (*_VARIANT_AXES, *LEADING_DIMENSIONS)]
    keys = rows.assign(bias_layout=bias_layout)
    groups = keys.groupby([*STACK_KEY, *fixed, *PADS, "bias_layout"], sort=False, dropna=False)
    variant = pd.Series("", rows.index, dtype=str)
    for axis in _VARIANT_AXES:
        text = rows[axis] if axis == "backend" else f"{axis}=" + rows[axis].astype(str)
        variant += (" " + text).where(groups[axis].transform("nunique") > 1, "")
    rows = rows.assign(group=groups.ngroup(), variant=variant.str.strip())
    return rows[rows["variant"] != ""].sort_values("group", kind="stable")


def _problem_name(row: dict[Any, Any]) -> str:
    """Return a name like that of the row's case, but without the axes in which variants differ."""
    case = Case(*(row[axis] for axis in Case._fields))
    pads = dict.fromkeys(row[pad] for pad in PADS)
    hidden = (*_VARIANT_AXES, "transpose", *LEADING_DIMENSIONS)
    axes = [f"{axis}={value}" for axis, value in case.departures().items() if axis not in hidden]
    padding = [f"pad={','.join(map(str, pads))}"] if any(pads) else []
    return "-".join([case.dtype, case.transpose, case.shape, *padding, *axes])
