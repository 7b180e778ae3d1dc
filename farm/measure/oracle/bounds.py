"""How much rounding error a right library may make. docs/oracle.md has the measured margins."""

from dataclasses import dataclass
from math import hypot, sqrt

from farm.model.case import Case
from farm.model.formats import FORMATS, FP8, accumulator

__all__ = ["Bounds", "bounds_for"]

# The root mean square of one rounding, in roundoffs: 0.42 for values spread over the binades.
_ONE_ROUNDING = 0.5

# Besides one rounding a term: the products by alpha and by beta, and their sum.
_EPILOGUE_ROUNDINGS = 3

# Roundings to the output type: alpha A B and the final sum, and one for each part of a split k.
# No library splits finer than this, and the error of more parts grows only with their root.
_OUTPUT_ROUNDINGS = 2
_SHORTEST_SPLIT = 128
_MOST_OUTPUT_ROUNDINGS = 32

# tf32 may truncate both operands: a bias of 1.44 roundoffs, and a scatter of 0.6 around it.
_TF32_INPUT_ERROR = 1.6

# Matrix units truncate the running sum every 4 to 16 terms, and a bias adds up with k, not with
# its root. In roundoffs a term, that is 0.10 to 0.03.
_TRUNCATION_BIAS = 1 / 16

# With 8-bit operands, Hopper's matrix units keep 13 bits of a sum, and a library moves it into f32
# every so often. This is the error that remains.
_FP8_SUM_ERROR = 2.0**-12

# Libraries make GELU from a fast tanh. This allows for its usual error, and the element's margin
# for its worst; the GELU that is made from erf is further off.
_GELU_ERROR = 2.0**-17

# In typical errors. An element's error has an exponential tail, as the size of its running sum is
# random too: past 24 lie fewer than one element in 1e15.
_ELEMENT_MARGIN = 24
# The norm of many errors is steady; that of a few is given the margin of an element.
_NORM_MARGIN = 2


@dataclass(frozen=True)
class Bounds:
    element: float
    frobenius: float
    floor: float
    """Added to each element's scale: subnormal numbers are rounded to an absolute step."""


def bounds_for(case: Case) -> Bounds:
    operand, output, sums = FORMATS[case.dtype], FORMATS[case.out_dtype], accumulator(case.compute)
    if output.integer:
        return Bounds(element=0.0, frobenius=0.0, floor=1.0)
    k = case.k * operand.parts if case.reads_inputs else 0
    output_roundings = min(_OUTPUT_ROUNDINGS + k // _SHORTEST_SPLIT, _MOST_OUTPUT_ROUNDINGS)
    # No partial sum is kept in 8 bits.
    output_roundings = 1 if case.out_dtype in FP8 else output_roundings + len(case.d_operations)
    on_matrix_units = case.compute == "tf32" or operand.size <= 2
    typical = hypot(
        _ONE_ROUNDING * sums.roundoff * sqrt(k + _EPILOGUE_ROUNDINGS),
        _ONE_ROUNDING * output.roundoff * sqrt(output_roundings),
        # The reference's own error, which counts in f64 cases.
        _ONE_ROUNDING * FORMATS["f64"].roundoff * sqrt(k + _EPILOGUE_ROUNDINGS),
        _TF32_INPUT_ERROR * FORMATS["tf32"].roundoff if case.compute == "tf32" else 0.0,
        _TRUNCATION_BIAS * FORMATS["f32"].roundoff * k if on_matrix_units else 0.0,
        _FP8_SUM_ERROR if case.dtype in FP8 else 0.0,
        _GELU_ERROR if case.activation == "gelu" else 0.0,
    )
    norm_margin = _NORM_MARGIN + (_ELEMENT_MARGIN - _NORM_MARGIN) / sqrt(case.m * case.n)
    # f32's floor serves f64 too, whose own would vanish when it is squared.
    smallest = max(output.smallest_normal, FORMATS["f32"].smallest_normal)
    return Bounds(
        element=_ELEMENT_MARGIN * typical,
        frobenius=norm_margin * typical,
        floor=smallest * max(abs(case.scalars[0]), 1.0),
    )
