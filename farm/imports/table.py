"""Tables with a header, wherever in a file they begin and whatever parts their cells."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from unicodedata import normalize

from farm.imports.call import Call, call_of
from farm.imports.cutlass import CUTLASS_COLUMNS, cutlass_axes
from farm.imports.shapes import COLUMNS, shape_axes
from farm.model.spelling import quoted

__all__ = ["Table"]

_SEPARATORS = ",;\t| "
_MAY_BE_HEADER = re.compile(r"(?i)\bm\b|m.?(?:size|dim)|(?:size|dim).?m|shape|mx?nx?k")
_NOT_A_LETTER = re.compile(r"\(.*?\)|[^a-z0-9]")
_SUMMARY = re.compile(r"(?i)#|((grand |sub)?totals?|sum|average|mean)\W*$")
_SIZE = re.compile(r"[-+(\[]?\d")
# The benchmarks print such a table after the command line, which has been read.
_RESULTS = {"rocblasgflops", "hipblasltgflops"}


class Table:
    """Raises csv.Error for a table that cannot be read."""

    def __init__(self, dtype: str | None) -> None:
        self._dtype, self._separator = dtype, ","
        self._keys: list[str] = []
        self.unread: dict[str, None] = {}
        """The headings of plain tables that name no axis."""

    def read(self, line: str, following: Iterator[str]) -> Iterator[Call]:
        """A quoted cell may go on in the `following` lines."""
        if (_MAY_BE_HEADER.search(line) and self._begins(line)) or not self._keys:
            return
        cells = self._cells(chain([line], following), self._separator, strict=True)
        row = {key: cell for key, cell in zip(self._keys, cells, strict=False) if cell}
        sizes = [row.get(size, "") for size in ("m", "n", "k", "shape")]
        is_row = sum(bool(_SIZE.match(each)) for each in sizes) > 1 or _SIZE.match(sizes[-1])
        if not is_row or _SUMMARY.match(next(filter(None, cells))):
            return
        source = "CUTLASS profiler row" if "accum" in self._keys else "table row"
        if any(cells[len(self._keys) :]):
            yield Call(source, None, "it has more cells than the header")
        elif "accum" in self._keys:
            yield call_of(source, partial(cutlass_axes, row))
        else:
            mark = "," if self._separator == ";" else "."
            yield call_of(source, partial(shape_axes, row, mark, self._dtype))

    def _begins(self, line: str) -> bool:
        for separator in _SEPARATORS:
            cells = self._cells(iter([line.lstrip("# ")]), separator, strict=False)
            names = [_NOT_A_LETTER.sub("", cell.lower()) for cell in cells]
            keys = [COLUMNS.get(name, "") for name in names]
            has_shape = "shape" in keys and separator != " "
            if (has_shape or {*"mnk"} <= {*keys}) and not any(map(str.isdecimal, names)):
                self._separator = separator
                self._take(cells, names, keys)
                return True
        return False

    def _take(self, cells: list[str], names: list[str], keys: list[str]) -> None:
        if _RESULTS & {*names}:
            self._keys = []
        elif CUTLASS_COLUMNS.issubset(names):
            self._keys = names
        else:
            for place, key in enumerate(keys):
                if key and (first := keys.index(key)) < place:
                    both = f"{quoted(cells[first])} and {quoted(cells[place])}"
                    raise csv.Error(f"the columns {both} say the same thing; keep one")
            self._keys = keys
            self.unread |= {c: None for c, key in zip(cells, keys, strict=True) if c and not key}

    @staticmethod
    def _cells(lines: Iterator[str], separator: str, strict: bool) -> list[str]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return [normalize("NFKC", cell).strip() for cell in next(rows, [])]
