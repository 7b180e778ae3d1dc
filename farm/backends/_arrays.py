"""Operands as arrays of `xp`, which is NumPy on a CPU and CuPy on a GPU."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from farm.model.formats import Format
from farm.model.matrix import Matrix
from farm.model.memory.arrays import host_bytes, numpy_type

__all__ = ["address_of", "array_at", "array_of", "member_pointers", "tensor_of"]


def array_at(
    xp: ModuleType, pointer: int, stored: Format, shape: Sequence[int], steps: Sequence[int]
) -> Any:
    """A view of memory that the caller keeps alive. `steps` count elements."""
    last = sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    size, strides = (last + 1) * stored.size, tuple(step * stored.size for step in steps)
    if xp is np:
        return np.ndarray(shape, numpy_type(stored), host_bytes(pointer, size), strides=strides)
    memory = xp.cuda.MemoryPointer(xp.cuda.UnownedMemory(pointer, size, None, 0), 0)
    return xp.ndarray(tuple(shape), numpy_type(stored), memory, strides=strides)


def array_of(xp: ModuleType, x: Matrix, batch: int) -> Any:
    """Indexed [slot, row, col]. A conjugated matrix is seen as it is stored."""
    steps = (
        x.step or (0 if batch > 1 else x.outer * x.ld),
        *((x.ld, 1) if x.row_major else (1, x.ld)),
    )
    return array_at(xp, x.pointer, x.format, (batch, x.rows, x.cols), steps)


def tensor_of(xp: ModuleType, x: Matrix, shape: Sequence[int]) -> Any:
    """The same memory as a dense tensor, the last mode fastest."""
    return array_at(xp, x.pointer, x.format, [x.size], [1]).reshape(shape)


def address_of(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def member_pointers(x: Matrix, batch: int) -> Any:
    """On the host."""
    return x.pointer + x.slot_of(np.arange(batch, dtype=np.int64)) * x.step * x.format.size
