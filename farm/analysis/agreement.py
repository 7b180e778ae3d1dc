"""Variants of one problem, side by side: they were given the same operands."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from farm.analysis.axes import SHORTHANDS, with_pads
from farm.model.case import Case, tight_dimensions
from farm.model.result import FAILING, Status

__all__ = ["AGREEMENT_COLUMNS", "VARIANT_COLUMNS", "passing_variants", "side_by_side"]

# Variants differ in these alone. None changes the right answer.
_VARIANT_AXES = ("backend", "layout", "batch_mode", "pointer_mode", "algo", "einsum")
_YARDSTICKS = ("cublas", "blas")
_PLACE = ("run_id", "environment", "device_name", "driver_version")

VARIANT_COLUMNS = (*_PLACE, *Case._fields, "status")
AGREEMENT_COLUMNS = (*VARIANT_COLUMNS, "case_id", "suite", "digest", "time_us", "failed_check")


def side_by_side(rows: pd.DataFrame, outcome: Mapping[str, str]) -> pd.DataFrame:
    """The rows that have variants, problem by problem, against the first variant that passed.

    `ratio` is the time over that one's, and `same_bits` says whether the outputs are identical.
    A problem is kept if one of its variants has the values in `outcome`.
    """
    # Rows are stored as they came. The plainest variant goes first, and is the yardstick.
    plain = {axis: rows[axis] != Case._field_defaults[axis] for axis in _VARIANT_AXES[1:]}
    keys = rows.assign(own=~rows["backend"].isin(_YARDSTICKS), departures=sum(plain.values()))
    order = [*_PLACE, "suite", "m", "n", "k", "dtype", "transpose", "own", "departures"]
    rows = _grouped(keys.sort_values([*order, *_VARIANT_AXES, "case_id"]))
    for column, value in outcome.items():
        rows = rows[rows["group"].isin(rows["group"][rows[column] == value])]
    passed = rows[rows["status"] == Status.PASS]
    first = passed.drop_duplicates("group").set_index("group").reindex(rows["group"])
    first = first.set_axis(rows.index)
    same = (rows["digest"] == first["digest"]).astype("boolean")
    judged = rows["digest"].notna() & first["digest"].notna()
    found = rows.assign(
        problem=[_problem_name(row) for row in rows[list(Case._fields)].to_dict("records")],
        ratio=rows["time_us"] / first["time_us"],
        same_bits=same.where(judged),
        note=passing_variants(rows).map("fails where {} passes".format, na_action="ignore"),
    )
    shown = ("suite", "problem", "variant", "status", "failed_check", "time_us", "ratio")
    return found[[*_PLACE, "case_id", *shown, "same_bits", "note"]]


def passing_variants(rows: pd.DataFrame) -> "pd.Series[str]":
    """For each failing row that has any, the variants that pass."""
    failing = rows["status"].isin(FAILING)
    if not failing.any():
        return pd.Series(None, rows.index, dtype=str)
    sizes = pd.MultiIndex.from_frame(rows[["m", "n", "k"]])
    near = _grouped(rows[sizes.isin(sizes[failing])])
    passed = near[near["status"] == Status.PASS].drop_duplicates(["group", "variant"])
    names = passed.groupby("group")["variant"].agg(" and ".join)
    return near["group"].map(names).reindex(rows.index).where(failing).astype(str)


def _grouped(rows: pd.DataFrame) -> pd.DataFrame:
    """Those that have variants, in order, with their `group` and what is special to each."""
    rows = rows[rows["status"] != Status.SKIPPED]
    # A bias runs along the rows in one layout and along the columns in the other.
    biased = rows["layout"].where(rows["epilogue"].str.startswith("bias"), "")
    fixed = [axis for axis in Case._fields if axis not in (*_VARIANT_AXES, "lda", "ldb", "ldc")]
    keys = with_pads(rows).assign(biased=biased)
    groups = keys.groupby([*_PLACE, *fixed, *SHORTHANDS["pad"], "biased"], sort=False, dropna=False)
    variant = pd.Series("", rows.index, dtype=str)
    for axis in _VARIANT_AXES:
        words = rows[axis] if axis == "backend" else f"{axis}=" + rows[axis]
        variant += (" " + words).where(groups[axis].transform("nunique") > 1, "")
    rows = rows.assign(group=groups.ngroup(), variant=variant.str.strip())
    return rows[rows["variant"] != ""].sort_values("group", kind="stable")


def _problem_name(row: dict[Any, Any]) -> str:
    case = Case(**row)
    tight = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
    pads = dict.fromkeys(ld - least for ld, least in zip(case[7:10], tight, strict=True))
    hidden = (*_VARIANT_AXES, "transpose", "lda", "ldb", "ldc")
    axes = [f"{axis}={value}" for axis, value in case.departures().items() if axis not in hidden]
    padding = [f"pad={','.join(map(str, pads))}"] if any(pads) else []
    return "-".join([case.dtype, case.transpose, case.shape, *padding, *axes])
