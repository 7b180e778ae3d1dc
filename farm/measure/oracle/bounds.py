"""The bounds pass: a call must not access memory outside its operands, even to discard the value.

Guards cannot see such a read, but it crashes an application whose buffer ends at a page. In this
pass, a CPU's memory protection or a GPU's sanitizer detects it.
"""

from dataclasses import replace

from farm.devices.base import Allocation
from farm.measure.bench import Bench
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Matrix, Operands
from farm.model.memory.matrices import names_of
from farm.model.protocol.shared_progress import GUARD_PAGE_STAGE

__all__ = ["bounds_pass"]


def bounds_pass(bench: Bench, case: Case, operands: Operands, call: Call) -> None:
    """Run the case on isolated copies of the operands, which must be filled.

    A fault raises nothing here: it kills the process, or the sanitizer reports it. `call` is the
    case's call for `operands`.
    """
    if call.skips_bounds_pass:
        return
    if bench.device.kind == "cpu":
        _beside_pages(bench, case, operands)
    elif bench.sanitized:
        _in_exact_allocations(bench, case, operands)


def _beside_pages(bench: Bench, case: Case, operands: Operands) -> None:
    """Make one call for each end of each operand, so that a crash shows which one it was."""
    for position, name in enumerate(names_of(operands.matrices)):
        for at_end in (True, False):
            matrix, _memory = _isolated(bench, operands.matrices[position], 0, at_end)
            bench.progress.stage = f"{GUARD_PAGE_STAGE} {'after' if at_end else 'before'} {name}"
            bench.run([bench.bind(case, operands.with_matrix(position, matrix))])
    bench.progress.stage = "the bounds pass"


def _in_exact_allocations(bench: Bench, case: Case, operands: Operands) -> None:
    """Make one call. The offsets are kept, because a library chooses its kernels by alignment."""
    bench.progress.stage = "the call with allocations of the exact size"
    copies = [_isolated(bench, x, x.offset, at_end=True) for x in operands.matrices]
    workspace = bench.device.allocate(case.workspace or 1)
    a, b, c, *extras = (matrix for matrix, _ in copies)
    bench.run([bench.bind(case, Operands(a, b, c, workspace.address, tuple(extras)))])


def _isolated(bench: Bench, x: Matrix, offset: int, at_end: bool) -> tuple[Matrix, Allocation]:
    """Return a copy of the matrix without guards, and its memory, which must be kept alive."""
    bare = replace(x, guarded=False, offset=offset).at(x.pointer)
    alignment = min(x.alignment, bench.backend.assumed_alignment)
    memory = bench.device.isolate(bare.start, bare.stride, at_end, alignment)
    return replace(bare, start=memory.address), memory
