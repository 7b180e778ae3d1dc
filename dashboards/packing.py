"""Packs data for the pages' scripts.

The data is written as JavaScript, because a page that was opened from a file cannot fetch JSON.
"""

import base64
import json
import zlib
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

__all__ = ["data_script", "pack"]


def data_script(name: str, data: object) -> str:
    """Return a script that passes the data to `load` in site.js."""
    return f"farm.loaded({json.dumps(name)},{json.dumps(data, separators=(',', ':'))});\n"


def pack(frame: pd.DataFrame) -> dict[str, Any]:
    """Encode each column as a compressed array, which `unpack` in site.js decodes.

    A text column becomes an array of indices into a list of its distinct `values`.
    """
    return {str(name): _column(column) for name, column in frame.items()}


def _column(column: "pd.Series[Any]") -> dict[str, Any]:
    if not is_numeric_dtype(column.dtype):
        codes, values = pd.factorize(column)
        return _array(codes.astype("<i4")) | {"values": values.tolist()}
    # The seven digits of a 32-bit float are enough for any measurement, but not for every size.
    dtype = "<f4" if is_float_dtype(column.dtype) else "<i4" if column.dtype == "int32" else "<f8"
    return _array(column.to_numpy(dtype, na_value=np.nan) if dtype != "<i4" else column.to_numpy())


def _array(values: Any) -> dict[str, Any]:
    packed = zlib.compress(values.tobytes(), level=1)
    return {"type": values.dtype.name, "bytes": base64.b64encode(packed).decode()}
