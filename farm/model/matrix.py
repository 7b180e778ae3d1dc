"""Where an operand lies in memory, and what it is filled with."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from farm.model.formats import Format

__all__ = ["ALIGNMENT", "Fill", "Matrix", "Operands", "Pattern", "aligned", "buffer_bytes"]

# Libraries choose kernels by alignment up to 256 bytes, so all placements look alike to them.
ALIGNMENT = 1024

# The guard on either side of a matrix is this long, plus some lines: an index that is one too
# large lands a whole line away. Lines are limited so that a huge one does not treble the memory.
_GUARD_BYTES = 4096
_GUARD_LINES = 2
_MOST_LINE_GUARD_BYTES = 16 << 20


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _guard_bytes(element: int, ld: int) -> int:
    return _GUARD_BYTES + aligned(min(_GUARD_LINES * ld * element, _MOST_LINE_GUARD_BYTES))


# A plan asks for millions, and its cases share most of their matrices.
@lru_cache(1 << 16)
def buffer_bytes(element: int, lines: int, ld: int, offset: int) -> int:
    """Of a matrix with its guards. `element` is the bytes in one."""
    return aligned((offset + lines * ld) * element) + 2 * _guard_bytes(element, ld)


@dataclass(frozen=True, slots=True)
class Matrix:
    """op(A), op(B) or C in a buffer: a guard, `outer` lines of `ld` elements, another guard.

    The first `inner` elements of each line are the inside; all the rest is the outside.
    """

    format: Format
    rows: int
    cols: int
    ld: int
    row_major: bool
    offset: int = 0
    """Elements by which the matrix is moved off its alignment."""
    start: int = 0
    """The buffer's address."""
    copies: int = 1
    """How many such buffers follow one another."""

    @property
    def inner(self) -> int:
        return self.cols if self.row_major else self.rows

    @property
    def outer(self) -> int:
        return self.rows if self.row_major else self.cols

    @property
    def guard(self) -> int:
        """Bytes."""
        return _guard_bytes(self.format.size, self.ld)

    @property
    def lead(self) -> int:
        """Elements in the buffer before the matrix."""
        return self.guard // self.format.size + self.offset

    @property
    def stride(self) -> int:
        """Bytes in one buffer."""
        return buffer_bytes(self.format.size, self.outer, self.ld, self.offset)

    @property
    def length(self) -> int:
        """Elements in one buffer."""
        return self.stride // self.format.size

    @property
    def end(self) -> int:
        return self.start + self.copies * self.stride

    @property
    def pointer(self) -> int:
        """The address that the library is given."""
        return self.start + self.lead * self.format.size

    def address_of(self, row: int, col: int) -> int:
        line, place = (row, col) if self.row_major else (col, row)
        return self.pointer + (line * self.ld + place) * self.format.size

    def index_at(self, position: int) -> tuple[int, int]:
        """Row and column of a buffer position; out of range for a position outside."""
        distance = position - self.lead
        line, place = divmod(distance, self.ld) if distance >= 0 else (0, distance)
        return (line, place) if self.row_major else (place, line)

    def copy(self, index: int) -> "Matrix":
        """Counting round and round."""
        return replace(self, start=self.start + index % self.copies * self.stride, copies=1)


class Operands(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    workspace: int
    """The address of the library's scratch memory."""

    def copy(self, index: int) -> "Operands":
        return Operands(self.a.copy(index), self.b.copy(index), self.c.copy(index), self.workspace)


class Fill(IntEnum):
    """The numbers are shared with the GPU's kernels."""

    NAN = 0
    CONSTANT = 1
    SEQUENTIAL = 2
    UNIFORM = 3
    NORMAL = 4
    SIGNS = 5


@dataclass(frozen=True, slots=True)
class Pattern:
    """A recipe that gives each element its value from its row and column alone."""

    fill: Fill
    key: int = 0
    scale: float = 1.0
    groups: int = 1
    """SIGNS only: one element is nonzero in each run of this many along k."""
    phase: int = 0
    """Which one that is moves with the phase, and with the row of A or the column of B."""
    k_is_row: bool = False
    gap: tuple[int, int] = (0, 0)
    """SIGNS only: the elements are zero from the first of these values of k up to the second."""
