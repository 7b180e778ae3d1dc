"""Wrong elements in full: their bits, and how far off they are."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from farm.model.case import Case
from farm.model.document import Table
from farm.model.formats import Format
from farm.model.memory.arrays import Array, as_bits, numpy_type
from farm.model.memory.matrices import matrices_of
from farm.model.run.result import WrongElement

__all__ = ["Discrepancy", "discrepancies", "element_table"]


class Discrepancy(NamedTuple):
    got: float
    got_hex: str
    expected: float
    expected_hex: str
    """Of the nearest number that the format has."""
    relative_error: float
    ulps: int | None
    """The steps from that number to `got`. None unless both are finite."""


def discrepancies(real: Format, got: Array, expected: Array) -> Iterator[Discrepancy]:
    with np.errstate(all="ignore"):
        stored = [values.astype(numpy_type(real)) for values in (got, expected)]
        got, nearest, expected = (each.astype(np.float64) for each in (*stored, expected))
        relative = np.where(got == expected, 0.0, np.abs((got - expected) / expected))
    columns = (
        got,
        *map(as_bits, stored),
        expected,
        relative,
        np.isfinite(got) & np.isfinite(nearest),
    )
    digits, sign = 2 + 2 * real.size, 1 << 8 * real.size - 1

    def rank(bits: int) -> int:
        return bits if bits < sign else bits - 2 * sign if real.integer else sign - bits

    for value, bits, right_bits, right, error, finite in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        ulps = abs(rank(bits) - rank(right_bits)) if finite else None
        yield Discrepancy(
            value, f"{bits:#0{digits}x}", right, f"{right_bits:#0{digits}x}", error, ulps
        )


def element_table(case: Case, stored: Iterable[Mapping[str, Any]] | None) -> Table:
    """Of a row's `wrong_elements`."""
    rows = []
    for element in (WrongElement(**each) for each in (() if stored is None else stored)):
        name = element.matrix.partition(".")[0]
        matrix = matrices_of(case)["ABC".index(name) if len(name) == 1 else 3 + int(name[1:])]
        got, expected = np.array([[element.got], [element.expected]])
        (d,) = discrepancies(matrix.format.part, got, expected)
        values = repr(d.got), d.got_hex, repr(d.expected), d.expected_hex
        rows.append((element.place, *values, f"{d.relative_error:.3g}", d.ulps))
    return Table(("element", "got", "hex", "expected", "hex", "relative error", "ULPs"), rows)
