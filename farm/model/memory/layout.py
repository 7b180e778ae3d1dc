"""Assigns addresses to a case's operands, and computes how much memory the case needs.

Everything here depends only on the case, never on a measurement, so every environment and every run
uses the same layout and times the same graph.
"""

from collections.abc import Iterable, Mapping

from farm.model.case import Case
from farm.model.matrix import ALIGNMENT, Operands, aligned
from farm.model.memory.matrices import buffer_sizes, matrices_of
from farm.model.platforms import DeviceKind
from farm.model.time_estimates import nominal_seconds

__all__ = [
    "graph_launches",
    "max_memory_needed",
    "memory_needed",
    "place",
    "place_graph",
    "spare_output",
]

# The target duration of a graph. A replay's overhead of a few microseconds is about 1% of this.
_GRAPH_SECONDS = 400e-6
# With more launches, capturing and instantiating a graph would cost more than replaying it.
_MAX_LAUNCHES = 32
# The limit for all copies of the operands together. It matters when the leading dimensions are
# mostly padding.
_MAX_COPIED_BYTES = 1 << 30

# Each replicate moves the operands by a little more than a GPU page, onto other cache sets and
# memory channels. The workspace moves too, because its address changes the time of a split-K kernel
# by up to 2%.
_REPLICATE_SHIFT = (2 << 20) + 17 * ALIGNMENT
_PLACEMENTS = 8


def graph_launches(case: Case, device_kind: DeviceKind) -> int:
    """Return the number of calls in the timed graph."""
    return _launches(case, device_kind, sum(buffer_sizes(case)))


def place(
    case: Case,
    device_kind: DeviceKind,
    base: int,
    copies: tuple[int, int, int] = (1, 1, 1),
) -> Operands:
    """Lay out the workspace, A, B, the extra matrices and C, in that order, starting at `base`.

    `copies` gives the number of copies of A, B and C. Extra inputs have as many as A, and a second
    output has as many as C.
    """
    address = base + (aligned(case.workspace) if device_kind == "gpu" else 0)
    a, b, c, *extras = matrices_of(case)
    counts = *copies[:2], *(copies[2 if x.is_second_output else 0] for x in extras), copies[2]
    placed = []
    for matrix, count in zip((a, b, *extras, c), counts, strict=True):
        placed.append(matrix.placed(address, count))
        address += count * matrix.stride
    a, b, *extras, c = placed
    return Operands(a, b, c, base, tuple(extras))


def place_graph(
    case: Case,
    device_kind: DeviceKind,
    base: int,
    cache: str,
    replicate: int,
    launches: int | None = None,
) -> Operands:
    """Lay out the operands for all the calls in the graph of this replicate.

    Pass `launches` if the graph has fewer calls than `graph_launches` gives.
    """
    inputs, outputs = _copies(case, cache, launches or graph_launches(case, device_kind))
    return place(
        case,
        device_kind,
        base + replicate % _PLACEMENTS * _REPLICATE_SHIFT,
        (inputs, inputs, outputs),
    )


def spare_output(operands: Operands) -> Operands:
    """Return the first copy of the inputs with an additional C, placed after the last C.

    This allows two results to be compared element by element.
    """
    first = operands.copy(0)
    return first._replace(c=first.c.placed(operands.c.end))


def memory_needed(case: Case, device_kind: DeviceKind, cache: str) -> int:
    """Return the bytes of device memory needed to verify and time the case."""
    a, b, c = buffer_sizes(case)
    inputs, outputs = _copies(case, cache, _launches(case, device_kind, a + b + c))
    workspace = aligned(case.workspace) if device_kind == "gpu" else 0
    return (_PLACEMENTS - 1) * _REPLICATE_SHIFT + workspace + inputs * (a + b) + (outputs + 1) * c


def max_memory_needed(
    cases: Iterable[Case], device_kinds: Mapping[str, DeviceKind], cache: str
) -> int:
    """Return the largest `memory_needed` of these cases, plus that of any `concurrent` GEMM.

    `device_kinds` is keyed by backend. The function is fastest if large cases come first.
    """
    largest, fixed = 0, (_PLACEMENTS - 1) * _REPLICATE_SHIFT + ALIGNMENT
    background = 0
    for case in cases:
        if case.concurrent:
            background = max(background, place(case, device_kinds[case.backend], 0).c.end)
        a, b, c = buffer_sizes(case)
        workspace = case.workspace if device_kinds[case.backend] == "gpu" else 0
        if fixed + workspace + _MAX_LAUNCHES * (a + b + c) + c > largest:
            largest = max(largest, memory_needed(case, device_kinds[case.backend], cache))
    return largest + background


def _launches(case: Case, device_kind: DeviceKind, bytes_per_copy: int) -> int:
    by_time = int(_GRAPH_SECONDS / nominal_seconds(case, device_kind))
    return min(by_time, _MAX_COPIED_BYTES // bytes_per_copy, _MAX_LAUNCHES) or 1


def _copies(case: Case, cache: str, launches: int) -> tuple[int, int]:
    """Return the number of copies of the inputs and of the output."""
    inputs = launches if cache == "cold" else 1
    # If calls that read C shared it, each would feed the next, and C could grow to infinity.
    return inputs, launches if case.reads_output else inputs
