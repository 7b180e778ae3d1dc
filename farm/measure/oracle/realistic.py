"""Chooses the realistic operands of the accuracy pass, and the operands that are timed."""

from dataclasses import replace
from math import floor, log2, sqrt

from farm.devices.generator import NORMAL_PEAK
from farm.measure.oracle.operands import Contents, random_contents
from farm.model.case import Case, per_case
from farm.model.epilogues import EPILOGUES
from farm.model.matrix import Fill, Pattern, Role
from farm.model.number_formats import FORMATS, FP8
from farm.model.scaling import SCALINGS

__all__ = ["accuracy_contents", "timed_contents"]

# In practice, no sum of random terms is this many standard deviations from 0.
_MAX_SUM_DEVIATIONS = 16

# The scale of an i32 C.
_INTEGER_SPREAD = 2.0**20
# With this standard deviation, a few percent of the elements of an i8 output saturate.
_I8_DEVIATION = 64
# The largest scale at which every normally distributed operand fits in e4m3.
_MAX_FP8_SCALE = 64
# A larger bias would move the values out of the range in which GELU is curved.
_GELU_BIAS = 0.25

# Quantized weights are uniform over this range, which is all of their type's. Their scales are
# divided by the second number, which brings the products back to about 1.
_QUANTIZED_RANGES = {"i8": (128.0, 128), "i4": (8.0, 8), "e2m1": (6.0, 4)}
# `Fill.SCALES` times this is at most 1.
_SCALE_UNIT = 1 / 8
# MX scales have no fraction that tells them apart, so their exponents vary along k. An odd period
# is no stride of a layout, and with this one each scaled element is still exact in f16.
_MX_PERIOD = 7
# Weight-only kernels keep their scales in the type of A, so they must be exact in bf16.
_WEIGHT_SCALE_BITS = 7

_TIMED_FILLS = {
    "uniform": (Fill.UNIFORM, 1.0),
    "normal": (Fill.NORMAL, 1.0),
    "zeros": (Fill.CONSTANT, 0.0),
    "ones": (Fill.CONSTANT, 1.0),
    "sequential": (Fill.SEQUENTIAL, 1.0),
}


@per_case
def accuracy_contents(seed: int, case: Case) -> Contents:
    """Return the contents for the accuracy and repeat passes.

    Floats are normally distributed, and are scaled only as far as C requires. Integers and 4-bit
    floats are uniformly distributed over their whole range.
    """
    is_integer = FORMATS[case.dtype].integer
    contents = random_contents(seed, case, Fill.UNIFORM if is_integer else Fill.NORMAL)
    if case.activation == "gelu" and case.reads_inputs:
        contents = contents.with_extra(Role.D, scale=_GELU_BIAS)
    extras = list(contents.extras)
    for position, operation in enumerate(case.d_operations):
        # Factors between -1 and 1 cannot make a result overflow, however many there are.
        if operation == "multiply":
            extras[position] = replace(extras[position], fill=Fill.UNIFORM)
    input_scale, output_scale = _i8_scales(case) if case.out_dtype == "i8" else _scales(case)
    contents = replace(
        contents,
        a=replace(contents.a, scale=input_scale),
        b=replace(contents.b, scale=input_scale),
        c=replace(contents.c, scale=output_scale),
        extras=tuple(extras),
    )
    return (_quantized(contents, case) if case.has_block_scales else contents).poisoned(case)


def timed_contents(seed: int, case: Case) -> Contents:
    """Return the contents that the case is timed with, which its `init` axis chooses."""
    if case.init == "normal":
        return accuracy_contents(seed, case)
    return random_contents(seed, case, *_TIMED_FILLS[case.init]).poisoned(case)


def _scales(case: Case) -> tuple[float, float]:
    """Return the largest scales of the inputs and of C at which the result stays in range."""
    operand, (alpha, beta) = FORMATS[case.dtype], case.scalars
    factor = abs(alpha) * case.scale_a * case.scale_b
    headroom = FORMATS[case.out_dtype].largest / 2 / operand.parts
    if EPILOGUES[case.epilogue].gradient_of == "c":
        headroom /= _MAX_SUM_DEVIATIONS / NORMAL_PEAK * sqrt(max(case.m, case.n))
    largest_sum = _MAX_SUM_DEVIATIONS * sqrt(case.k)
    # A library may round a partial sum to the output type before it applies alpha.
    input_limit = sqrt(headroom / (max(factor, 1.0) * largest_sum))
    max_input_scale = operand.exact_count if operand.integer else 1
    if case.out_dtype in FP8 and factor:
        # An 8-bit output has so narrow a range that small scales would otherwise make it all 0.
        input_limit = sqrt(headroom / (factor * case.scale_d * largest_sum))
        max_input_scale = _MAX_FP8_SCALE
    if case.activation == "gelu" and factor:
        # Keep the values near 0, because GELU is curved only there.
        input_limit = min(input_limit, (factor * sqrt(case.k)) ** -0.5)
    output_limit = headroom / (max(abs(beta), 1.0) * NORMAL_PEAK)
    return (
        _power_of_two_within(input_limit, max_input_scale),
        _power_of_two_within(output_limit, _INTEGER_SPREAD if operand.integer else 1),
    )


def _i8_scales(case: Case) -> tuple[float, float]:
    """Return the scales of the inputs and of C at which an i8 result spans its range."""
    largest = FORMATS["i8"].exact_count
    # The product of two numbers that are uniform from -1 to 1 has a standard deviation of 1/3.
    limits = (
        sqrt(3 * _I8_DEVIATION / (abs(case.alpha or 1) * sqrt(case.k))),
        _I8_DEVIATION / abs(case.beta or 1),
    )
    inputs, output = (_power_of_two_within(max(limit, 1.0), largest) for limit in limits)
    return inputs, output


def _quantized(contents: Contents, case: Case) -> Contents:
    """Return the contents with block scales that use all the fraction bits of their format."""
    bits = SCALINGS[case.scaling].fraction_bits
    if case.weight_only:
        # Only A has the range to be made small.
        a = replace(contents.a, scale=contents.a.scale * contents.b.scale)
        contents = replace(contents, a=a, b=replace(contents.b, scale=1.0))
        bits = min(bits, _WEIGHT_SCALE_BITS)

    def spread(pattern: Pattern, dtype: str) -> tuple[Pattern, float]:
        """Return the pattern of an operand, and the factor of its scales."""
        if dtype not in _QUANTIZED_RANGES:
            return pattern, _SCALE_UNIT
        limit, divisor = _QUANTIZED_RANGES[dtype]
        return replace(
            pattern, fill=Fill.UNIFORM, scale=pattern.scale * limit
        ), _SCALE_UNIT / divisor

    (a, of_a), (b, of_b) = spread(contents.a, case.dtype), spread(contents.b, case.type_of_b)
    # Without scales of A, nothing could cancel a shift of B's.
    digits = {
        "fraction_bits": bits,
        "k_period": 0 if bits else 1 if case.weight_only else _MX_PERIOD,
    }
    contents = replace(contents, a=a, b=b).with_extra(
        Role.SCALE_B, scale=of_b, k_is_row=True, **digits
    )
    if case.weight_only:
        return contents
    return contents.with_extra(Role.SCALE_A, scale=of_a, **digits)


def _power_of_two_within(limit: float, maximum: float) -> float:
    """Return the largest power of two that is at most `limit`, capped at `maximum`."""
    return float(maximum) if limit >= maximum else 2.0 ** floor(log2(limit))
