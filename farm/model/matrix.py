"""Where an operand lies in memory, and what it is filled with."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from farm.model.formats import Format

__all__ = ["ALIGNMENT", "Fill", "Matrix", "Operands", "Pattern", "aligned", "buffer_bytes"]

# Libraries choose kernels by alignment up to this many bytes, so all placements look alike to them.
_FULL_ALIGNMENT = 256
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

    The first `inner` elements of each line are the inside; all the rest is the outside. A batch
    has further members between the guards. An element's index is
    (member * rows + row) * cols + col.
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
    batch: int = 1
    """The members that are stored: 1 where all share a matrix."""
    step: int = 0
    """Elements from one member's slot to the next."""
    scattered: bool = False
    """Neighbours have swapped slots, so that no one stride leads from member to member."""
    conjugated: bool = False
    modes: tuple[tuple[int, int], ...] = ()
    """Of a permuted tensor, slowest first: each mode's size, and what it adds to the index."""

    @property
    def size(self) -> int:
        return self.batch * self.rows * self.cols

    @property
    def span(self) -> int:
        """Elements from a member's first to its last."""
        return (self.outer - 1) * self.ld + self.inner

    @property
    def interleaved(self) -> bool:
        """Whether the members' lines take turns."""
        return self.batch > 1 and self.step < self.span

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
        before_last = self.offset + (self.batch - 1) * self.step
        return buffer_bytes(self.format.size, self.outer, self.ld, before_last)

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

    @property
    def alignment(self) -> int:
        """Of the pointer, in bytes, as far as a library cares."""
        return min(self.pointer & -self.pointer, _FULL_ALIGNMENT)

    def at(self, pointer: int) -> "Matrix":
        """The same matrix, moved to memory that a backend owns."""
        return replace(self, start=self.start + pointer - self.pointer)

    def slot_of(self, member: Any) -> Any:
        """And the member in a slot. Like the methods below, it takes numbers or arrays."""
        if not self.scattered:
            return member % self.batch
        return member ^ (member < self.batch - self.batch % 2)

    def position_of(self, member: Any, row: Any, col: Any) -> Any:
        if self.modes:
            index, distance = (member * self.rows + row) * self.cols + col, 0
            for size, step in self.modes:
                distance = distance * size + index // step % size
            return self.lead + distance
        line, place = (row, col) if self.row_major else (col, row)
        return self.lead + self.slot_of(member) * self.step + line * self.ld + place

    def address_of(self, row: int, col: int, member: int = 0) -> int:
        return self.start + int(self.position_of(member, row, col)) * self.format.size

    def locate(self, distance: Any) -> tuple[Any, Any, Any]:
        """Member, row and column of what lies this far past `lead`; out of range if outside."""
        if self.modes:
            rest, index = distance, 0
            for size, step in reversed(self.modes):
                rest, index = rest // size, index + rest % size * step
            member, within = divmod(index + rest * self.size, self.rows * self.cols)
            return member, *divmod(within, self.cols)
        if self.batch == 1:
            slot, (line, place) = distance * 0, divmod(distance, self.ld)
        elif self.interleaved:
            line, rest = divmod(distance, self.ld)
            slot, place = divmod(rest, self.step)
        else:
            slot, rest = divmod(distance, self.step)
            line, place = divmod(rest, self.ld)
        member = self.slot_of(slot) if self.scattered else slot
        return (member, line, place) if self.row_major else (member, place, line)

    def index_at(self, position: int) -> tuple[int, int, int]:
        """`locate` for any position in the buffer."""
        if (distance := position - self.lead) >= 0:
            return self.locate(distance)
        return (0, 0, distance) if self.row_major else (0, distance, 0)

    def copy(self, index: int) -> "Matrix":
        """Counting round and round."""
        return replace(self, start=self.start + index % self.copies * self.stride, copies=1)


class Operands(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    workspace: int
    """The address of the library's scratch memory."""
    extras: tuple[Matrix, ...] = ()
    """Further inputs: a bias, as one column, or a contraction's D tensors."""

    def copy(self, index: int) -> "Operands":
        a, b, c, *extras = (each.copy(index) for each in self.matrices)
        return Operands(a, b, c, self.workspace, tuple(extras))

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return self.a, self.b, self.c, *self.extras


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
    pruned: bool = False
    """Two of every four rows are zero in each column. Neighbouring columns keep the other two."""
