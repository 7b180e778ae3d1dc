"""Describes where the operands of a call are in memory, and what they are filled with.

Most backends need only `Operands`, and a matrix's `pointer`, `format`, `rows`, `cols`, `ld`,
`row_major` and `step`. `farm.backends._arrays.array_of` wraps a matrix as a NumPy or CuPy array.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from farm.model.groups import Group
from farm.model.number_formats import Format

__all__ = ["ALIGNMENT", "Fill", "Matrix", "Operands", "Pattern", "Role", "aligned", "buffer_bytes"]

# Libraries choose kernels by pointer alignment, up to this many bytes. Buffers are aligned to a
# multiple of it, so moving a buffer does not change the choice.
_FULL_ALIGNMENT = 256
ALIGNMENT = 1024

# The guard on each side of a matrix has a fixed size plus a few lines, because an index that is one
# too large lands a whole line away. The second part is capped, so that a huge leading dimension
# does not triple the memory needed.
_GUARD_BYTES = 4096
_GUARD_LINES = 2
_MAX_LINE_GUARD_BYTES = 16 << 20


def aligned(size: int) -> int:
    """Round a size in bytes up to a multiple of `ALIGNMENT`."""
    return -(-size // ALIGNMENT) * ALIGNMENT


def _guard_bytes(element_size: int, ld: int) -> int:
    return _GUARD_BYTES + aligned(min(_GUARD_LINES * ld * element_size, _MAX_LINE_GUARD_BYTES))


# A plan calls this millions of times, mostly with repeated arguments.
@lru_cache(1 << 16)
def buffer_bytes(element_size: int, lines: int, ld: int, offset: int) -> int:
    """Return the size in bytes of a buffer that holds a matrix and its two guards."""
    return aligned((offset + lines * ld) * element_size) + 2 * _guard_bytes(element_size, ld)


class Role(StrEnum):
    """The purpose of a matrix in `Operands.extras`. The value is its name in messages."""

    D = "D"
    """A bias, stored as one column, or a D tensor of a contraction."""
    SCALE_A = "scale_a"
    SCALE_B = "scale_b"
    C_INPUT = "c_input"
    """The matrix that beta multiplies, if that is not C. A broadcast one is stored as a column."""
    AUX_INPUT = "aux_input"
    """What the derivative of the activation needs: GELU's input, or ReLU's mask."""
    AUX = "aux"
    """The same as an output. A mask has one row of bytes for each line of C, lowest bit first."""
    BIAS_GRAD = "bias_grad"
    """An output: the bias gradient, as one row or one column."""
    ONES = "ones"
    """A vector of ones, with which the reference computes the bias gradient."""


@dataclass(frozen=True)
class Matrix:
    """The location and layout of one operand: op(A), op(B), C or an extra input.

    The transpose is already applied, so op(A) always has m rows and k columns, and `row_major` says
    how they are stored. Pass `pointer` to the library, not `start`.

    These terms are used throughout the code:

    - A *line* is a row of a row-major matrix, or a column of a column-major one.
    - A *buffer* holds a guard, `outer` lines of `ld` elements, and another guard. A batch has all
      its matrices between the same two guards.
    - The *inside* is the `inner` elements of each line. The *outside* is the rest of the
      buffer, which the library must not change.
    - A *member* is one matrix of a batch, and its *slot* is its place in the storage order.
    - An element's *index* is (member * rows + row) * cols + col, whatever the layout.
    - An element's *position* is its distance from the start of the buffer, in elements.
    """

    format: Format
    rows: int
    cols: int
    ld: int
    """The leading dimension: the distance from one line to the next, in elements."""
    row_major: bool
    offset: int = 0
    """The distance from an aligned address to the first element, in elements."""
    start: int = 0
    """The address of the buffer, which begins with a guard."""
    copies: int = 1
    """The number of consecutive buffers with this layout. A backend always receives one."""
    batch: int = 1
    """The number of members that are stored. It is 1 if the whole batch shares one matrix."""
    step: int = 0
    """The batch stride: the distance from one slot to the next, in elements."""
    scattered: bool = False
    """Whether adjacent members have swapped slots, so that no single stride describes the batch.
    This is the case when `batch_mode` is `pointers`."""
    conjugated: bool = False
    """Whether the operand is the complex conjugate of the stored values."""
    modes: tuple[tuple[int, int], ...] = ()
    """For a permuted tensor, each mode's size and its stride in the index, slowest mode first."""
    pitch: int = 1
    """The distance between adjacent elements of a line. If it is above 1, the matrix is a view, and
    `modes` also describes it."""
    role: Role | None = None
    """The purpose of an extra operand."""
    block: tuple[int, int] = (1, 1)
    """For scales, the numbers of the operand's rows and columns that share one scale."""
    groups: tuple[Group, ...] = ()
    """For the C of a grouped case, the groups. Rows that are in no group may get any values."""
    guarded: bool = True
    """False if the buffer has no guards, and ends with the last element."""

    @property
    def is_second_output(self) -> bool:
        """Whether this is an extra operand that the call writes."""
        return self.role in (Role.AUX, Role.BIAS_GRAD)

    @property
    def size(self) -> int:
        """The number of elements in all stored members, without padding or guards."""
        return self.batch * self.rows * self.cols

    @cached_property
    def span(self) -> int:
        """The number of elements from the first of a member to its last, including padding."""
        return (self.outer - 1) * self.ld + (self.inner - 1) * self.pitch + 1

    @property
    def interleaved(self) -> bool:
        """Whether the lines of different members alternate in memory."""
        return self.batch > 1 and self.step < self.span

    @property
    def inner(self) -> int:
        """The number of elements in a line, without padding."""
        return self.cols if self.row_major else self.rows

    @property
    def outer(self) -> int:
        """The number of lines in a member."""
        return self.rows if self.row_major else self.cols

    @property
    def guard(self) -> int:
        """The size of each guard, in bytes."""
        return self.guarded * _guard_bytes(self.format.size, self.ld // self.format.packing)

    @cached_property
    def lead(self) -> int:
        """The number of elements in the buffer before the first element of the matrix."""
        return self.guard // self.format.size * self.format.packing + self.offset

    @cached_property
    def stride(self) -> int:
        """The size of one buffer, in bytes. For the batch stride, see `step`."""
        before_last, packing = self.offset + (self.batch - 1) * self.step, self.format.packing
        if not self.guarded:
            return -(-(before_last + self.span) // packing) * self.format.size
        return buffer_bytes(
            self.format.size, self.outer, self.ld // packing, before_last // packing
        )

    @property
    def length(self) -> int:
        """The size of one buffer, in elements."""
        return self.stride // self.format.size * self.format.packing

    @property
    def end(self) -> int:
        """The address just after the last copy's buffer."""
        return self.start + self.copies * self.stride

    @property
    def pointer(self) -> int:
        """The address of the first element, which is the one to pass to the library."""
        return self.start + self.lead * self.format.size // self.format.packing

    @property
    def alignment(self) -> int:
        """The alignment of `pointer` in bytes, up to the largest that matters to a library."""
        return min(self.pointer & -self.pointer, _FULL_ALIGNMENT)

    def batch_strides(self, batch: int) -> tuple[int, int, int]:
        """Return the strides, in elements, of an array with the shape (batch, rows, cols)."""
        step = self.step or (0 if batch > 1 else self.outer * self.ld)
        return (step, self.ld, self.pitch) if self.row_major else (step, self.pitch, self.ld)

    def at(self, pointer: int) -> "Matrix":
        """Return the same matrix at another `pointer`, such as memory that a backend owns."""
        return self.placed(self.start + pointer - self.pointer, self.copies)

    def placed(self, start: int, copies: int = 1) -> "Matrix":
        """Return the same layout in other buffers.

        Each call of a graph needs this, so it avoids `dataclasses.replace`, which takes ten times
        as long. The cached properties stay valid, because none depends on these two fields.
        """
        other = object.__new__(Matrix)
        vars(other).update(vars(self), start=start, copies=copies)
        return other

    def slot_of(self, member: Any) -> Any:
        """Return the slot of a member. The same mapping also gives the member in a slot.

        This method, `position_of` and `locate` accept integers or arrays of integers.
        """
        if not self.scattered:
            return member % self.batch
        return member ^ (member < self.batch - self.batch % 2)

    def position_of(self, member: Any, row: Any, col: Any) -> Any:
        """Return the position of an element in the buffer."""
        if self.modes:
            index, distance = (member * self.rows + row) * self.cols + col, 0
            for size, step in self.modes:
                distance = distance * size + index // step % size
            return self.lead + distance
        line, place = (row, col) if self.row_major else (col, row)
        return self.lead + self.slot_of(member) * self.step + line * self.ld + place

    def address_of(self, row: int, col: int, member: int = 0) -> int:
        """Return the address of an element in the first copy."""
        position = int(self.position_of(member, row, col))
        return self.start + position * self.format.size // self.format.packing

    def locate(self, distance: Any) -> tuple[Any, Any, Any]:
        """Return the (member, row, column) that is `distance` elements after the first element.

        For a location outside the matrix, at least one of the three is out of range.
        """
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
        """Return the (member, row, column) at any position, even one before the first element."""
        if (distance := position - self.lead) >= 0:
            return self.locate(distance)
        return (0, 0, distance) if self.row_major else (0, distance, 0)

    def copy(self, index: int) -> "Matrix":
        """Return one of the copies as a matrix of its own. The index wraps around."""
        return self.placed(self.start + index % self.copies * self.stride)

    def pointers_of_copies(self, count: int) -> list[int]:
        """Return the `pointer` of `copy(index)`, for each index below `count`."""
        first = self.pointer
        return [first + index % self.copies * self.stride for index in range(count)]


class Operands(NamedTuple):
    """The memory that one call works on: op(A), op(B), C, the workspace and any extra matrices.

    For a contraction, `c` is the output tensor E.
    """

    a: Matrix
    b: Matrix
    c: Matrix
    workspace: int
    """The address of the library's scratch memory on a GPU. Its size is `Case.workspace`."""
    extras: tuple[Matrix, ...] = ()
    """The other matrices, each with a `role`. A bias or the D tensors come first."""

    def extra(self, role: Role) -> Matrix | None:
        """Return the first extra matrix that has this role, or None."""
        return next((each for each in self.extras if each.role is role), None)

    @property
    def scales(self) -> tuple[Matrix | None, Matrix | None]:
        """The f32 scales of op(A) and op(B), with one element per block, if the case has them."""
        return self.extra(Role.SCALE_A), self.extra(Role.SCALE_B)

    @property
    def second_output(self) -> Matrix | None:
        """The matrix that the call writes besides C, if there is one."""
        return next((each for each in self.extras if each.is_second_output), None)

    def copy(self, index: int) -> "Operands":
        """Return the operands that consist of this copy of each matrix."""
        a, b, c, workspace, extras = self
        extras = extras and tuple(each.copy(index) for each in extras)
        return Operands(a.copy(index), b.copy(index), c.copy(index), workspace, extras)

    def with_matrix(self, position: int, matrix: Matrix) -> "Operands":
        """Return these operands with another matrix at this position of `matrices`."""
        a, b, c, *extras = (matrix if i == position else x for i, x in enumerate(self.matrices))
        return Operands(a, b, c, self.workspace, tuple(extras))

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        """A, B, C and the extra matrices, in that order."""
        return self.a, self.b, self.c, *self.extras


class Fill(IntEnum):
    """A distribution of values. The numbers must match those in the CUDA kernels."""

    NAN = 0
    CONSTANT = 1
    SEQUENTIAL = 2
    UNIFORM = 3
    NORMAL = 4
    SIGNS = 5
    SCALES = 6
    """Positive numbers below 8, whose exponents differ between neighboring elements."""


@dataclass(frozen=True, slots=True)
class Pattern:
    """A rule that computes the value of each element from its coordinates, whatever the layout."""

    fill: Fill
    key: int = 0
    """The key of the random number generator."""
    scale: float = 1.0
    """The factor that each value is multiplied by."""
    groups: int = 1
    """For SIGNS only: one element is nonzero in each run of this many elements along k."""
    phase: int = 0
    """Shifts which element of each run is nonzero. The row of A or the column of B shifts it
    too."""
    k_is_row: bool = False
    """Whether k is the row index, as in B, instead of the column index, as in A."""
    gap: tuple[int, int] = (0, 0)
    """For SIGNS only: the elements are zero where gap[0] <= k < gap[1]."""
    pruned: bool = False
    """Whether two of every four rows are zero in each column. In each pair of adjacent columns, the
    second column keeps the two rows that the first one drops."""
    fraction_bits: int = 0
    """For SCALES only: the number of random bits after the binary point. With 0, each value is 1, 2
    or 4."""
    k_period: int = 0
    """For SCALES only: if not 0, each value is 1, 2, 4 or 8, times a power of 4 that repeats along
    k with this odd period. With `k_is_row`, it is divided by that power, so that both cancel."""
    part_of: tuple[int, int, int] = (0, 0, 0)
    """If not all 0, the matrix gets the values of a part of a larger one. These are the part's
    first row, its first column, and the larger matrix's number of columns."""
