"""Axes as people write them, which rows hold only in resolved form."""

import pandas as pd

from farm.model.axes import (
    LEADING_DIMENSIONS,
    OFFSETS,
    PADS,
    SIZES,
)
from farm.model.case import tight_dimensions
from farm.model.formats import USUAL_COMPUTE, USUAL_OUTPUT

__all__ = ["SHORTHAND_COLUMNS", "type_names", "with_pads"]

SHORTHAND_COLUMNS = {"pad": list(PADS), "offset": list(OFFSETS)}


def with_pads(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds how far each leading dimension is above the smallest valid one."""
    sizes = rows[list(SIZES)].to_numpy(int)
    pads = rows[list(LEADING_DIMENSIONS)].to_numpy(int, copy=True)
    for transpose, layout in rows[["transpose", "layout"]].drop_duplicates().to_numpy():
        alike = ((rows["transpose"] == transpose) & (rows["layout"] == layout)).to_numpy()
        # Given the positions of m, n and k, it answers with positions.
        pads[alike] -= sizes[alike][:, tight_dimensions(0, 1, 2, transpose, layout)]
    return rows.assign(**dict(zip(PADS, pads.T, strict=True)))


def type_names(rows: pd.DataFrame, *, with_output: bool = True) -> "pd.Series[str]":
    """Such as "f16", "f32/tf32" or "e4m3 to bf16": compute and output types, unless the usual."""
    kinds = rows.groupby(["dtype", "compute", "out_dtype"], sort=False)
    names = [
        dtype
        + (f"/{compute}" if compute != USUAL_COMPUTE[dtype] else "")
        + (f" to {output}" if with_output and output != USUAL_OUTPUT[dtype] else "")
        for dtype, compute, output in kinds.size().index
    ]
    return pd.Series(pd.array(names, dtype="str").take(kinds.ngroup().to_numpy()), rows.index)
