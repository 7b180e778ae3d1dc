"""The bounds pass: a call must not access memory outside its operands, even to discard the value.

Guards cannot see such a read, but it crashes an application whose buffer ends at a page. In this
pass, a CPU's memory protection or a GPU's sanitizer detects it.
"""

from contextlib import suppress
from dataclasses import replace

from farm.devices.base import Allocation
from farm.measure.bench import Bench
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import ALIGNMENT, Matrix, Operands
from farm.model.memory.matrices import names_of
from farm.model.protocol.shared_progress import GUARD_PAGE_STAGE

__all__ = ["bounds_pass"]

# The widest load of a GPU thread.
_VECTOR_BYTES = 16


def bounds_pass(bench: Bench, case: Case, operands: Operands, call: Call) -> None:
    """Run the case on isolated copies of the operands, which must be filled.

    A fault raises nothing here: it kills the process, or the sanitizer reports it. `call` is the
    case's call for `operands`.
    """
    if call.skips_bounds_pass:
        return
    # A backend may decline the moved operands, which is no reason to lose the case's result.
    with suppress(Unsupported):
        if bench.device.kind == "cpu":
            _beside_pages(bench, case, operands)
        elif bench.sanitized:
            _in_exact_allocations(bench, case, operands)
    bench.progress.stage = "the bounds pass"


def _beside_pages(bench: Bench, case: Case, operands: Operands) -> None:
    """Make one call for each end of each operand, so that a crash shows which one it was."""

    def call_with(position: int, at_end: bool, alignment: int) -> None:
        matrix, _memory = _isolated(bench, operands.matrices[position], 0, at_end, alignment)
        bench.run([bench.bind(case, operands.with_matrix(position, matrix))])

    for position, name in enumerate(names_of(operands.matrices)):
        for at_end in (True, False):
            bench.progress.stage = f"{GUARD_PAGE_STAGE} {'after' if at_end else 'before'} {name}"
            try:
                call_with(position, at_end, bench.backend.assumed_alignment)
            except (LibraryError, Unsupported):
                # A kernel may check for all the alignment that a case without offsets promises.
                call_with(position, at_end, ALIGNMENT)


def _in_exact_allocations(bench: Bench, case: Case, operands: Operands) -> None:
    """Make one call. The offsets are kept, because a library chooses its kernels by alignment."""
    bench.progress.stage = "the call with allocations of the exact size"
    copies = [_isolated(bench, x, x.offset) for x in operands.matrices]
    workspace = bench.device.allocate(case.workspace or 1)
    a, b, c, *extras = (matrix for matrix, _ in copies)
    bench.run([bench.bind(case, Operands(a, b, c, workspace.address, tuple(extras)))])


def _isolated(
    bench: Bench, x: Matrix, offset: int, at_end: bool = True, alignment: int = 1
) -> tuple[Matrix, Allocation]:
    """Return a copy of the matrix without guards, and its memory, which must be kept alive."""
    bare = replace(x, guarded=False, offset=offset).at(x.pointer)
    alignment = min(x.pointer & -x.pointer, alignment)
    size = bare.stride + (_readable_padding(bare) if bench.device.kind == "gpu" else 0)
    memory = bench.device.isolate(bare.start, size, at_end, alignment)
    return replace(bare, start=memory.address), memory


def _readable_padding(x: Matrix) -> int:
    """Return the bytes of the last line's padding that are in the same vector as its last element.

    cuBLAS reads them, which its manual allows. An aligned vector never crosses a page.
    """
    padding = (x.outer * x.ld - x.span) * x.format.size // x.format.packing
    return min(padding, -x.stride % _VECTOR_BYTES)
