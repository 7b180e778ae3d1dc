"""What a case takes, in memory and in nominal time.

All of it follows from the case alone, never from a measurement, so that every environment and
every run lays a case out alike and times the same graph.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from farm.model.case import EVERY_ALGO, Case, row_major_operands
from farm.model.formats import FORMATS
from farm.model.matrix import ALIGNMENT, Operands, aligned, buffer_bytes
from farm.model.memory.matrices import matrices_of
from farm.model.run.settings import DeviceKind

__all__ = [
    "effort",
    "graph_launches",
    "memory_needed",
    "most_memory",
    "place",
    "place_graph",
    "screening_effort",
    "spare_output",
]

# Round figures for a current data-centre GPU and for one CPU core.
_FLOPS = {"gpu": 5e13, "cpu": 3e10}
_MATRIX_UNIT_FLOPS = 6e14
_BYTES_A_SECOND = {"gpu": 3e12, "cpu": 1e10}
_LAUNCH_SECONDS = 3e-6

# Verifying and timing a case take this long for nothing, for each FLOP and for each byte.
_EFFORT = {"gpu": (0.025, 2e-13, 2e-10), "cpu": (0.08, 8e-10, 5e-8)}
# cuBLASLt offers about eight instances, and then a challenger is confirmed.
_SWEEP_EFFORT = 10

# Screening a case takes this long for each element that its operands span, and for each FLOP.
_SCREENING_EFFORT = {"gpu": (1e-11, 2e-14), "cpu": (1e-7, 3e-10)}
# The same for a FLOP of the full reference.
_REFERENCE_EFFORT = {"gpu": 1e-13, "cpu": 1e-9}
# However small C is, a kernel that does not split k walks all of it: the library's, and ours.
_LIBRARY_SECONDS_A_K = 1e-8
_REFERENCE_SECONDS_A_K = 2e-7

# A replay has a few microseconds of overhead of its own: about 1% of a graph this long.
_GRAPH_SECONDS = 400e-6
# Capturing and instantiating cost more than the replays do beyond this.
_MOST_LAUNCHES = 32
# For all copies of the operands together. It binds where leading dimensions are mostly padding.
_MOST_COPIED_BYTES = 1 << 30

# Each set-up moves the operands by a GPU page and a little, onto other cache sets and channels.
# The workspace moves with them: where it lies is worth up to 2% to a split-K kernel.
_SETUP_SHIFT = (2 << 20) + 17 * ALIGNMENT
_SETUP_PLACES = 8


def _nominal_seconds(case: Case, kind: DeviceKind) -> float:
    """The rough time of one call."""
    on_matrix_units = kind == "gpu" and FORMATS[case.dtype].size <= 2
    rate = _MATRIX_UNIT_FLOPS if on_matrix_units else _FLOPS[kind]
    if case.compute == "tf32":
        rate = _MATRIX_UNIT_FLOPS / 2
    return _LAUNCH_SECONDS + max(case.flops / rate, case.traffic / _BYTES_A_SECOND[kind])


def effort(case: Case, kind: DeviceKind) -> float:
    """The rough seconds that the whole case takes, for sizing chunks and telling the time left."""
    fixed, a_flop, a_byte = _EFFORT[kind]
    seconds = fixed + a_flop * case.flops + a_byte * case.traffic
    return seconds * _SWEEP_EFFORT if case.algo == EVERY_ALGO else seconds


def screening_effort(case: Case, kind: DeviceKind) -> float:
    """The rough seconds of a hunt's look at the case, beyond what the smallest takes."""
    an_element, a_flop = _SCREENING_EFFORT[kind]
    operand, a_k = FORMATS[case.dtype], _LIBRARY_SECONDS_A_K
    if case.epilogue != "none" or case.scale_d != 1:
        a_flop, a_k = _REFERENCE_EFFORT[kind], _REFERENCE_SECONDS_A_K
    elements = sum(_buffers(case)) / operand.part.size
    return an_element * elements + a_flop * case.flops + a_k * case.k * operand.parts**2


