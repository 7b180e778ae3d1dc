"""Runs a case with a narrow type, such as f16, on wider copies of its operands on the CPU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from farm.model.backend import Call
from farm.model.matrix import Operands
from farm.model.memory.arrays import as_bits, host_buffers, inside, numpy_type
from farm.model.number_formats import Format

__all__ = ["widened"]


def widened(operands: Operands, wide: Format, bind: Callable[[Operands], Call]) -> Call:
    """Return a call that runs `bind`'s call on copies of the operands in the format `wide`.

    The conversions are not timed. They include the guards in both directions, so stray writes are
    still detected.
    """
    matrices = operands.matrices
    narrow = [host_buffers(matrix) for matrix in matrices]
    copies = [np.empty(buffer.shape, numpy_type(wide)) for buffer in narrow]

    def widen() -> None:
        for small, large in zip(narrow, copies, strict=True):
            large[...] = small

    def narrow_again() -> None:
        for matrix, small, large in zip(matrices, narrow, copies, strict=True):
            with np.errstate(all="ignore"):
                rounded = large.astype(small.dtype)
                written = as_bits(large) != as_bits(small.astype(large.dtype))
            if matrix is operands.c:
                inside(matrix, written)[...] = False
            # If rounding would hide a stray write, flip one bit so that it is still detected.
            as_bits(rounded)[written & (as_bits(rounded) == as_bits(small))] ^= 1
            small[...] = rounded

    a, b, c, *extras = (
        replace(matrix, format=wide).at(copy.ctypes.data + matrix.lead * wide.size)
        for matrix, copy in zip(matrices, copies, strict=True)
    )
    call = bind(Operands(a, b, c, operands.workspace, tuple(extras)))
    symbol = f"{call.symbol} (widened from {operands.a.format.name})"
    return replace(call, symbol=symbol, prepare=widen, finish=narrow_again)
