"""Plans the launches that put special values into A and B.

In each launch, one operand is 0 and the other is a constant. A few lines of the first (rows of A,
or columns of B) then get one *probe* each, such as a NaN. So every element of the corresponding
line of C has the same known value, and the rest of C is 0.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import frexp, inf, nan
from typing import NamedTuple

from farm.measure.oracle.operands import Contents, random_contents
from farm.model.case import Case
from farm.model.groups import Group
from farm.model.kinds import kind_of
from farm.model.matrix import Fill, Operands, Pattern, Role
from farm.model.number_formats import FORMATS, Format, accumulator

__all__ = ["Probe", "ProbedLine", "SpecialLaunch", "special_launches"]

_ZERO = Pattern(Fill.CONSTANT, scale=0.0)

# The value of the constant operand. Every format has it, and it makes a product overflow a format
# that holds the other factor.
_CONSTANT = 4.0
# The second of two large values cancels this much of the first. Every format has this fraction.
_CANCELED = 7 / 8
# This is far above the range of f32, and the reference can still square it.
_LARGEST = 2.0**500
# The subnormal is this many octaves below the smallest normal number, if the format has enough
# bits. The result is then subnormal too, so flushing either one shows.
_SUBNORMAL_OCTAVES = 5

Index = tuple[int, int, int]


class Probe(NamedTuple):
    """The special values in one line."""

    name: str
    values: dict[int, float]
    """The values by their position along k. Negative positions count from the end."""
    may_overflow: bool = False


class ProbedLine(NamedTuple):
    """A probe, and the elements that it is written to and must reach."""

    probe: Probe
    inputs: dict[Index, float]
    """The operand's values by (member, row, column)."""
    outputs: tuple[range, range, range]
    """The members, rows and columns of C."""
    expected: complex

    @property
    def place(self) -> tuple[slice, ...]:
        """The outputs, as an index into an array of C."""
        return tuple(slice(each.start, each.stop) for each in self.outputs)


class SpecialLaunch(NamedTuple):
    operand: int
    """0 if the probes are in A, and 1 if they are in B."""
    contents: Contents
    lines: list[ProbedLine]


def special_launches(seed: int, case: Case, operands: Operands) -> Iterator[SpecialLaunch]:
    """Yield the launches for a case whose scalars are powers of two. There may be none."""
    c = operands.c
    whole = Group(range(case.m), range(case.n), range(case.k))
    groups = [pair for pair in enumerate(c.groups) if all(pair[1])]
    if not _keeps_special_values(case) or (c.groups and not groups):
        return
    number, group = groups[len(groups) // 2] if groups else (c.batch - 1, whole)
    factor = case.scalars[0] * case.scale_a * case.scale_b
    constant = _CONSTANT * (1 + 1j if c.format.parts == 2 else 1)
    for operand, x in enumerate(operands[:2]):
        is_shared = not groups and x.batch == 1
        member = number % c.batch
        members = range(c.batch) if is_shared else range(member, member + 1)
        probes, lines = _probes(case, x.format, len(group.k), abs(factor)), group[operand]
        while probes:
            taken, probes = probes[: len(lines)], probes[len(lines) :]
            probed = []
            for place, probe in enumerate(taken):
                line = lines[(2 * place + 1) * len(lines) // (2 * len(taken))]
                inputs = {
                    (number % x.batch, *((group.k[k], line) if operand else (line, group.k[k]))): v
                    for k, v in probe.values.items()
                }
                one = range(line, line + 1)
                outputs = (members, group[0], one) if operand else (members, one, group[1])
                expected = sum(probe.values.values()) * constant * factor
                probed.append(ProbedLine(probe, inputs, outputs, expected))
            yield SpecialLaunch(operand, _contents(seed, case, operand, probed), probed)


def _keeps_special_values(case: Case) -> bool:
    """Return whether the product reaches the output unchanged, and the output can hold it."""
    output = FORMATS[case.out_dtype]
    is_plain = case.epilogue in ("none", "bias") and "multiply" not in case.d_operations
    has_range = output.size > 1 and not output.integer
    return is_plain and has_range and case.reads_inputs and not kind_of(case).sparse_b


def _probes(case: Case, stored: Format, k: int, factor: float) -> list[Probe]:
    """Return the probes that an operand of this format can hold."""
    if stored.integer or stored.packing > 1:
        return []
    output, growth = FORMATS[case.out_dtype], _CONSTANT * max(factor, 1) * stored.parts**2
    left = 1 - _CANCELED if k > 1 else 1
    limits = (
        # A library may multiply an operand by alpha first.
        stored.largest / max(abs(case.scalars[0]), 1),
        accumulator(case.compute).largest / growth / 2,
        output.largest / (growth * left),
        _LARGEST,
    )
    large = 2.0 ** (frexp(min(limits))[1] - 1)
    subnormal = stored.smallest_normal / 2 ** min(_SUBNORMAL_OCTAVES, stored.precision - 1)
    # A kernel that reads past the end of the previous line meets the NaN.
    probes = [Probe("nan", {0: nan}), Probe("subnormal", {0: subnormal})]
    probes.append(Probe("large", {0: large, 1: -_CANCELED * large} if k > 1 else {0: large}))
    # A product of complex infinities is NaN in most implementations.
    if stored.parts == 1 and stored.has_infinity:
        probes.append(Probe("inf", {-1: inf}))
    if k > 2 and large * growth > output.largest:
        # The manuals allow split-K to round its partial sums to the output type.
        probes.append(Probe("partial_sums", {0: large, -1: -_CANCELED * large}, may_overflow=True))
    return probes


def _contents(seed: int, case: Case, operand: int, lines: list[ProbedLine]) -> Contents:
    contents = random_contents(seed, case, Fill.CONSTANT, 0.0)
    for role in (Role.SCALE_A, Role.SCALE_B):
        contents = contents.with_extra(role, fill=Fill.CONSTANT, scale=1.0)
    constant = Pattern(Fill.CONSTANT, scale=_CONSTANT)
    a, b = (constant, _ZERO) if operand else (_ZERO, constant)
    overrides = tuple((operand, *each) for line in lines for each in line.inputs.items())
    return replace(contents, a=a, b=b, overrides=overrides).poisoned(case)
