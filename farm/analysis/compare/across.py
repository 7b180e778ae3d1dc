"""Pairs cases that differ in only one axis, for `farm compare --across`."""

import pandas as pd

from farm.analysis.derived_columns import SHORTHAND_COLUMNS, with_pads
from farm.model.axes import LEADING_DIMENSIONS, PADS
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.number_formats import USUAL_B, USUAL_COMPUTE, USUAL_OUTPUT
from farm.model.text import listed, unknown

__all__ = ["SKU_AXIS", "check_axis", "split_across"]

# With this value, `--across` pairs the same case on two SKUs. across_skus.py does that.
SKU_AXIS = "sku"

_PADS = dict(zip(LEADING_DIMENSIONS, PADS, strict=True))

# The columns that each axis sets. A leading dimension is represented by its padding, because
# changing a transpose or a size changes the leading dimension but not the padding.
_COLUMNS = {axis: [_PADS.get(axis, axis)] for axis in Case._fields} | SHORTHAND_COLUMNS
_COLUMNS |= {scalar: [scalar, f"{scalar}_imag"] for scalar in ("alpha", "beta")}


def check_axis(axis: str) -> None:
    """Check that `--across` can use this axis. Raises UserError if not."""
    if axis == SKU_AXIS:
        raise UserError("two SKUs get no verdicts; call compare_skus to see them side by side")
    if axis == "load":
        raise UserError("--across load: times in bursts and under sustained load get no verdict")
    if axis not in _COLUMNS:
        raise UserError(f"--across: {unknown('axis', axis, [*_COLUMNS, SKU_AXIS])}")


def split_across(old: pd.DataFrame, new: pd.DataFrame, axis: str) -> tuple[list[pd.DataFrame], str]:
    """Return the rows to compare for the baseline and the candidate, and a note for the report.

    The baseline keeps the rows that have its first value of the axis, and the candidate keeps the
    rows that have any other value. Rows that agree in all other axes get the same `match`.
    """
    if old.empty:
        raise UserError(f"--across {axis}: the baseline has no rows")
    old, new = with_pads(old), with_pads(new)
    columns = _COLUMNS[axis]
    chosen = old[columns].iloc[0]
    old = old[(old[columns] == chosen).all(axis=1)]
    new = new[(new[columns] != chosen).any(axis=1)]
    value = listed(dict.fromkeys(chosen))
    if new.empty:
        raise UserError(
            f"--across {axis}: the candidate has only the value {value}, which is the baseline's"
        )
    both = pd.concat([old, new])
    if axis == "dtype":
        # These axes default to values that depend on `dtype`, so a default must match a default.
        for column, usual in (("out_dtype", USUAL_OUTPUT), ("compute", USUAL_COMPUTE)):
            both[column] = both[column].mask(both[column] == both["dtype"].map(usual), "")
        both["b_dtype"] = both["b_dtype"].mask(both["dtype"].isin(list(USUAL_B)), "same")
    others = [_COLUMNS[each][0] for each in Case._fields if _COLUMNS[each][0] not in columns]
    match = both.groupby(others).ngroup().to_numpy()
    sides = [old.assign(match=match[: len(old)]), new.assign(match=match[len(old) :])]
    return sides, f"Compared across {axis}: the baseline is the cases with {axis} = {value}."
