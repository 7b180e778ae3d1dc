"""Wrong elements in full: their bits, and how far off they are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from farm.model.formats import Format
from farm.model.memory.arrays import Array, as_bits, numpy_type

__all__ = ["Discrepancy", "discrepancies"]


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
