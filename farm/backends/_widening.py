"""Runs a case with a narrow type, such as f16, on wider copies of its operands on the CPU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from farm.model.backend import Call
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import Array, as_bits, host_buffers, host_bytes, inside, numpy_type
from farm.model.number_formats import Format

__all__ = ["widened"]


def widened(operands: Operands, wide: Format, bind: Callable[[Operands], Call]) -> Call:
    """Return a call that runs `bind`'s call on copies of the operands in the format `wide`.

    The copies of A and B are multiplied by their block scales. The conversions are not timed. They
    include the guards in both directions, so stray writes are still detected.
    """
    matrices = operands.matrices
    copies = [np.empty((x.copies, x.length), numpy_type(wide)) for x in matrices]

    def wide_values(position: int) -> Array:
        values = host_buffers(matrices[position]).astype(numpy_type(wide))
        if position < 2 and (scales := operands.scales[position]):
            _apply_scales(operands, position, inside(matrices[position], values)[0], scales)
        return values

    def widen() -> None:
        for position, copy in enumerate(copies):
            copy[...] = wide_values(position)

    def narrow_again() -> None:
        # Find all writes before any is passed on, because A and B depend on their scales.
        with np.errstate(all="ignore"):
            writes = [as_bits(x) != as_bits(wide_values(i)) for i, x in enumerate(copies)]
            for x, copy, written in zip(matrices, copies, writes, strict=True):
                if x is operands.c or x.is_second_output:
                    inside(x, host_buffers(x))[...] = inside(x, copy).astype(numpy_type(x.format))
                    inside(x, written)[...] = False
                _pass_on(x, copy, written)

    a, b, c, *extras = (
        replace(matrix, format=wide).at(copy.ctypes.data + matrix.lead * wide.size)
        for matrix, copy in zip(matrices, copies, strict=True)
    )
    call = bind(Operands(a, b, c, operands.workspace, tuple(extras)))
    symbol = f"{call.symbol} (widened from {operands.a.format.name})"
    return replace(call, symbol=symbol, prepare=widen, finish=narrow_again, skips_bounds_pass=True)


def _apply_scales(operands: Operands, position: int, values: Array, scales: Matrix) -> None:
    """Multiply the values of A (position 0) or B (position 1) by their scales, in place."""
    (factors,) = inside(scales, host_buffers(scales))
    rows, cols = (
        np.arange(size) // side for size, side in zip(values.shape[1:], scales.block, strict=True)
    )
    if len(factors) <= len(values):
        values *= factors[:, rows[:, None], cols]
        return
    # Each group of a ragged k has its own scales.
    for of_group, (_, _, k) in zip(factors, operands.c.groups, strict=True):
        part = slice(k.start, k.stop)
        (values[:, part] if position else values[:, :, part])[...] *= of_group


def _pass_on(x: Matrix, copy: Array, written: Array) -> None:
    """Make the stray writes to a wide copy in the matrix itself."""
    positions = np.flatnonzero(written)
    if x.format.packing > 1:
        host_bytes(x.start, x.end - x.start)[positions // 2] ^= 1
        return
    bits, rounded = as_bits(host_buffers(x)), as_bits(copy[written].astype(numpy_type(x.format)))
    # If rounding would hide a stray write, flip one bit so that it is still detected.
    bits[written] = rounded ^ (rounded == bits[written])
