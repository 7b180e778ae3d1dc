"""Variants of one problem, side by side: they were given the same operands."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from farm.analysis.compare.side import STACK_KEY
from farm.analysis.derived_columns import with_pads
from farm.model.axes import (
    LEADING_DIMENSIONS,
    PADS,
    Effect,
    axes_with,
)
from farm.model.case import Case
from farm.model.run.result import FAILING, Status
from farm.model.run.settings import DEFAULT_BACKENDS

__all__ = ["AGREEMENT_COLUMNS", "VARIANT_COLUMNS", "passing_variants", "side_by_side"]

# Variants differ in these alone. None changes the right answer.
_VARIANT_AXES = axes_with(Effect.VARIANT)

VARIANT_COLUMNS = (*STACK_KEY, *Case._fields, "status")
AGREEMENT_COLUMNS = (*VARIANT_COLUMNS, "case_id", "suite", "digest", "time_us", "failed_check")


def side_by_side(rows: pd.DataFrame, outcome: Mapping[str, str]) -> pd.DataFrame:
    """The rows that have variants, problem by problem, against the first variant that passed.

    `ratio` is the time over that one's, and `same_bits` says whether the outputs are identical.
    A problem is kept if one of its variants has the values in `outcome`.
    """
    # Rows are stored as they came. The plainest variant goes first, and is the yardstick.
    defaults = Case._field_defaults
    plain = {axis: rows[axis] != defaults[axis] for axis in _VARIANT_AXES if axis in defaults}
    keys = rows.assign(
        own=~rows["backend"].isin(DEFAULT_BACKENDS.values()), departures=sum(plain.values())
    )
    order = [*STACK_KEY, "suite", "m", "n", "k", "dtype", "transpose", "own", "departures"]
    rows = _grouped(keys.sort_values([*order, *_VARIANT_AXES, "case_id"]))
    for column, value in outcome.items():
        rows = rows[rows["group"].isin(rows["group"][rows[column] == value])]
    passed = rows[rows["status"] == Status.PASS]
    first = passed.drop_duplicates("group").set_index("group").reindex(rows["group"])
    first = first.set_axis(rows.index)
    same = (rows["digest"] == first["digest"]).astype("boolean")
    judged = rows["digest"].notna() & first["digest"].notna()
    found = rows.assign(
        problem=[_problem_name(row) for row in rows.to_dict("records")],
        ratio=rows["time_us"] / first["time_us"],
        same_bits=same.where(judged),
        note=_passing(rows).map("fails where {} passes".format, na_action="ignore"),
    )
    shown = ("suite", "problem", "variant", "status", "failed_check", "time_us", "ratio")
    return found[[*STACK_KEY, "case_id", *shown, "same_bits", "note"]]


def passing_variants(rows: pd.DataFrame) -> "pd.Series[str]":
    """For each failing row that has any, the variants that pass."""
    failing = rows["status"].isin(FAILING)
    if not failing.any():
        return pd.Series(None, rows.index, dtype=str)
    sizes = pd.MultiIndex.from_frame(rows[["m", "n", "k"]])
    return _passing(_grouped(rows[sizes.isin(sizes[failing])])).reindex(rows.index)


def _passing(grouped: pd.DataFrame) -> "pd.Series[str]":
    passed = grouped[grouped["status"] == Status.PASS].drop_duplicates(["group", "variant"])
    names = passed.groupby("group")["variant"].agg(" and ".join)
    return grouped["group"].map(names).where(grouped["status"].isin(FAILING)).astype(str)


def _grouped(rows: pd.DataFrame) -> pd.DataFrame:
    """Those that have variants, in order, with their pads, `group` and `variant`."""
    rows = with_pads(rows[rows["status"] != Status.SKIPPED])
    # A bias runs along the rows in one layout and along the columns in the other.
    biased = rows["layout"].where(rows["epilogue"].str.startswith("bias"), "")
    fixed = [axis for axis in Case._fields if axis not in (*_VARIANT_AXES, *LEADING_DIMENSIONS)]
    keys = rows.assign(biased=biased)
    groups = keys.groupby([*STACK_KEY, *fixed, *PADS, "biased"], sort=False, dropna=False)
    variant = pd.Series("", rows.index, dtype=str)
    for axis in _VARIANT_AXES:
        words = rows[axis] if axis == "backend" else f"{axis}=" + rows[axis]
        variant += (" " + words).where(groups[axis].transform("nunique") > 1, "")
    rows = rows.assign(group=groups.ngroup(), variant=variant.str.strip())
    return rows[rows["variant"] != ""].sort_values("group", kind="stable")


def _problem_name(row: dict[Any, Any]) -> str:
    case = Case(*(row[axis] for axis in Case._fields))
    pads = dict.fromkeys(row[pad] for pad in PADS)
    hidden = (*_VARIANT_AXES, "transpose", *LEADING_DIMENSIONS)
    axes = [f"{axis}={value}" for axis, value in case.departures().items() if axis not in hidden]
    padding = [f"pad={','.join(map(str, pads))}"] if any(pads) else []
    return "-".join([case.dtype, case.transpose, case.shape, *padding, *axes])
