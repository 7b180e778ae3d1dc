"""The repeat pass: the same operands must give the same output bits, directly and in a graph.

If a case is not `deterministic`, each output must be within the accuracy bounds instead.
"""

from collections.abc import Sequence

import numpy as np

from farm.devices.base import Graph
from farm.measure.bench import Bench
from farm.measure.oracle.accuracy import check_accuracy
from farm.measure.oracle.failures import (
    CheckFailed,
    download,
    first_changed_copy,
    list_elements,
    while_diagnosing,
)
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import Contents
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import bits_differ, inside
from farm.model.memory.layout import spare_output
from farm.model.run.result import Check

__all__ = ["repeat_call", "repeat_graph"]


def repeat_call(bench: Bench, case: Case, operands: Operands, digest: int) -> None:
    """Call the library again with a spare C, and check that the output has the same digest.

    `operands` must hold the inputs and the output of the accuracy pass, and `digest` is the digest
    of that output.
    """
    contents, spare = accuracy_contents(bench.settings.seed, case), spare_output(operands)
    contents.restore_output(bench.device, spare)
    call = bench.bind(case, spare)
    new_digest = guarded_run(bench, spare, contents, [call])
    if not case.deterministic:
        _check_outputs(bench, case, spare, contents, [call])
    elif new_digest != digest:
        raise _mismatch(bench, spare.c, operands.c, "results differ between calls")


def repeat_graph(
    bench: Bench,
    case: Case,
    operands: Operands,
    calls: Sequence[Call],
    graph: Graph,
    digest: int,
) -> None:
    """Replay the graph, and check that every output it writes has the verified `digest`."""
    contents = accuracy_contents(bench.settings.seed, case)
    contents.restore_output(bench.device, operands)
    total = guarded_run(bench, operands, contents, calls, graph)
    if not case.deterministic:
        _check_outputs(bench, case, operands, contents, calls)
    elif total != digest * operands.c.copies % 2**64:
        problem = "results differ between calls: the timed graph did not give the verified output"
        spare = spare_output(operands)
        with while_diagnosing(Check.REPEAT, problem):
            contents.restore_output(bench.device, spare)
            bench.run([bench.bind(case, spare)])
        raise _mismatch(bench, operands.c, spare.c, problem)


def _check_outputs(
    bench: Bench, case: Case, operands: Operands, contents: Contents, calls: Sequence[Call]
) -> None:
    """Raise CheckFailed unless each copy of C is within the accuracy bounds."""
    for index, call in enumerate(calls[: operands.c.copies]):
        _, failure = check_accuracy(bench, case, operands.copy(index), contents, call)
        if failure:
            raise failure


def _mismatch(bench: Bench, outputs: Matrix, expected_output: Matrix, problem: str) -> CheckFailed:
    """Return a failure that lists where `outputs` differ from `expected_output`."""
    with while_diagnosing(Check.REPEAT, problem):
        got, expected = download(bench.device, outputs), download(bench.device, expected_output)
        changes = np.zeros(got.shape, bool)
        inside(outputs, changes)[...] = inside(outputs, bits_differ(got, expected))
        copy, positions = first_changed_copy(changes)
    if not positions.size:
        # These calls agree with each other but not with the verified output. That output has been
        # overwritten, so there are no elements to list.
        return CheckFailed(Check.REPEAT, problem, None, [])
    elements = list_elements("C", outputs, got[copy], expected[0], positions)
    return CheckFailed(Check.REPEAT, problem, positions.size, elements)