def graph_launches(case: Case, kind: DeviceKind) -> int:
    """How many calls the timed graph holds."""
    return _launches(case, kind, sum(_buffers(case)))


def place(
    case: Case,
    kind: DeviceKind,
    base: int,
    copies: tuple[int, int, int] = (1, 1, 1),
) -> Operands:
    """Lay out the workspace, then A, B, the extras and C, from `base` on."""
    address = base + (aligned(case.workspace) if kind == "gpu" else 0)
    a, b, c, *extras = matrices_of(case)
    counts = *copies[:2], *[copies[0]] * len(extras), copies[2]
    placed = []
    for matrix, count in zip((a, b, *extras, c), counts, strict=True):
        placed.append(replace(matrix, start=address, copies=count))
        address = placed[-1].end
    a, b, *extras, c = placed
    return Operands(a, b, c, base, tuple(extras))


def place_graph(
    case: Case, kind: DeviceKind, base: int, cache: str, setup: int, launches: int | None = None
) -> Operands:
    """The operands of all the calls in a set-up's graph, which may be given fewer `launches`."""
    inputs, outputs = _copies(case, cache, launches or graph_launches(case, kind))
    return place(case, kind, base + setup % _SETUP_PLACES * _SETUP_SHIFT, (inputs, inputs, outputs))


def spare_output(operands: Operands) -> Operands:
    """The first A and B with one more C, which lets two results be compared element by element."""
    first = operands.copy(0)
    return first._replace(c=replace(first.c, start=operands.c.end))


def memory_needed(case: Case, kind: DeviceKind, cache: str) -> int:
    """Bytes of the pool that verifying and timing the case use."""
    a, b, c = _buffers(case)
    inputs, outputs = _copies(case, cache, _launches(case, kind, a + b + c))
    workspace = aligned(case.workspace) if kind == "gpu" else 0
    return (_SETUP_PLACES - 1) * _SETUP_SHIFT + workspace + inputs * (a + b) + (outputs + 1) * c


def most_memory(cases: Iterable[Case], kinds: Mapping[str, DeviceKind], cache: str) -> int:
    """The most that one of them needs. `kinds` are by backend. Quickest if the large come first."""
    most, fixed = 0, (_SETUP_PLACES - 1) * _SETUP_SHIFT + ALIGNMENT
    for case in cases:
        a, b, c = _buffers(case)
        workspace = case.workspace if kinds[case.backend] == "gpu" else 0
        if fixed + workspace + _MOST_LAUNCHES * (a + b + c) + c > most:
            most = max(most, memory_needed(case, kinds[case.backend], cache))
    return most


def _launches(case: Case, kind: DeviceKind, bytes_a_copy: int) -> int:
    by_time = int(_GRAPH_SECONDS / _nominal_seconds(case, kind))
    return min(by_time, _MOST_COPIED_BYTES // bytes_a_copy, _MOST_LAUNCHES) or 1


def _copies(case: Case, cache: str, launches: int) -> tuple[int, int]:
    """Of the inputs and of the output."""
    inputs = launches if cache == "cold" else 1
    # Calls that read one C would each feed the next, and could drive it to infinity.
    return inputs, launches if case.reads_output else inputs


def _buffers(case: Case) -> tuple[int, int, int]:
    """The bytes of A, of the other inputs and of C. Most cases need no matrix built for it."""
    if case.batch > 1 or case.d != "none" or case.epilogue != "none":
        a, b, c, *extras = (matrix.stride for matrix in matrices_of(case))
        return a, b + sum(extras), c
    a_by_rows, b_by_rows, c_by_rows = row_major_operands(case.transpose, case.layout)
    operand, output = FORMATS[case.dtype].size, FORMATS[case.out_dtype].size
    return (
        buffer_bytes(operand, case.m if a_by_rows else case.k, case.lda, case.offset_a),
        buffer_bytes(operand, case.k if b_by_rows else case.n, case.ldb, case.offset_b),
        buffer_bytes(output, case.m if c_by_rows else case.n, case.ldc, case.offset_c),
    )
