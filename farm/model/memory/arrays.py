"""NumPy views of matrices in host memory."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.model.matrix import Matrix
from farm.model.number_formats import Format

__all__ = [
    "Array",
    "arranged",
    "as_bits",
    "as_buffers",
    "bits_differ",
    "host_buffers",
    "host_bytes",
    "inside",
    "numpy_type",
    "packed",
    "parts_of",
    "used_rows",
]

Array = NDArray[Any]

_ML_DTYPES = {
    **{"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"},
    **{"e4m3fnuz": "float8_e4m3fnuz", "e5m2fnuz": "float8_e5m2fnuz"},
    **{"e2m1": "float4_e2m1fn", "i4": "int4"},
}


def numpy_type(number_format: Format) -> Any:
    """Return the NumPy scalar type of a format."""
    if number_format.name not in _ML_DTYPES:
        return np.dtype(f"{number_format.name[0]}{number_format.size}").type
    # Imported only when needed, because it would add over a second to every process's start.
    import ml_dtypes

    return getattr(ml_dtypes, _ML_DTYPES[number_format.name])


def parts_of(values: Array) -> tuple[Array, ...]:
    """Return views of the real and imaginary parts, or only the values if they are real."""
    return (values.real, values.imag) if values.dtype.kind == "c" else (values,)


def as_bits(values: Array) -> Array:
    """Return a view of the values as unsigned integers of the same size."""
    return values.view(f"u{values.itemsize}")


def bits_differ(first: Array, second: Array) -> Array:
    """Return a Boolean array that is true where the elements' bit patterns differ."""
    pairs = zip(parts_of(first), parts_of(second), strict=True)
    differ: Array = np.logical_or.reduce([as_bits(x) != as_bits(y) for x, y in pairs])
    return differ


def host_bytes(address: int, size: int) -> Array:
    """Return a view of `size` bytes of host memory, which the caller must keep alive."""
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def as_buffers(matrix: Matrix, memory: Array) -> Array:
    """View the raw bytes of a matrix's buffers as elements, indexed [copy, position].

    For a 4-bit format, the result is a copy with one byte per element.
    """
    if matrix.format.packing == 2:
        memory = np.stack([memory & 0xF, memory >> 4], axis=-1)
    buffers: Array = memory.view(numpy_type(matrix.format))
    return buffers.reshape(matrix.copies, matrix.length)


def packed(buffers: Array) -> Array:
    """Return the raw bytes for 4-bit buffers that `as_buffers` has unpacked."""
    codes = as_bits(buffers).ravel() & 0xF
    raw: Array = codes[::2] | codes[1::2] << 4
    return raw


def host_buffers(matrix: Matrix) -> Array:
    """Return a host matrix's buffers, including guards, as `as_buffers` does."""
    return as_buffers(matrix, host_bytes(matrix.start, matrix.end - matrix.start))


def inside(matrix: Matrix, buffers: Array) -> Array:
    """Return a view of the stored elements without guards or padding.

    The view is indexed [copy, slot, row, col].
    """
    copies, item = buffers.strides
    shape = len(buffers), matrix.batch, matrix.outer, matrix.inner
    strides = copies, matrix.step * item, matrix.ld * item, matrix.pitch * item
    # Use raw bytes, because NumPy's array interface cannot describe the types of ml_dtypes.
    raw = buffers.view(f"V{buffers.itemsize}")[:, matrix.lead :]
    lines: Array = np.lib.stride_tricks.as_strided(raw, shape, strides).view(buffers.dtype)
    return lines if matrix.row_major else lines.swapaxes(2, 3)


def arranged(matrix: Matrix, buffers: Array) -> Array:
    """Return the logical values of the first copy, indexed [member, row, col].

    Any permutation, scattering and conjugation is applied. The result may be a view.
    """
    if matrix.modes or matrix.scattered:
        indices = np.ogrid[: matrix.batch, : matrix.rows, : matrix.cols]
        values: Array = buffers[0, matrix.position_of(*indices)]
    else:
        values = inside(matrix, buffers)[0]
    return values.conj() if matrix.conjugated else values


def used_rows(c: Matrix) -> Array | None:
    """Return whether each [member, row] of C is in a group, or None if all its rows matter."""
    if not c.groups or sum(len(rows) for rows, _, _ in c.groups) >= c.batch * c.rows:
        return None
    used = np.zeros((c.batch, c.rows), bool)
    for member, (rows, _, _) in enumerate(c.groups):
        used[member % c.batch, rows.start : rows.stop] = True
    return used
