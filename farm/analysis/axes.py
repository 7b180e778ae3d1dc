"""The axes of a job file that rows hold only in resolved form."""

import numpy as np
import pandas as pd

__all__ = ["SHORTHANDS", "with_pads"]

SHORTHANDS = {"pad": ["pad_a", "pad_b", "pad_c"], "offset": ["offset_a", "offset_b", "offset_c"]}


def with_pads(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds how far each leading dimension is above the smallest valid one."""
    by_rows = rows["layout"] == "row"
    a_by_rows = by_rows == rows["transpose"].str.startswith("N")
    b_by_rows = by_rows == rows["transpose"].str.endswith("N")
    return rows.assign(
        pad_a=rows["lda"] - np.where(a_by_rows, rows["k"], rows["m"]),
        pad_b=rows["ldb"] - np.where(b_by_rows, rows["n"], rows["k"]),
        pad_c=rows["ldc"] - np.where(by_rows, rows["n"], rows["m"]),
    )
