"""Writes records as JSON or CSV."""

import csv
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

__all__ = ["plain", "write_csv", "write_json"]

# A spreadsheet evaluates a cell that starts with one of these characters as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_json(file: TextIO, records: Iterable[Mapping[str, Any]]) -> None:
    """Write a JSON list with one record per line, without keeping all records in memory."""
    opening = "["
    for record in records:
        file.write(f"{opening}\n{json.dumps(plain(record), allow_nan=False)}")
        opening = ","
    print("[]" if opening == "[" else "\n]", file=file)


def write_csv(file: TextIO, header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    """Write records as CSV. Lists become JSON, and text that looks like a formula is escaped."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    for record in records:
        writer.writerow(_csv_cell(plain(value)) for value in record.values())


def plain(value: Any, nested: bool = False) -> Any:
    """Convert a value to the types that JSON supports.

    An infinity becomes a string. NaN in a column means a missing value, and becomes None. NaN that
    is `nested` in a list is a real value, such as a wrong element, and becomes a string.
    """
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return None if math.isnan(value) and not nested else str(value)
    if isinstance(value, Mapping):
        return {key: plain(each, nested) for key, each in value.items()}
    if isinstance(value, datetime):
        return value.isoformat()
    items = value.tolist() if hasattr(value, "tolist") else value
    return [plain(each, nested=True) for each in items]


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list) else value
