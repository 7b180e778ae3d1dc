"""Matrices in host memory as NumPy arrays."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.model.formats import Format
from farm.model.matrix import Matrix

__all__ = ["Array", "as_bits", "as_buffers", "host_buffers", "host_bytes", "inside", "numpy_type"]

Array = NDArray[Any]


def numpy_type(number_format: Format) -> Any:
    if number_format.name != "bf16":
        return np.dtype(f"f{number_format.size}").type
    # It takes over a second to load, which every new process would pay.
    import ml_dtypes

    return ml_dtypes.bfloat16


def as_bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def host_bytes(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def as_buffers(matrix: Matrix, memory: Array) -> Array:
    """The bytes of the matrix's guarded buffers as elements, indexed [copy, position]."""
    buffers: Array = memory.view(numpy_type(matrix.format))
    return buffers.reshape(matrix.copies, matrix.length)


def host_buffers(matrix: Matrix) -> Array:
    """A view of the whole of each guarded buffer, indexed [copy, position]."""
    return as_buffers(matrix, host_bytes(matrix.start, matrix.end - matrix.start))


def inside(matrix: Matrix, buffers: Array) -> Array:
    """A view of the matrix itself in its buffers, indexed [copy, row, col]."""
    body = buffers[:, matrix.lead : matrix.lead + matrix.outer * matrix.ld]
    lines = body.reshape(-1, matrix.outer, matrix.ld)[:, :, : matrix.inner]
    return lines if matrix.row_major else lines.swapaxes(1, 2)
