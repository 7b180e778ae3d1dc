"""Telling the header of a table of GEMMs from the other lines of a file."""

import csv
import re
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

from farm.imports.cutlass import CUTLASS_COLUMNS
from farm.imports.shape_table import COLUMNS
from farm.model.text import quoted

__all__ = ["Header", "cells_of", "header_in"]

_SEPARATORS = ",;\t| "
_MAY_BE_HEADER = re.compile(r"(?i)\bm\b|m.?(?:size|dim)|(?:size|dim).?m|shape|mx?nx?k")
# As in "M (rows)". With a digit, it might be a unit.
_GLOSSED_SIZE = re.compile(r"([mnk]) *\(\D*\)")
# The benchmarks print such a table after the command line, which has been read.
_RESULTS = {"rocblasgflops", "hipblasltgflops"}


class Header(NamedTuple):
    separator: str
    keys: list[str]
    """For each column; empty for one that is not read."""
    unread: list[str]
    """The headings of those."""

    @property
    def is_cutlass(self) -> bool:
        return CUTLASS_COLUMNS.issubset(self.keys)


def cells_of(lines: Iterable[str], separator: str, strict: bool = False) -> list[str]:
    """Of the first row."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return [normalize("NFKC", cell).strip() for cell in next(rows, [])]


def header_in(line: str) -> Header | None:
    """Raises csv.Error for one that can be read in two ways."""
    if not _MAY_BE_HEADER.search(line):
        return None
    splits = {each: cells_of([line.lstrip("#").strip(" \n")], each) for each in _SEPARATORS}
    # Parted wrongly, m;n;k is one heading, which would name a shape.
    for needed in ({"m", "n", "k"}, {"shape"}):
        for separator, cells in splits.items():
            names = list(map(_name, cells))
            keys = [COLUMNS.get(name, "") for name in names]
            is_prose = separator == " " or line.startswith("#")
            if needed <= {*keys} and _is_plausible(cells, keys, is_prose, separator):
                return _header(separator, cells, names, keys)
    return None


def _name(cell: str) -> str:
    glossed = _GLOSSED_SIZE.fullmatch(cell.lower())
    return glossed[1] if glossed else re.sub(r"[^a-z0-9]", "", cell.lower())


def _is_plausible(cells: list[str], keys: list[str], is_prose: bool, separator: str) -> bool:
    """A sentence may well mention m, n and k."""
    if any(map(str.isdecimal, cells)):
        return False
    if separator == " " and not ({*"mnk"} <= {*keys} and all(map(str.isidentifier, cells))):
        return False
    return not is_prose or (keys.count("") <= 1 and len({*keys}) == len(keys))


def _header(separator: str, cells: list[str], names: list[str], keys: list[str]) -> Header:
    if _RESULTS.intersection(names):
        return Header(separator, [], [])
    if CUTLASS_COLUMNS.issubset(names):
        return Header(separator, names, [])
    for place, key in enumerate(keys):
        if key and (first := keys.index(key)) < place:
            both = f"{quoted(cells[first])} and {quoted(cells[place])}"
            raise csv.Error(f"the columns {both} say the same thing; keep one")
    unread = [cell for cell, key in zip(cells, keys, strict=True) if cell and not key]
    return Header(separator, keys, unread)
