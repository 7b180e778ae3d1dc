"""Wraps operands as NumPy or CuPy arrays, without copying them.

In each function, `xp` is the array module: `numpy` on a CPU, or `cupy` on a GPU. For example:

    a, b, c = (array_of(xp, x, case.batch) for x in operands[:3])
    xp.matmul(a, b, out=c)
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from farm.model.matrix import Matrix
from farm.model.memory.arrays import host_bytes, numpy_type
from farm.model.number_formats import Format

__all__ = ["address_of", "array_at", "array_of", "member_pointers", "tensor_of"]


def array_at(
    xp: ModuleType, pointer: int, stored: Format, shape: Sequence[int], steps: Sequence[int]
) -> Any:
    """Return a view of the memory at `pointer`, which the caller must keep alive.

    `stored` is the format of the elements, and `steps` are the strides in elements.
    """
    last = sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    size, strides = (last + 1) * stored.size, tuple(step * stored.size for step in steps)
    if xp is np:
        return np.ndarray(shape, numpy_type(stored), host_bytes(pointer, size), strides=strides)
    memory = xp.cuda.MemoryPointer(xp.cuda.UnownedMemory(pointer, size, None, 0), 0)
    return xp.ndarray(tuple(shape), numpy_type(stored), memory, strides=strides)


def array_of(xp: ModuleType, x: Matrix, batch: int) -> Any:
    """Return a view of a matrix, with the shape (batch, rows, cols).

    Pass `case.batch` as `batch`. If the whole batch shares one matrix, the first stride is 0. The
    other strides reflect the transpose, the layout and the leading dimension.

    The view shows the matrix as it is stored. It does not apply `x.conjugated`, and its first index
    is the slot, which differs from the member only if `x.scattered` is set.
    """
    return array_at(xp, x.pointer, x.format, (batch, x.rows, x.cols), x.batch_strides(batch))


def tensor_of(xp: ModuleType, x: Matrix, shape: Sequence[int]) -> Any:
    """Return a view of a matrix's memory as a dense tensor, with the last mode varying fastest."""
    return array_at(xp, x.pointer, x.format, [x.size], [1]).reshape(shape)


def address_of(array: Any) -> int:
    """Return the address of the first element of a NumPy or CuPy array."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def member_pointers(x: Matrix, batch: int) -> Any:
    """Return a NumPy array with the address of each member of a batch."""
    return x.pointer + x.slot_of(np.arange(batch, dtype=np.int64)) * x.step * x.format.size
