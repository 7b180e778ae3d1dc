"""The guard checks: a call may write to its outputs and to nothing else."""

from collections.abc import Callable, Sequence

from farm.devices.base import Device, Digest, Graph
from farm.measure.bench import Bench
from farm.measure.oracle.failures import (
    CheckFailed,
    download,
    first_changed_copy,
    list_elements,
    while_diagnosing,
)
from farm.measure.oracle.operands import NAN, Contents
from farm.model.backend import Call
from farm.model.matrix import Matrix, Operands, Pattern
from farm.model.memory.arrays import Array, bits_differ, inside
from farm.model.run.result import Check

__all__ = ["guarded_run", "start_guarded_run"]


def guarded_run(
    bench: Bench,
    operands: Operands,
    contents: Contents,
    calls: Sequence[Call],
    graph: Graph | None = None,
) -> int:
    """Run the calls, check the guards, and return the digest of the outputs.

    `operands` must hold `contents`. Raises CheckFailed if anything outside them was changed.
    """
    return start_guarded_run(bench, operands, contents, calls, graph)()


def start_guarded_run(
    bench: Bench,
    operands: Operands,
    contents: Contents,
    calls: Sequence[Call],
    graph: Graph | None = None,
) -> Callable[[], int]:
    """Run the calls, and return a function that does the rest of `guarded_run`.

    The caller can queue more work in between, because each wait for a shared GPU is slow.
    """
    inputs = [matrix for _, matrix, _ in contents.inputs(operands)]

    def queue_digests() -> list[Callable[[], Digest]]:
        second = [bench.device.queue_digest(x) for x in filter(None, [operands.second_output])]
        return [bench.device.queue_digest(operands.c, inputs), *second]

    before = queue_digests()
    bench.run(calls, graph)
    after = queue_digests()
    return lambda: _check_guards(
        bench.device, operands, contents, *([each() for each in x] for x in (before, after))
    )


def _check_guards(
    device: Device,
    operands: Operands,
    contents: Contents,
    before: list[Digest],
    after: list[Digest],
) -> int:
    """Compare the digests of C with the inputs, and of any second output. Return their sum."""
    # Check C first, because a long overrun of C can also reach a neighboring input.
    outputs = [("C", operands.c, contents.c)]
    outputs += [(str(x.role), x, NAN) for x in filter(None, [operands.second_output])]
    for (name, matrix, pattern), old, new in zip(outputs, before, after, strict=True):
        if old.outside != new.outside:
            with while_diagnosing(Check.OUT_OF_BOUNDS, f"a write outside {name}"):
                raise _stray_write(device, name, matrix, pattern, contents)
    inputs = zip(contents.inputs(operands), before[0].inputs, after[0].inputs, strict=True)
    for (name, matrix, pattern), old_sum, new_sum in inputs:
        if old_sum != new_sum:
            problem = f"the input {name} was changed"
            with while_diagnosing(Check.INPUT_CHANGED, problem):
                got, expected, changes = _changes(device, matrix, pattern, contents.input_padding)
                copy, positions = first_changed_copy(changes)
                elements = list_elements(name, matrix, got[copy], expected[copy], positions)
            raise CheckFailed(Check.INPUT_CHANGED, problem, positions.size, elements)
    return sum(each.inside for each in after) % 2**64


def _stray_write(
    device: Device, name: str, c: Matrix, pattern: Pattern, contents: Contents
) -> CheckFailed:
    """Return the failure for a write outside the output `c`, which says where the write went."""
    got, expected, changes = _changes(device, c, pattern, contents.output_padding)
    inside(c, changes)[...] = False
    copy, positions = first_changed_copy(changes)
    elements = list_elements(name, c, got[copy], expected[copy], positions)
    # A caller need not allocate the padding of the last row or column. So if only that padding was
    # written, the write counts as past the end.
    last_line = c.lead + (c.batch - 1) * c.step + (c.outer - 1) * c.ld
    if positions[0] < c.lead:
        check, where = Check.OUT_OF_BOUNDS, "before the start"
    elif positions[0] >= last_line or positions[-1] >= last_line + c.ld:
        check, where = Check.OUT_OF_BOUNDS, "past the end"
    elif c.batch > 1 and not c.interleaved and (positions[0] - c.lead) % c.step >= c.span:
        check, where = Check.OUT_OF_BOUNDS, "between the matrices"
    else:
        check, where = Check.PADDING, "into the padding"
    return CheckFailed(check, f"a write {where} of {name}", positions.size, elements)


def _changes(
    device: Device, matrix: Matrix, pattern: Pattern, outside: Pattern
) -> tuple[Array, Array, Array]:
    """Return the buffers' current contents, their original contents, and where the two differ.

    It refills the matrix on the device to get the original contents.
    """
    got = download(device, matrix)
    device.fill(matrix, pattern, outside)
    expected = download(device, matrix)
    return got, expected, bits_differ(got, expected)
