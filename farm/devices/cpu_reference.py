"""The last part of the reference on the host: applies the scalars and the epilogue to the sums."""

from math import pi, sqrt

import numpy as np

from farm.devices.base import Along, Operation, ReferenceCheck
from farm.devices.generator import generate
from farm.model.matrix import Matrix, Pattern
from farm.model.memory.arrays import Array
from farm.model.number_formats import Format

__all__ = ["expected_values", "logical_values", "to_double"]

_ZERO = np.zeros(1, np.uint64)


def to_double(values: Array) -> Array:
    """Return a C-contiguous copy of the values, as float64 or complex128."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, order="C")


def logical_values(
    pattern: Pattern, x: Matrix, member: Array, row: Array, col: Array, stored: Format | None = None
) -> Array:
    """Return the values that a pattern gives to these elements of the matrix `x`.

    They are rounded to the format `stored`, which defaults to the format of `x`.
    """
    first = member % np.uint64(x.batch) * np.uint64(x.rows * x.cols)
    return generate(pattern, stored or x.format, row, col, x.cols, first)


def expected_values(
    check: ReferenceCheck, sums: Array, squares: Array, member: Array, row: Array, col: Array
) -> tuple[Array, Array]:
    """Return the expected values and the scales of these elements of C.

    `sums` holds each element's sum of products, and `squares` the sum of their squares.
    """
    c = check.operands.c
    value = check.alpha * sums
    scale = abs(check.alpha) * np.sqrt(squares) + check.floor
    if check.beta:
        from_c = check.beta * to_double(logical_values(check.c0, c, member, row, col))
        value, scale = value + from_c, scale + np.abs(from_c)
    for operation, pattern, stored, along in check.steps:
        if operation == Operation.RELU:
            value = np.maximum(value, 0.0)
        elif operation == Operation.GELU:
            value = value / 2 * (1 + np.tanh(sqrt(2 / pi) * (value + 0.044715 * value**3)))
        else:
            d = to_double(
                logical_values(pattern, c, member, row, col, stored)
                if along == Along.ELEMENTS
                else generate(pattern, stored, row if along == Along.ROWS else col, _ZERO, 1)
            )
            if operation == Operation.ADD:
                value, scale = value + d, scale + np.abs(d)
            else:
                value, scale = value * d, scale * np.abs(d) + check.floor
    return value, scale
