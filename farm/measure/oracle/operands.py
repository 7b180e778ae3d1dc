"""Defines what A, B, C and the memory around them hold in each pass."""

from dataclasses import dataclass, replace
from math import floor, log2, sqrt

from farm.devices.base import Along, Device, EpilogueOp, Operation, ReferenceCheck
from farm.devices.generator import NORMAL_PEAK, stream_key
from farm.model.case import Case
from farm.model.kinds import kind_of
from farm.model.matrix import Fill, Matrix, Operands, Pattern
from farm.model.number_formats import FORMATS, FP8, pack_scalar

__all__ = ["Contents", "accuracy_contents", "random_contents", "timed_contents"]

_NAN = Pattern(Fill.NAN)

# In practice, no sum of random terms is this many standard deviations from 0.
_MAX_SUM_DEVIATIONS = 16

# With this range of integers, a stray write is unlikely to equal the value that it overwrites.
_INTEGER_SPREAD = 2.0**20
# The largest scale at which every normally distributed operand fits in e4m3.
_MAX_FP8_SCALE = 64
# A larger bias would move the values out of the range in which GELU is curved.
_GELU_BIAS = 0.25

_TIMED_FILLS = {
    "uniform": (Fill.UNIFORM, 1.0),
    "normal": (Fill.NORMAL, 1.0),
    "zeros": (Fill.CONSTANT, 0.0),
    "ones": (Fill.CONSTANT, 1.0),
    "sequential": (Fill.SEQUENTIAL, 1.0),
}


@dataclass(frozen=True)
class Contents:
    """The patterns that fill a case's operands and the memory around them."""

    a: Pattern
    b: Pattern
    c: Pattern
    output_padding: Pattern
    """Fills the padding and guards of C. It is finite, because a stray read-modify-write would
    leave a NaN unchanged."""
    input_padding: Pattern = _NAN
    extras: tuple[Pattern, ...] = ()
    """One pattern for each of `Operands.extras`."""

    def inputs(self, operands: Operands) -> list[tuple[str, Matrix, Pattern]]:
        """Return the name, the matrix and the pattern of each input."""
        extras = enumerate(zip(operands.extras, self.extras, strict=True))
        named = ((f"D{number}", *extra) for number, extra in extras)
        return [("A", operands.a, self.a), ("B", operands.b, self.b), *named]

    def write(self, device: Device, operands: Operands) -> None:
        """Fill all the operands and the memory around them."""
        for _, matrix, pattern in self.inputs(operands):
            device.fill(matrix, pattern, self.input_padding)
        self.restore_output(device, operands)

    def restore_output(self, device: Device, operands: Operands) -> None:
        """Fill C and the memory around it, as they must be before a call."""
        device.fill(operands.c, self.c, self.output_padding)

    def poisoned(self, case: Case) -> "Contents":
        """Return these contents with NaN in every operand that the call must not read."""
        # The manuals that contract cases are based on do not promise that A and B are left unread.
        readable = case.reads_inputs or kind_of(case).is_probe
        contents = self if readable else replace(self, a=_NAN, b=_NAN)
        return contents if case.reads_output else replace(contents, c=_NAN)

    def reference_check(
        self, case: Case, operands: Operands, floor: float, limit: float
    ) -> ReferenceCheck:
        """Return the check that compares C with the case's correct result for these contents."""
        (_, alpha), (_, beta) = case.packed_scalars()
        scales = (case.scale_a, case.scale_b, case.scale_d)
        scale_a, scale_b, scale_d = (pack_scalar(each, "f32")[1].real for each in scales)
        extras = zip(self.extras, (each.format for each in operands.extras), strict=True)
        steps = [EpilogueOp(Operation[name.upper()], *next(extras)) for name in case.d_operations]
        if case.has_bias:
            along = Along.COLS if operands.c.row_major else Along.ROWS
            steps.append(EpilogueOp(Operation.ADD, *next(extras), along))
        if case.activation != "none":
            steps.append(EpilogueOp(Operation[case.activation.upper()], _NAN, FORMATS["f32"]))
        if scale_d != 1:
            steps.append(
                EpilogueOp(Operation.MULTIPLY, Pattern(Fill.CONSTANT, 0, scale_d), FORMATS["f32"])
            )
        return ReferenceCheck(
            operands, self.c, alpha * scale_a * scale_b, beta, floor, limit, tuple(steps)
        )


