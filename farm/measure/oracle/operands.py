"""What A, B and C, and the memory around them, hold in each pass."""

from dataclasses import dataclass, replace
from math import floor, log2, sqrt

from farm.devices.base import Along, Device, EpilogueOp, Operation, ReferenceCheck
from farm.devices.generator import NORMAL_PEAK, stream_key
from farm.model.case import Case
from farm.model.formats import FORMATS, FP8, pack_scalar
from farm.model.kinds import (
    kind_of,
)
from farm.model.matrix import Fill, Matrix, Operands, Pattern

__all__ = ["Contents", "random_contents", "real_contents", "timed_contents"]

_NAN = Pattern(Fill.NAN)

# No sum of random terms strays this many standard deviations.
_FARTHEST_SUM = 16

# Wide enough that a stray write of an integer is unlikely to equal what it replaces.
_INTEGER_SPREAD = 2.0**20
# The largest scale at which e4m3 holds every normal operand.
_WIDEST_FP8 = 64
# A larger bias would swamp the curve.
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
    a: Pattern
    b: Pattern
    c: Pattern
    canary: Pattern
    """Around C. Finite, because a stray read-modify-write would leave a NaN as it was."""
    input_padding: Pattern = _NAN
    extras: tuple[Pattern, ...] = ()

    def inputs(self, operands: Operands) -> list[tuple[str, Matrix, Pattern]]:
        """Each with its name."""
        extras = enumerate(zip(operands.extras, self.extras, strict=True))
        named = ((f"D{number}", *extra) for number, extra in extras)
        return [("A", operands.a, self.a), ("B", operands.b, self.b), *named]

    def write(self, device: Device, operands: Operands) -> None:
        for _, matrix, pattern in self.inputs(operands):
            device.fill(matrix, pattern, self.input_padding)
        self.restore_output(device, operands)

    def restore_output(self, device: Device, operands: Operands) -> None:
        device.fill(operands.c, self.c, self.canary)

    def poisoned(self, case: Case) -> "Contents":
        """With NaN in every operand that the call must not read."""
        # No manual that contract cases go by promises that A and B are left unread.
        readable = case.reads_inputs or kind_of(case).is_probe
        contents = self if readable else replace(self, a=_NAN, b=_NAN)
        return contents if case.reads_output else replace(contents, c=_NAN)

    def comparison(
        self, case: Case, operands: Operands, floor: float, limit: float
    ) -> ReferenceCheck:
        """With the right result of the case for these contents."""
        (_, alpha), (_, beta) = case.packed_scalars()
        scales = (case.scale_a, case.scale_b, case.scale_d)
        of_a, of_b, of_d = (pack_scalar(each, "f32")[1].real for each in scales)
        extras = zip(self.extras, (each.format for each in operands.extras), strict=True)
        steps = [EpilogueOp(Operation[name.upper()], *next(extras)) for name in case.d_operations]
        if case.has_bias:
            along = Along.COLS if operands.c.row_major else Along.ROWS
            steps.append(EpilogueOp(Operation.ADD, *next(extras), along))
        if case.activation != "none":
            steps.append(EpilogueOp(Operation[case.activation.upper()], _NAN, FORMATS["f32"]))
        if of_d != 1:
            steps.append(
                EpilogueOp(Operation.MULTIPLY, Pattern(Fill.CONSTANT, 0, of_d), FORMATS["f32"])
            )
        return ReferenceCheck(
            operands, self.c, alpha * of_a * of_b, beta, floor, limit, tuple(steps)
        )


def random_contents(seed: int, case: Case, fill: Fill, scale: float = 1.0) -> Contents:
    streams = *"ABC", *(f"D{number}" for number in range(len(case.d_operations) + case.has_bias))
    a, b, c, *extras = (Pattern(fill, stream_key(seed, case, stream), scale) for stream in streams)
    spread = _INTEGER_SPREAD if FORMATS[case.dtype].integer else 1.0
    canary = Pattern(Fill.NORMAL, stream_key(seed, case, "canary"), spread)
    return Contents(a, replace(b, pruned=kind_of(case).sparse_b), c, canary, extras=tuple(extras))


def real_contents(seed: int, case: Case) -> Contents:
    """For the accuracy and repeat passes: normal, and scaled only where C needs it.

    Integers are uniform over their whole range.
    """
    operand = FORMATS[case.dtype]
    contents = random_contents(seed, case, Fill.UNIFORM if operand.integer else Fill.NORMAL)
    alpha, beta = case.scalars
    factor = abs(alpha) * case.scale_a * case.scale_b
    room = FORMATS[case.out_dtype].largest / 2 / operand.parts
    largest_sum = _FARTHEST_SUM * sqrt(case.k)
    # A library may round a partial sum to the output type before it applies alpha.
    input_limit = sqrt(room / (max(factor, 1.0) * largest_sum))
    widest, widest_output = (operand.exact_count, _INTEGER_SPREAD) if operand.integer else (1, 1)
    if case.out_dtype in FP8 and factor:
        # Small scales would otherwise leave nothing but zeros in so narrow a range.
        input_limit, widest = sqrt(room / (factor * case.scale_d * largest_sum)), _WIDEST_FP8
    extras = list(contents.extras)
    if case.activation == "gelu" and factor:
        # Only near 0 is there a curve to get wrong.
        input_limit = min(input_limit, (factor * sqrt(case.k)) ** -0.5)
        extras = [replace(bias, scale=_GELU_BIAS) for bias in extras]
    for place, operation in enumerate(case.d_operations):
        # Factors within 1 of 0 cannot drive a result to infinity, however many there are.
        if operation == "multiply":
            extras[place] = replace(extras[place], fill=Fill.UNIFORM)
    input_scale = _power_of_two_within(input_limit, widest)
    output_scale = _power_of_two_within(room / (max(abs(beta), 1.0) * NORMAL_PEAK), widest_output)
    return replace(
        contents,
        a=replace(contents.a, scale=input_scale),
        b=replace(contents.b, scale=input_scale),
        c=replace(contents.c, scale=output_scale),
        extras=tuple(extras),
    ).poisoned(case)


def timed_contents(seed: int, case: Case) -> Contents:
    if case.init == "normal":
        return real_contents(seed, case)
    return random_contents(seed, case, *_TIMED_FILLS[case.init]).poisoned(case)


def _power_of_two_within(limit: float, most: float) -> float:
    return float(most) if limit >= most else 2.0 ** floor(log2(limit))
