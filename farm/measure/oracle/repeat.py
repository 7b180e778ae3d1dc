"""The repeat pass: the same operands must give the same bits, directly and through the graph."""

from collections.abc import Sequence

import numpy as np

from farm.devices.base import Graph
from farm.measure.bench import Bench
from farm.measure.oracle.failures import (
    CheckFailed,
    differences,
    download,
    explaining,
    first_changed_copy,
)
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import real_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import bits_differ, inside
from farm.model.memory.layout import spare_output
from farm.model.run.result import Check

__all__ = ["repeat_call", "repeat_graph"]


def repeat_call(bench: Bench, case: Case, operands: Operands, digest: int) -> None:
    """`operands` hold the accuracy pass's inputs and its output, whose digest this is."""
    contents, again = real_contents(bench.settings.seed, case), spare_output(operands)
    contents.restore_output(bench.device, again)
    if guarded_run(bench, again, contents, [bench.backend.bind(case, again)]) != digest:
        raise _mismatch(bench, again.c, operands.c, "results differ between calls")


def repeat_graph(
    bench: Bench,
    case: Case,
    operands: Operands,
    calls: Sequence[Call],
    graph: Graph,
    digest: int,
) -> None:
    """Every output that the graph leaves must be the verified one."""
    contents = real_contents(bench.settings.seed, case)
    contents.restore_output(bench.device, operands)
    if guarded_run(bench, operands, contents, calls, graph) != digest * operands.c.copies % 2**64:
        what = "results differ between calls: the timed graph did not give the verified bits"
        again = spare_output(operands)
        with explaining(Check.REPEAT, what):
            contents.restore_output(bench.device, again)
            bench.run([bench.backend.bind(case, again)])
        raise _mismatch(bench, operands.c, again.c, what)


def _mismatch(bench: Bench, outputs: Matrix, earlier: Matrix, what: str) -> CheckFailed:
    with explaining(Check.REPEAT, what):
        got, expected = download(bench.device, outputs), download(bench.device, earlier)
        changes = np.zeros(got.shape, bool)
        inside(outputs, changes)[...] = inside(outputs, bits_differ(got, expected))
        copy, positions = first_changed_copy(changes)
    if not positions.size:
        # Every call now agrees, on other bits than before: the verified ones are gone.
        return CheckFailed(Check.REPEAT, what, None, [])
    elements = differences("C", outputs, got[copy], expected[0], positions)
    return CheckFailed(Check.REPEAT, what, positions.size, elements)