def random_contents(seed: int, case: Case, fill: Fill, scale: float = 1.0) -> Contents:
    """Return contents in which each operand is an independent random stream of the given fill."""
    streams = *"ABC", *(f"D{number}" for number in range(len(case.d_operations) + case.has_bias))
    a, b, c, *extras = (Pattern(fill, stream_key(seed, case, stream), scale) for stream in streams)
    spread = _INTEGER_SPREAD if FORMATS[case.dtype].integer else 1.0
    # The stream's name seeds its values, so renaming it would change them.
    output_padding = Pattern(Fill.NORMAL, stream_key(seed, case, "canary"), spread)
    return Contents(
        a, replace(b, pruned=kind_of(case).sparse_b), c, output_padding, extras=tuple(extras)
    )


def accuracy_contents(seed: int, case: Case) -> Contents:
    """Return the contents for the accuracy and repeat passes.

    Floats are normally distributed, and are scaled only as far as C requires. Integers are
    uniformly distributed over their whole range.
    """
    operand = FORMATS[case.dtype]
    contents = random_contents(seed, case, Fill.UNIFORM if operand.integer else Fill.NORMAL)
    alpha, beta = case.scalars
    factor = abs(alpha) * case.scale_a * case.scale_b
    headroom = FORMATS[case.out_dtype].largest / 2 / operand.parts
    largest_sum = _MAX_SUM_DEVIATIONS * sqrt(case.k)
    # A library may round a partial sum to the output type before it applies alpha.
    input_limit = sqrt(headroom / (max(factor, 1.0) * largest_sum))
    max_input_scale = operand.exact_count if operand.integer else 1
    max_output_scale = _INTEGER_SPREAD if operand.integer else 1
    if case.out_dtype in FP8 and factor:
        # An 8-bit output has so narrow a range that small scales would otherwise make it all 0.
        input_limit = sqrt(headroom / (factor * case.scale_d * largest_sum))
        max_input_scale = _MAX_FP8_SCALE
    extras = list(contents.extras)
    if case.activation == "gelu" and factor:
        # Keep the values near 0, because GELU is curved only there.
        input_limit = min(input_limit, (factor * sqrt(case.k)) ** -0.5)
        extras = [replace(bias, scale=_GELU_BIAS) for bias in extras]
    for position, operation in enumerate(case.d_operations):
        # Factors between -1 and 1 cannot make a result overflow, however many there are.
        if operation == "multiply":
            extras[position] = replace(extras[position], fill=Fill.UNIFORM)
    input_scale = _power_of_two_within(input_limit, max_input_scale)
    output_scale = _power_of_two_within(
        headroom / (max(abs(beta), 1.0) * NORMAL_PEAK), max_output_scale
    )
    return replace(
        contents,
        a=replace(contents.a, scale=input_scale),
        b=replace(contents.b, scale=input_scale),
        c=replace(contents.c, scale=output_scale),
        extras=tuple(extras),
    ).poisoned(case)


def timed_contents(seed: int, case: Case) -> Contents:
    """Return the contents that the case is timed with, which its `init` axis chooses."""
    if case.init == "normal":
        return accuracy_contents(seed, case)
    return random_contents(seed, case, *_TIMED_FILLS[case.init]).poisoned(case)


def _power_of_two_within(limit: float, maximum: float) -> float:
    """Return the largest power of two that is at most `limit`, capped at `maximum`."""
    return float(maximum) if limit >= maximum else 2.0 ** floor(log2(limit))
