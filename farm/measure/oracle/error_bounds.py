"""Computes how much rounding error a correct library may make.

docs/oracle.md explains the bounds, and docs/figures.md has the measured margins.
"""

from dataclasses import dataclass
from math import hypot, sqrt

from farm.devices.base import Deviation
from farm.devices.generator import NORMAL_PEAK
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.case import Case
from farm.model.number_formats import FORMATS, FP8, accumulator
from farm.model.platforms import Platform

__all__ = ["Bounds", "bounds_for", "problem_with"]

# The root mean square error of one rounding, in unit roundoffs. It is 0.42 for values that are
# spread over many powers of two.
_ROUNDING_RMS = 0.5

# Besides one rounding per term, there is one each for multiplying by alpha, multiplying by beta,
# and adding the two products.
_EPILOGUE_ROUNDINGS = 3

# A result is rounded to the output type for alpha A B, for the final sum, and for each part of a
# split k. No library splits k into shorter parts than this, and the error grows only with the
# square root of the number of parts.
_OUTPUT_ROUNDINGS = 2
_MIN_SPLIT_LENGTH = 128
_MAX_OUTPUT_ROUNDINGS = 32

# tf32 may truncate both operands. That gives a bias of 1.44 unit roundoffs, with a standard
# deviation of 0.6.
_TF32_INPUT_ERROR = 1.6

# Matrix units truncate the running sum every 4 to 16 terms. The resulting bias grows with k, not
# with its square root, and is 0.10 to 0.03 unit roundoffs per term.
_TRUNCATION_BIAS = 1 / 16

# With `fast_accum`, the matrix units may truncate the running sum after every 32 terms, which
# shrinks it by one step each time. A sum of random terms that is shrunk in this way N times has a
# relative error of N/sqrt(3) such steps. Each product is also truncated to the last bit of the sum,
# which adds an error that grows with sqrt(k).
_FAST_ACCUM_TERMS = 32

# A bound allows for this many flushed operands per element, in addition to the expected number.
_CHANCE_FLUSHES = 4

# An i8 output is rounded to the nearest integer. The excess allows for scaling it in f32.
_I8_ERROR = 0.5 + 2.0**-10

# Libraries compute GELU with a fast tanh. This covers its typical error, and `_ELEMENT_MARGIN`
# covers its worst error. A GELU that is computed with erf differs by more than this.
_GELU_ERROR = 2.0**-17
# The derivative of GELU magnifies the error of the tanh.
_ACTIVATION_ERRORS = {"gelu": _GELU_ERROR, "dgelu": 4 * _GELU_ERROR}

# The margins are multiples of the typical error. An element's error has an exponential tail,
# because the magnitude of its running sum is random too. Fewer than one element in 1e15 exceeds 24.
_ELEMENT_MARGIN = 24
# The norm of many errors varies little. For a small C, the margin rises toward `_ELEMENT_MARGIN`.
_NORM_MARGIN = 2


@dataclass(frozen=True)
class Bounds:
    """The largest errors allowed, relative to the scale that `ReferenceCheck` defines."""

    element: float
    frobenius: float
    floor: float
    """Added to each element's scale, because subnormal numbers are rounded to an absolute step."""


def bounds_for(case: Case, platform: Platform) -> Bounds:
    """Return the bounds of the case's accuracy pass. An i32 output must be exact."""
    operand, output, sums = FORMATS[case.dtype], FORMATS[case.out_dtype], accumulator(case.compute)
    if output.integer:
        error = _I8_ERROR if case.out_dtype == "i8" else 0.0
        return Bounds(element=error, frobenius=error, floor=1.0)
    arithmetic = platform.arithmetic
    longest = max(case.sizes_of_groups) if case.ragged == "k" else case.k
    k = longest * operand.parts if case.reads_inputs else 0
    fast_accum_steps = hypot(k / _FAST_ACCUM_TERMS / sqrt(3), sqrt(k)) if case.fast_accum else 0.0
    output_roundings = min(_OUTPUT_ROUNDINGS + k // _MIN_SPLIT_LENGTH, _MAX_OUTPUT_ROUNDINGS)
    # Libraries do not keep partial sums in an 8-bit type.
    output_roundings = 1 if case.out_dtype in FP8 else output_roundings + len(case.d_operations)
    on_matrix_units = case.compute == "tf32" or operand.size <= 2
    typical = hypot(
        _ROUNDING_RMS * sums.roundoff * sqrt(k + _EPILOGUE_ROUNDINGS),
        _ROUNDING_RMS * output.roundoff * sqrt(output_roundings),
        # The reference's own error, which matters in f64 cases.
        _ROUNDING_RMS * FORMATS["f64"].roundoff * sqrt(k + _EPILOGUE_ROUNDINGS),
        _TF32_INPUT_ERROR * FORMATS["tf32"].roundoff if case.compute == "tf32" else 0.0,
        _TRUNCATION_BIAS * FORMATS["f32"].roundoff * k if on_matrix_units else 0.0,
        # A GPU without 4-bit instructions can multiply e2m1 numbers as 8-bit floats.
        arithmetic.fp8_sum_error if case.dtype in (*FP8, "e2m1") else 0.0,
        arithmetic.fast_accum_step * fast_accum_steps,
        # A weight-only kernel rounds each scaled weight to the type of A.
        _ROUNDING_RMS * operand.roundoff if case.weight_only else 0.0,
        _ACTIVATION_ERRORS.get(case.activation, 0.0),
    )
    norm_margin = _NORM_MARGIN + (_ELEMENT_MARGIN - _NORM_MARGIN) / sqrt(case.m * case.n)
    # f64 uses f32's floor too, because its own would underflow to 0 when it is squared.
    smallest = max(output.smallest_normal, FORMATS["f32"].smallest_normal)
    element, floor = _ELEMENT_MARGIN * typical, smallest * max(abs(case.scalars[0]), 1.0)
    if arithmetic.flushes_f16 and case.dtype == "f16":
        floor += _flushing_error(case, k) / element
    return Bounds(element, norm_margin * typical, floor)


def _flushing_error(case: Case, k: int) -> float:
    """Return the largest absolute error of an element if subnormal operands count as zero.

    Each such operand loses one term, which is below the smallest normal number times the largest
    operand. The lost terms have random signs.
    """
    scale, smallest = accuracy_contents(0, case).a.scale, FORMATS["f16"].smallest_normal
    other = 1.0 if case.weight_only else scale
    expected = 2 * k * min(smallest / scale, 1.0)
    lost = min(k, _CHANCE_FLUSHES + expected)
    return abs(case.alpha) * smallest * NORMAL_PEAK * other * sqrt(lost)


def problem_with(deviation: Deviation, bounds: Bounds) -> str | None:
    """Return which bound the errors exceed, or None."""
    if deviation.wrong_count:
        return f"the largest error is {deviation.max_error:.2e}, above {bounds.element:.2e}"
    if not deviation.frobenius <= bounds.frobenius:
        return f"the Frobenius error is {deviation.frobenius:.2e}, above {bounds.frobenius:.2e}"
    return None
