"""Failed checks, and the wrong elements that they list."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import fsum, isnan
from typing import Any

import numpy as np

from farm.devices.base import Device, ReferenceCheck
from farm.devices.cpu_reference import expected_values, logical_values, widest
from farm.measure.oracle.operands import Contents
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import Matrix
from farm.model.memory.arrays import Array, as_buffers, numpy_type
from farm.model.run.result import LISTED_ELEMENTS, Check, Failure, Status, WrongElement

__all__ = [
    "REFUSALS",
    "CheckFailed",
    "differences",
    "download",
    "explaining",
    "first_changed_copy",
    "recomputed",
]

REFUSALS = (LibraryError, MemoryError, Unsupported)

# The row lists more; a message has to fit a line or two.
_QUOTED_ELEMENTS = 3


class CheckFailed(Exception):
    def __init__(
        self, check: Check, what: str, count: int | None, elements: Sequence[WrongElement]
    ) -> None:
        quoted = "; ".join(
            f"{each.place} got {each.got!r}, expected {each.expected!r}"
            for each in elements[:_QUOTED_ELEMENTS]
        )
        plural = "" if count == 1 else "s"
        message = f"{what}: {count:,} wrong element{plural}. {quoted}" if count else what
        super().__init__(message)
        self.failure = Failure(Status.FAIL, message, check, count, tuple(elements))


@contextmanager
def explaining(check: Check, what: str) -> Iterator[None]:
    """Around the search for a failure's details: a refusal there must not hide the failure."""
    try:
        yield
    except REFUSALS:
        raise CheckFailed(check, what, None, []) from None


def download(device: Device, matrix: Matrix) -> Array:
    """The guarded buffers, indexed [copy, position]."""
    return as_buffers(matrix, device.read(matrix.start, matrix.end - matrix.start))


def first_changed_copy(changes: Array) -> tuple[int, Array]:
    """From flags indexed [copy, position]: the first copy that has any, and its positions."""
    copy = int(changes.any(axis=1).argmax())
    return copy, np.flatnonzero(changes[copy])


def differences(
    name: str, matrix: Matrix, got: Array, expected: Array, positions: Array
) -> list[WrongElement]:
    """The first few of these positions in two downloads of one buffer."""
    return [
        _wrong_element(name, matrix, matrix.index_at(position), got[position], expected[position])
        for position in positions[:LISTED_ELEMENTS].tolist()
    ]


def recomputed(
    device: Device, comparison: ReferenceCheck, contents: Contents, indices: Sequence[int]
) -> list[WrongElement]:
    """The expected values come from the host's generator, so they second the device's reference."""
    a, b, c = comparison.operands[:3]
    along_k = np.arange(a.cols, dtype=np.uint64)
    elements = []
    for index in indices:
        member, row, col = map(int, np.unravel_index(index, (c.batch, c.rows, c.cols)))
        at, i, j = np.array([[member], [row], [col]], np.uint64)
        sums = np.zeros(1)
        if comparison.alpha:
            terms = widest(logical_values(contents.a, a, at, i, along_k))
            terms *= widest(logical_values(contents.b, b, at, along_k, j))
            total = complex(fsum(terms.real), fsum(terms.imag))
            sums = np.array([total if a.format.parts == 2 else total.real])
        expected, _ = expected_values(comparison, sums, np.zeros(1), at, i, j)
        got = device.read(c.address_of(row, col, member), c.format.size).view(numpy_type(c.format))
        elements.append(_wrong_element("C", c, (member, row, col), got[0], expected[0]))
    return elements


def _wrong_element(
    name: str, matrix: Matrix, index: tuple[int, int, int], got: Any, expected: Any
) -> WrongElement:
    """Of a complex element, the part that is further off."""
    if matrix.format.parts == 2:
        error = complex(got) - complex(expected)
        part = "imag" if isnan(error.imag) or abs(error.imag) > abs(error.real) else "real"
        name, got, expected = f"{name}.{part}", getattr(got, part), getattr(expected, part)
    member, row, col = index
    in_batch = member if matrix.batch > 1 else None
    return WrongElement(name, row, col, float(got), float(expected), in_batch)
