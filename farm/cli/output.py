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
    "print_csv",
    "print_document",
    "print_json",
    "print_table",
    "print_text",
    "size_text",
]


def print_document(blocks: Iterable[Block], markdown: bool = False) -> None:
    """Print a report as plain text or as Markdown. Empty blocks are omitted."""
    _exit_on_closed_pipe()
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
    """Print aligned columns. Nothing is truncated or wrapped, so that `grep` and copying work."""
    _exit_on_closed_pipe()
    body = [[plain(value) for value in row] for row in rows]
    numeric = [any(isinstance(row[i], int | float) for row in body) for i in range(len(header))]
    lines = [list(header), *([cell_text(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(t.rjust(w) if right else t.ljust(w) for t, w, right in cells).rstrip())


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    """Print the records as a JSON array."""
    _exit_on_closed_pipe()
    write_json(sys.stdout, records)


def print_csv(header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    """Print the records as CSV, with `header` as the columns."""
    _exit_on_closed_pipe()
    write_csv(sys.stdout, header, records)


def print_text(text: str) -> None:
    """Print text that is already formatted."""
    _exit_on_closed_pipe()
    print(text)


def size_text(size: int) -> str:
    """Format a number of bytes in GiB, or in whole MiB if it is below 1 GiB."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{math.ceil(size / 2**20)} MiB"


def _exit_on_closed_pipe() -> None:
    """Let SIGPIPE end the process when a reader such as `head` exits, as other tools do.

    Otherwise Typer would exit with code 1, which here means that a case failed.
    """
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
