"""The rows under a header, wherever in a file that stands."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain

from farm.imports.csv_header import Header, cells_of, header_in
from farm.imports.cutlass import cutlass_axes
from farm.imports.logged_call import LoggedCall, call_of
from farm.imports.shape_table import calls_in, shape_axes

__all__ = ["CsvTable"]

_COMMENT = re.compile(r"#(?!\d+[,;\t|] *\d+\W+\d+\W+\d)")
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?\W*")
_MAY_BE_TOTAL = re.compile(r"(?i)(sum|average|mean)\W*")
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?")
_SHAPE = re.compile(r"\d\D{1,5}\d")

# More are not shown.
_MOST_UNREAD = 50


class CsvTable:
    """Raises csv.Error for a table that cannot be read."""

    def __init__(self, dtype: str | None) -> None:
        self._dtype, self._header = dtype, Header(",", [], [])
        self._after_gap = self._is_foreign = False
        self.unread: dict[str, None] = {}
        """The headings of plain tables that name no axis."""

    def read(self, line: str, following: Iterator[str]) -> LoggedCall | None:
        """A quoted cell may go on in the `following` lines."""
        separator, keys, _ = self._header
        cells = []
        if keys and not (line.startswith("#") and (keys[0] or _COMMENT.match(line))):
            goes_on = bool(line.count('"') % 2)
            lines = chain([line], following) if goes_on else [line.strip(" \n")]
            cells = cells_of(lines, separator, strict=goes_on)
        row = {key: cell for key, cell in zip(keys, cells, strict=False) if cell and key}
        sizes = [row.get(size, "") for size in "mnk"]
        after_gap, self._after_gap = self._after_gap, not line.strip(" \n" + separator)
        if any(map(_NUMBER.fullmatch, sizes)) or _SHAPE.search(row.get("shape", "")):
            return self._call(cells, row)
        if header := header_in(line):
            self._header, self._is_foreign = header, False
            self.unread |= dict.fromkeys(header.unread[: _MOST_UNREAD - len(self.unread)])
        elif after_gap and all(sizes):
            self._is_foreign = True
        return None

    def _call(self, cells: list[str], row: Mapping[str, str]) -> LoggedCall | None:
        header, first = self._header, next(filter(None, cells))
        if _TOTAL.fullmatch(first):
            return None
        source = "CUTLASS profiler row" if header.is_cutlass else "table row"
        width = len(header.keys)
        flaws = {
            "it stands under a header with no m, n and k": self._is_foreign,
            "it may sum up other rows; rename it if not": _MAY_BE_TOTAL.fullmatch(first),
            "it has more cells than the header": any(cells[width:]),
            "it has fewer cells than the header": header.separator == " " and len(cells) < width,
        }
        if flaw := next((flaw for flaw, holds in flaws.items() if holds), None):
            return LoggedCall(source, None, flaw)
        if header.is_cutlass:
            return call_of(source, partial(cutlass_axes, row))
        mark = "," if header.separator == ";" else "."
        call = call_of(source, partial(shape_axes, row, mark, self._dtype))
        return call if call.case else call._replace(times=calls_in(row, mark))
