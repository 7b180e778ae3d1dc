"""Builds the matrices of a case, before they are given addresses."""

from dataclasses import replace

from farm.model.case import PACKED, Case, row_major_operands
from farm.model.contraction import contraction_of
from farm.model.kinds import kind_of
from farm.model.matrix import Matrix, buffer_bytes
from farm.model.number_formats import FORMATS, FP8, Format

__all__ = ["buffer_sizes", "matrices_of", "overlapping_operand"]

# The matrices of a pointer-array batch have the alignment that cudaMalloc gives, and at least this
# many bytes between them.
_SLOT_BYTES = 256

# A `step` view is the slice [::2] of each line.
_VIEW_STEP = 2


def matrices_of(case: Case) -> tuple[Matrix, ...]:
    """Return op(A), op(B) and C, followed by the extra inputs of `Operands.extras`."""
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
        return a, b, c, *[c] * len(case.d_operations)
    if case.has_bias:
        return a, b, c, Matrix(_bias_format(case), c.inner, 1, c.inner, row_major=False)
    return a, b, c


def buffer_sizes(case: Case) -> tuple[int, int, int]:
    """Return the buffer sizes in bytes of A, of all other inputs together, and of C.

    For speed, most cases are computed without building their matrices.
    """
    if case.batch > 1 or case.d != "none" or case.epilogue != "none" or case.has_views:
        a, b, c, *extras = (matrix.stride for matrix in matrices_of(case))
        return a, b + sum(extras), c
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


def _bias_format(case: Case) -> Format:
    """Return the type of the bias, following cuBLASLt.

    It is the output type, except that 8-bit float inputs always have a 16-bit bias.
    """
    if case.dtype in FP8 and case.out_dtype != "f16":
        return FORMATS["bf16"]
    return FORMATS[case.out_dtype]
