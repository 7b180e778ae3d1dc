"""The guards: a call may write C and nothing else."""

from collections.abc import Sequence

from farm.devices.base import Device, Graph
from farm.measure.bench import Bench
from farm.measure.oracle.failures import (
    CheckFailed,
    differences,
    download,
    explaining,
    first_changed_copy,
)
from farm.measure.oracle.operands import Contents
from farm.model.backend import Call
from farm.model.matrix import Matrix, Operands, Pattern
from farm.model.memory.arrays import Array, bits_differ, inside
from farm.model.run.result import Check

__all__ = ["guarded_run"]


def guarded_run(
    bench: Bench,
    operands: Operands,
    contents: Contents,
    calls: Sequence[Call],
    graph: Graph | None = None,
) -> int:
    """Run the calls on operands that hold `contents`, and return the digest of the output."""
    device = bench.device
    inputs = contents.inputs(operands)
    matrices = [matrix for _, matrix, _ in inputs]
    before = device.digest(operands.c, matrices)
    bench.run(calls, graph)
    after = device.digest(operands.c, matrices)
    # C comes first, because a long overrun of it can reach a neighbouring input.
    if after.outside != before.outside:
        with explaining(Check.OUT_OF_BOUNDS, "a write outside C"):
            raise _stray_write(device, operands.c, contents)
    for (name, matrix, pattern), old, new in zip(inputs, before.inputs, after.inputs, strict=True):
        if old != new:
            what = f"the input {name} was changed"
            with explaining(Check.INPUT_CHANGED, what):
                got, expected, changes = _changes(device, matrix, pattern, contents.input_padding)
                copy, positions = first_changed_copy(changes)
                elements = differences(name, matrix, got[copy], expected[copy], positions)
            raise CheckFailed(Check.INPUT_CHANGED, what, positions.size, elements)
    return after.inside


def _stray_write(device: Device, c: Matrix, contents: Contents) -> CheckFailed:
    got, expected, changes = _changes(device, c, contents.c, contents.canary)
    inside(c, changes)[...] = False
    copy, positions = first_changed_copy(changes)
    elements = differences("C", c, got[copy], expected[copy], positions)
    # A caller need not allocate the last line's padding, so a write there alone is past the end.
    last_line = c.lead + (c.batch - 1) * c.step + (c.outer - 1) * c.ld
    if positions[0] < c.lead:
        check, where = Check.OUT_OF_BOUNDS, "before the start"
    elif positions[0] >= last_line or positions[-1] >= last_line + c.ld:
        check, where = Check.OUT_OF_BOUNDS, "past the end"
    elif c.batch > 1 and not c.interleaved and (positions[0] - c.lead) % c.step >= c.span:
        check, where = Check.OUT_OF_BOUNDS, "between the matrices"
    else:
        check, where = Check.PADDING, "into the padding"
    return CheckFailed(check, f"a write {where} of C", positions.size, elements)


def _changes(
    device: Device, matrix: Matrix, pattern: Pattern, outside: Pattern
) -> tuple[Array, Array, Array]:
    """The buffers as they are and as they were filled, and where their bytes differ."""
    got = download(device, matrix)
    device.fill(matrix, pattern, outside)
    expected = download(device, matrix)
    return got, expected, bits_differ(got, expected)
