"""Defines the exception for a failed check, and lists the wrong elements for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import fsum, isnan
from typing import Any

import numpy as np

from farm.devices.base import Device, ReferenceCheck
from farm.devices.cpu.expected import expected_values, logical_values, to_double
from farm.measure.oracle.operands import Contents
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import Matrix
from farm.model.memory.arrays import Array, as_buffers, numpy_type
from farm.model.run.result import LISTED_ELEMENTS, Check, Failure, Status, WrongElement

__all__ = [
    "BACKEND_ERRORS",
    "CheckFailed",
    "download",
    "first_changed_copy",
    "group_at",
    "list_elements",
    "recompute_elements",
    "while_diagnosing",
    "wrong_element",
]

# The errors that a backend's methods and calls may raise.
BACKEND_ERRORS = (LibraryError, MemoryError, Unsupported)

# A message must fit on a line or two. The stored row lists more elements.
_QUOTED_ELEMENTS = 3


class CheckFailed(Exception):
    """A check of the oracle failed. `failure` is what the case's result records."""

    def __init__(
        self, check: Check, problem: str, count: int | None, elements: Sequence[WrongElement]
    ) -> None:
        quoted = "; ".join(
            f"{each.place} got {each.got!r}, expected {each.expected!r}"
            for each in elements[:_QUOTED_ELEMENTS]
        )
        plural = "" if count == 1 else "s"
        message = f"{problem}: {count:,} wrong element{plural}. {quoted}" if count else problem
        super().__init__(message)
        self.failure = Failure(Status.FAIL, message, check, count, tuple(elements))


@contextmanager
def while_diagnosing(check: Check, problem: str) -> Iterator[None]:
    """Wrap the search for a failure's details, so that an error there cannot hide the failure.

    After one of `BACKEND_ERRORS`, the failure is raised without details.
    """
    try:
        yield
    except BACKEND_ERRORS:
        raise CheckFailed(check, problem, None, []) from None


def download(device: Device, matrix: Matrix) -> Array:
    """Return a host copy of the matrix's buffers, with guards, indexed [copy, position]."""
    return as_buffers(matrix, device.read(matrix.start, matrix.end - matrix.start))


def first_changed_copy(changes: Array) -> tuple[int, Array]:
    """Return the first copy that has a change, and the positions of its changes.

    `changes` holds flags, indexed [copy, position].
    """
    copy = int(changes.any(axis=1).argmax())
    return copy, np.flatnonzero(changes[copy])


def list_elements(
    name: str, matrix: Matrix, got: Array, expected: Array, positions: Array
) -> list[WrongElement]:
    """Return the wrong elements at the first few `positions`, given two copies of one buffer."""
    return [
        wrong_element(name, matrix, matrix.index_at(position), got[position], expected[position])
        for position in positions[:LISTED_ELEMENTS].tolist()
    ]


def recompute_elements(
    device: Device, reference_check: ReferenceCheck, contents: Contents, indices: Sequence[int]
) -> list[WrongElement]:
    """Return the wrong elements of C at these indices, with expected values computed on the host.

    The host generates the operands itself, so this is an independent check of the device's
    reference.
    """
    operands = reference_check.operands
    a, b, c = operands[:3]
    elements = []
    for index in indices:
        member, row, col = map(int, np.unravel_index(index, (c.batch, c.rows, c.cols)))
        number = group_at(c, index)
        k = range(a.cols) if number is None else c.groups[number].k
        along_k = np.arange(k.start, k.stop, dtype=np.uint64)
        at, i, j = np.array([[member if number is None else number], [row], [col]], np.uint64)
        sums = np.zeros(1)
        if reference_check.alpha:
            terms = to_double(logical_values(contents.a, a, at, i, along_k))
            terms *= to_double(logical_values(contents.b, b, at, along_k, j))
            for scales, place in zip(operands.scales, ((i, along_k), (along_k, j)), strict=True):
                if scales and scales.role:
                    rows, cols = (x // side for x, side in zip(place, scales.block, strict=True))
                    terms *= logical_values(contents.extra(scales.role), scales, at, rows, cols)
            total = complex(fsum(terms.real), fsum(terms.imag))
            sums = np.array([total if a.format.parts == 2 else total.real])
        expected, _ = expected_values(reference_check, sums, np.zeros(1), at, i, j)
        got = device.read(c.address_of(row, col, member), c.format.size).view(numpy_type(c.format))
        elements.append(wrong_element("C", c, (member, row, col), got[0], expected[0]))
    return elements


def group_at(c: Matrix, index: int) -> int | None:
    """Return the number of the group that has the element of C with this index, or None."""
    member, row, col = map(int, np.unravel_index(index, (c.batch, c.rows, c.cols)))
    for number, (rows, cols, _) in enumerate(c.groups):
        if number % c.batch == member and row in rows and col in cols:
            return number
    return None


def wrong_element(
    name: str, matrix: Matrix, index: tuple[int, int, int], got: Any, expected: Any
) -> WrongElement:
    """Describe one wrong element. For a complex element, use the part with the larger error."""
    if matrix.format.parts == 2:
        error = complex(got) - complex(expected)
        part = "imag" if isnan(error.imag) or abs(error.imag) > abs(error.real) else "real"
        name, got, expected = f"{name}.{part}", getattr(got, part), getattr(expected, part)
    member, row, col = index
    in_batch = member if matrix.batch > 1 else None
    return WrongElement(name, row, col, float(got), float(expected), in_batch)
