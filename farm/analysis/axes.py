"""The axes of a job file that rows hold only in resolved form."""

import pandas as pd

from farm.model.case import tight_dimensions

__all__ = ["SHORTHANDS", "with_pads"]

SHORTHANDS = {"pad": ["pad_a", "pad_b", "pad_c"], "offset": ["offset_a", "offset_b", "offset_c"]}


def with_pads(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds how far each leading dimension is above the smallest valid one."""
    sizes = rows[["m", "n", "k"]].to_numpy(int)
    pads = rows[["lda", "ldb", "ldc"]].to_numpy(int, copy=True)
    for transpose, layout in rows[["transpose", "layout"]].drop_duplicates().to_numpy():
        alike = ((rows["transpose"] == transpose) & (rows["layout"] == layout)).to_numpy()
        # Given the positions of m, n and k, it answers with positions.
        pads[alike] -= sizes[alike][:, tight_dimensions(0, 1, 2, transpose, layout)]
    return rows.assign(**dict(zip(SHORTHANDS["pad"], pads.T, strict=True)))
