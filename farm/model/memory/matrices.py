"""Builds the matrices of a case, before they are given addresses."""

from collections.abc import Sequence
from dataclasses import replace

from farm.model.case import PACKED, Case, per_case, row_major_operands
from farm.model.contraction import contraction_of
from farm.model.groups import groups_of, stacked_operands, stored_rows
from farm.model.kinds import kind_of
from farm.model.matrix import Matrix, Role, buffer_bytes
from farm.model.memory.extras import extras_of
from farm.model.number_formats import FORMATS

__all__ = ["buffer_sizes", "matrices_of", "names_of", "overlapping_operand"]

# The matrices of a pointer-array batch have the alignment that cudaMalloc gives, and at least this
# many bytes between them.
_SLOT_BYTES = 256

# A `step` view is the slice [::2] of each line.
_VIEW_STEP = 2


@per_case
def matrices_of(case: Case) -> tuple[Matrix, ...]:
    """Return op(A), op(B) and C, followed by the matrices of `Operands.extras`."""
    a_by_rows, b_by_rows, c_by_rows = row_major_operands(case.transpose, case.layout)
    a = Matrix(FORMATS[case.dtype], case.m, case.k, case.lda, a_by_rows, case.offset_a)
    b = Matrix(FORMATS[case.type_of_b], case.k, case.n, case.ldb, b_by_rows, case.offset_b)
    c = Matrix(FORMATS[case.out_dtype], case.m, case.n, case.ldc, c_by_rows, case.offset_c)
    if "C" in case.transpose:
        a = replace(a, conjugated=case.transpose[0] == "C")
        b = replace(b, conjugated=case.transpose[1] == "C")
    if case.batch > 1:
        a = _batched(a, case, case.stride_a)
        b = _batched(b, case, case.stride_b)
        c = _batched(c, case, case.stride_c)
    if case.has_views:
        a = _viewed(a, case, case.view_a)
        b = _viewed(b, case, case.view_b)
        c = _viewed(c, case, case.view_c)
    if kind_of(case).has_modes:
        permutation = contraction_of(case.modes, case.einsum).permutation
        a, b, c = (replace(x, modes=permutation(place)) for place, x in enumerate((a, b, c)))
        return a, b, c, *[replace(c, role=Role.D)] * len(case.d_operations)
    if kind_of(case).has_groups:
        a, b, c = _grouped(case, a, b, c)
    return a, b, c, *extras_of(case, a, b, c)


def names_of(matrices: Sequence[Matrix]) -> list[str]:
    """Return the names that messages and files give to a case's matrices: A, B, C, D0 and so on."""
    extras = enumerate(x.role for x in matrices[3:])
    return [*"ABC", *(f"D{number}" if role is Role.D else str(role) for number, role in extras)]


def buffer_sizes(case: Case) -> tuple[int, int, int]:
    """Return the buffer sizes in bytes of A, of all other inputs together, and of all outputs.

    For speed, most cases are computed without building their matrices.
    """
    has_extras = case.d != "none" or case.epilogue != "none" or case.c_input != "in_place"
    if (
        has_extras
        or case.batch > 1
        or case.has_views
        or case.has_block_scales
        or case.sizes_of_groups
    ):
        a, b, c, *extras = matrices_of(case)
        second = sum(x.stride for x in extras if x.is_second_output)
        return a.stride, sum(x.stride for x in (b, *extras)) - second, c.stride + second
    a_by_rows, b_by_rows, c_by_rows = row_major_operands(case.transpose, case.layout)
    operand, output = FORMATS[case.dtype].size, FORMATS[case.out_dtype].size
    return (
        buffer_bytes(operand, case.m if a_by_rows else case.k, case.lda, case.offset_a),
        buffer_bytes(operand, case.k if b_by_rows else case.n, case.ldb, case.offset_b),
        buffer_bytes(output, case.m if c_by_rows else case.n, case.ldc, case.offset_c),
    )


def overlapping_operand(case: Case) -> str | None:
    """Return the name of the first of A, B and C whose batch members overlap, or None.

    A whole batch may share one A or one B, but not one C.
    """
    for name, x in zip("ABC", matrices_of(case), strict=False):
        apart = x.inner <= x.step and (x.batch - 1) * x.step + x.inner <= x.ld
        if x.interleaved and not apart and x.pitch == 1:
            return name
    return "C" if case.batch > 1 and not case.stride_c else None


def _batched(matrix: Matrix, case: Case, stride: int) -> Matrix:
    """Return the matrix as a batch with this stride. With a stride of 0, it stays one matrix."""
    if not stride:
        return matrix
    packed = matrix.outer * matrix.ld + case.gap
    if case.batch_mode == "strided":
        return replace(matrix, batch=case.batch, step=packed if stride == PACKED else stride)
    slot = _SLOT_BYTES // matrix.format.size
    return replace(matrix, batch=case.batch, step=(-(-packed // slot) + 1) * slot, scattered=True)


def _viewed(x: Matrix, case: Case, view: str) -> Matrix:
    """Return a matrix without padding as this kind of view of a larger or permuted tensor."""
    if view == "dense":
        return x
    members, rows, cols = (x.batch, x.rows * x.cols), (x.rows, x.cols), (x.cols, 1)
    within = (rows, cols) if x.row_major else (cols, rows)
    if view == "batch_innermost":
        return replace(x, ld=x.ld * x.batch, step=1, pitch=x.batch, modes=(*within, members))
    # The skipped elements get indices after the last member, which puts them outside the matrix.
    skipped = _VIEW_STEP, case.batch * x.rows * x.cols
    stretched = replace(x, ld=x.ld * _VIEW_STEP, step=x.step * _VIEW_STEP, pitch=_VIEW_STEP)
    return replace(stretched, modes=(members, *within, skipped))


def _grouped(case: Case, a: Matrix, b: Matrix, c: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Return the operands of a grouped case, given those of a single GEMM of its shape."""
    sizes, layout = case.sizes_of_groups, case.group_layout
    if case.ragged == "m":
        a, c = (replace(x, rows=stored_rows(sizes, layout)) for x in (a, c))
    stacked = stacked_operands(case.ragged, layout)
    a, b, c = (
        replace(x, batch=len(sizes), step=x.outer * x.ld) if name in stacked and sizes[1:] else x
        for name, x in zip("abc", (a, b, c), strict=True)
    )
    return a, b, replace(c, groups=groups_of((case.m, case.n, case.k), case.ragged, sizes, layout))
