"""Prints reports, tables, CSV and JSON to standard output."""

import math
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from farm.reports import document
from farm.reports.document import Block, Heading, Table, cell_text
from farm.reports.records import plain, write_csv, write_json

__all__ = [
    "end_with_reader",
    "print_csv",
    "print_document",
    "print_json",
    "print_table",
    "print_text",
    "size_text",
]


def print_document(blocks: Iterable[Block], markdown: bool = False) -> None:
    """Blocks with nothing in them are left out."""
    end_with_reader()
    if markdown:
        print(document.markdown(blocks), end="")
        return
    for position, block in enumerate(block for block in blocks if block[-1]):
        if position:
            print()
        if isinstance(block, Table):
            print_table(*block)
        else:
            print(block.text if isinstance(block, Heading) else "\n".join(block.lines))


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


def print_csv(header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    end_with_reader()
    write_csv(sys.stdout, header, records)


def print_text(text: str) -> None:
    end_with_reader()
    print(text)


def size_text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{math.ceil(size / 2**20)} MiB"


def end_with_reader() -> None:
    """Under `| head`, end as other tools do. Typer would exit 1, which here means a failure."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
