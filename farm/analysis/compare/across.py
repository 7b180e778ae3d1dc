"""Pairing cases that differ in one axis alone."""

import pandas as pd

from farm.analysis.derived_columns import SHORTHAND_COLUMNS, with_pads
from farm.model.axes import (
    LEADING_DIMENSIONS,
    PADS,
)
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.formats import USUAL_COMPUTE, USUAL_OUTPUT
from farm.model.text import listed, unknown

__all__ = ["check_axis", "split_across"]

_PADS = dict(zip(LEADING_DIMENSIONS, PADS, strict=True))

# The columns that each axis sets. A leading dimension goes by its padding, because a transpose
# or a size changes the dimension and not the padding.
_AXES = {axis: [_PADS.get(axis, axis)] for axis in Case._fields} | SHORTHAND_COLUMNS
_AXES |= {scalar: [scalar, f"{scalar}_imag"] for scalar in ("alpha", "beta")}


def check_axis(axis: str) -> None:
    if axis not in _AXES:
        raise UserError(f"--across: {unknown('axis', axis, _AXES)}")


def split_across(old: pd.DataFrame, new: pd.DataFrame, axis: str) -> tuple[list[pd.DataFrame], str]:
    """The baseline keeps its first value of the axis, and the candidate all its others.

    Returns their rows, with a `match` that partners share, and a note.
    """
    if old.empty:
        raise UserError(f"--across {axis}: the baseline has no rows")
    old, new = with_pads(old), with_pads(new)
    columns = _AXES[axis]
    chosen = old[columns].iloc[0]
    old = old[(old[columns] == chosen).all(axis=1)]
    new = new[(new[columns] != chosen).any(axis=1)]
    value = listed(dict.fromkeys(chosen))
    if new.empty:
        raise UserError(f"--across {axis}: both sides have only the value {value}")
    both = pd.concat([old, new])
    if axis == "dtype":
        # These follow the data type, unless they were set.
        for column, usual in (("out_dtype", USUAL_OUTPUT), ("compute", USUAL_COMPUTE)):
            both[column] = both[column].mask(both[column] == both["dtype"].map(usual), "")
        both["b_dtype"] = both["b_dtype"].mask(both["dtype"] == "e5m2", "same")
    others = [_AXES[each][0] for each in Case._fields if _AXES[each][0] not in columns]
    match = both.groupby(others).ngroup().to_numpy()
    sides = [old.assign(match=match[: len(old)]), new.assign(match=match[len(old) :])]
    return sides, f"Across {axis}: the baseline is the cases where it is {value}."
