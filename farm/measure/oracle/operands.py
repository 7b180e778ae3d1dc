"""Defines what A, B, C and the memory around them hold in a pass, and the correct result."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from farm.devices.base import Along, Device, EpilogueOp, Operation, ReferenceCheck
from farm.devices.generator import stream_key
from farm.model.case import Case, per_case
from farm.model.kinds import kind_of
from farm.model.matrix import Fill, Matrix, Operands, Pattern, Role
from farm.model.memory.arrays import numpy_type
from farm.model.memory.matrices import matrices_of, names_of
from farm.model.number_formats import FORMATS, pack_scalar

__all__ = ["NAN", "Contents", "random_contents"]

NAN = Pattern(Fill.NAN)

# With these ranges of integers, a stray write is unlikely to equal the value that it overwrites.
_PADDING_SPREAD = {"i32": 2.0**20, "i8": 32.0}


@dataclass(frozen=True)
class Contents:
    """The patterns that fill a case's operands and the memory around them."""

    a: Pattern
    b: Pattern
    c: Pattern
    output_padding: Pattern
    """Fills the padding and guards of C. It is finite, because a stray read-modify-write would
    leave a NaN unchanged."""
    input_padding: Pattern = NAN
    extras: tuple[Pattern, ...] = ()
    """One pattern for each of `Operands.extras`."""
    roles: tuple[Role | None, ...] = ()
    """The role of each of the `extras`."""
    overrides: tuple[tuple[int, tuple[int, int, int], float], ...] = ()
    """Single elements with other values: 0 for A or 1 for B, (member, row, column), the value."""

    def extra(self, role: Role) -> Pattern:
        """Return the pattern of the first extra matrix that has this role."""
        return self.extras[self.roles.index(role)]

    def with_extra(self, role: Role, **changes: Any) -> "Contents":
        """Return these contents, with changed fields in each pattern that has this role."""
        if role not in self.roles:
            return self
        pairs = zip(self.extras, self.roles, strict=True)
        extras = (replace(each, **changes) if its is role else each for each, its in pairs)
        return replace(self, extras=tuple(extras))

    def inputs(self, operands: Operands) -> list[tuple[str, Matrix, Pattern]]:
        """Return the name, the matrix and the pattern of each input."""
        matrices, patterns = operands.matrices, (self.a, self.b, self.c, *self.extras)
        named = zip(names_of(matrices), matrices, patterns, strict=True)
        return [each for each in named if each[0] != "C" and not each[1].is_second_output]

    def write(self, device: Device, operands: Operands) -> None:
        """Fill all the operands and the memory around them."""
        for _, matrix, pattern in self.inputs(operands):
            device.fill(matrix, pattern, self.input_padding)
        for position, (member, row, col), value in self.overrides:
            x = operands.matrices[position]
            device.write(x.address_of(row, col, member), np.array([value], numpy_type(x.format)))
        self.restore_output(device, operands)

    def restore_output(self, device: Device, operands: Operands) -> None:
        """Fill the outputs and the memory around them, as they must be before a call."""
        device.fill(operands.c, self.c, self.output_padding)
        if second := operands.second_output:
            device.fill(second, NAN, self.output_padding)

    def poisoned(self, case: Case) -> "Contents":
        """Return these contents with NaN in every operand that the call must not read.

        If the case has a separate input for C, the pattern of C moves to that matrix.
        """
        # The manuals that contract cases are based on do not promise that A and B are left unread.
        readable = case.reads_inputs or kind_of(case).is_probe
        contents = self if readable else replace(self, a=NAN, b=NAN)
        c = self.c if case.reads_output else NAN
        if Role.C_INPUT in self.roles:
            contents, c = contents.with_extra(Role.C_INPUT, **asdict(c)), NAN
        return replace(contents, c=c)

    def reference_check(
        self, case: Case, operands: Operands, floor: float, limit: float
    ) -> ReferenceCheck:
        """Return the check that compares C with the case's correct result for these contents."""
        (_, alpha), (_, beta) = case.packed_scalars()
        scales = (case.scale_a, case.scale_b, case.scale_d)
        scale_a, scale_b, scale_d = (pack_scalar(each, "f32")[1].real for each in scales)
        extras = zip(self.extras, (each.format for each in operands.extras), strict=True)
        steps = [EpilogueOp(Operation[name.upper()], *next(extras)) for name in case.d_operations]
        along_lines = Along.COLS if operands.c.row_major else Along.ROWS
        if case.has_bias:
            steps.append(EpilogueOp(Operation.ADD, *next(extras), along_lines))
        if case.activation != "none":
            aux = operands.extra(Role.AUX_INPUT)
            second = (self.extra(Role.AUX_INPUT), aux.format) if aux else (NAN, FORMATS["f32"])
            steps.append(EpilogueOp(Operation[case.activation.upper()], *second))
        if scale_d != 1:
            steps.append(
                EpilogueOp(Operation.MULTIPLY, Pattern(Fill.CONSTANT, 0, scale_d), FORMATS["f32"])
            )
        if case.out_dtype == "i8":
            steps.append(EpilogueOp(Operation.SATURATE, NAN, operands.c.format))
        c0 = self.c if case.c_input == "in_place" else self.extra(Role.C_INPUT)
        along = along_lines if case.c_input == "broadcast" else Along.ELEMENTS
        factor = alpha * scale_a * scale_b
        return ReferenceCheck(operands, c0, factor, beta, floor, limit, tuple(steps), along)


@per_case
def random_contents(seed: int, case: Case, fill: Fill, scale: float = 1.0) -> Contents:
    """Return contents in which each operand is an independent random stream of the given fill.

    Block scales are 1, 2 or 4, and a mask has random bytes.
    """
    matrices = matrices_of(case)
    a, b, c, *extras = (Pattern(fill, stream_key(seed, case, x), scale) for x in names_of(matrices))
    spread = _PADDING_SPREAD.get(case.out_dtype, 1.0)
    # The stream's name seeds its values, so renaming it would change them.
    output_padding = Pattern(Fill.NORMAL, stream_key(seed, case, "canary"), spread)
    b, roles = replace(b, pruned=kind_of(case).sparse_b), tuple(x.role for x in matrices[3:])
    contents = (
        Contents(a, b, c, output_padding, extras=tuple(extras), roles=roles)
        .with_extra(
            Role.SCALE_A, fill=Fill.CONSTANT if case.weight_only else Fill.SCALES, scale=1.0
        )
        .with_extra(Role.SCALE_B, fill=Fill.SCALES, scale=1.0)
        .with_extra(Role.ONES, fill=Fill.CONSTANT, scale=1.0)
    )
    if case.activation == "drelu":
        return contents.with_extra(Role.AUX_INPUT, fill=Fill.UNIFORM, scale=128.0)
    return contents
