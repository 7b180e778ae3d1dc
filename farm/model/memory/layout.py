"""What a case takes, in memory and in nominal time.

All of it follows from the case alone, never from a measurement, so that every environment and
every run lays a case out alike and times the same graph.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from farm.model.case import Case
from farm.model.matrix import ALIGNMENT, Operands, aligned
from farm.model.memory.matrices import buffer_sizes, matrices_of
from farm.model.run.settings import DeviceKind
from farm.model.time_estimates import nominal_seconds

__all__ = ["graph_launches", "memory_needed", "most_memory", "place", "place_graph", "spare_output"]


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


def graph_launches(case: Case, kind: DeviceKind) -> int:
    """How many calls the timed graph holds."""
    return _launches(case, kind, sum(buffer_sizes(case)))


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
    a, b, c = buffer_sizes(case)
    inputs, outputs = _copies(case, cache, _launches(case, kind, a + b + c))
    workspace = aligned(case.workspace) if kind == "gpu" else 0
    return (_SETUP_PLACES - 1) * _SETUP_SHIFT + workspace + inputs * (a + b) + (outputs + 1) * c


def most_memory(cases: Iterable[Case], kinds: Mapping[str, DeviceKind], cache: str) -> int:
    """The most that one of them needs. `kinds` are by backend. Quickest if the large come first."""
    most, fixed = 0, (_SETUP_PLACES - 1) * _SETUP_SHIFT + ALIGNMENT
    for case in cases:
        a, b, c = buffer_sizes(case)
        workspace = case.workspace if kinds[case.backend] == "gpu" else 0
        if fixed + workspace + _MOST_LAUNCHES * (a + b + c) + c > most:
            most = max(most, memory_needed(case, kinds[case.backend], cache))
    return most


def _launches(case: Case, kind: DeviceKind, bytes_a_copy: int) -> int:
    by_time = int(_GRAPH_SECONDS / nominal_seconds(case, kind))
    return min(by_time, _MOST_COPIED_BYTES // bytes_a_copy, _MOST_LAUNCHES) or 1


def _copies(case: Case, cache: str, launches: int) -> tuple[int, int]:
    """Of the inputs and of the output."""
    inputs = launches if cache == "cold" else 1
    # Calls that read one C would each feed the next, and could drive it to infinity.
    return inputs, launches if case.reads_output else inputs
