"""Tables, CSV and JSON on standard output."""

import csv
import json
import math
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

from farm.model.document import cell_text

__all__ = [
    "end_with_reader",
    "plain",
    "print_csv",
    "print_json",
    "print_table",
    "print_text",
    "size_text",
    "write_csv",
    "write_json",
]

# A spreadsheet runs a cell that begins with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned text that is never cut or wrapped, so that `grep` and copying work."""
    end_with_reader()
    body = [[plain(value) for value in row] for row in rows]
    numeric = [any(isinstance(row[i], int | float) for row in body) for i in range(len(header))]
    lines = [list(header), *([cell_text(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(t.rjust(w) if right else t.ljust(w) for t, w, right in cells).rstrip())


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    end_with_reader()
    write_json(sys.stdout, records)


def write_json(file: TextIO, records: Iterable[Mapping[str, Any]]) -> None:
    """A list with one record a line, written as it is made."""
    opening = "["
    for record in records:
        file.write(f"{opening}\n{json.dumps(plain(record), allow_nan=False)}")
        opening = ","
    print("[]" if opening == "[" else "\n]", file=file)


def print_csv(header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    end_with_reader()
    write_csv(sys.stdout, header, records)


def write_csv(file: TextIO, header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    """Lists become JSON."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    for record in records:
        writer.writerow(_csv_cell(plain(value)) for value in record.values())


def print_text(text: str) -> None:
    end_with_reader()
    print(text)


def size_text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{math.ceil(size / 2**20)} MiB"


def end_with_reader() -> None:
    """Under `| head`, end as other tools do. Typer would exit 1, which here means a failure."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def plain(value: Any, nested: bool = False) -> Any:
    """As JSON can hold it. In a column NaN marks a gap; in a list of elements it is the finding."""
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
