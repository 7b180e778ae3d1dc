"""The few operations that the oracle and the timer need from a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from farm.model.backend import Call
from farm.model.formats import Format
from farm.model.matrix import Matrix, Operands, Pattern
from farm.model.memory.arrays import Array
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Kernel, Telemetry
from farm.model.run.settings import DeviceKind

__all__ = [
    "Allocation",
    "Along",
    "Deviation",
    "Device",
    "Digest",
    "EpilogueOp",
    "Graph",
    "Operation",
    "ReferenceCheck",
]


class Allocation(NamedTuple):
    address: int
    size: int
    owner: object
    """The memory is freed when this is dropped."""


class Digest(NamedTuple):
    """Sums modulo 2**64, over all copies. A change to any one element always changes its sum."""

    inside: int
    """Of a hash of each element's bits and index. It does not depend on the layout."""
    outside: int
    inputs: tuple[int, ...] = ()
    """Of each input's whole buffers, hashed eight bytes at a time, which is far quicker."""


class Operation(IntEnum):
    """The numbers, and those of `Along`, are shared with the GPU's kernels."""

    ADD = 0
    MULTIPLY = 1
    RELU = 2
    GELU = 3


class Along(IntEnum):
    """Which index of C picks a step's value."""

    ELEMENTS = 0
    ROWS = 1
    COLS = 2


class EpilogueOp(NamedTuple):
    """Something that is done to each element after the product. RELU and GELU take no values."""

    operation: Operation
    values: Pattern
    format: Format
    along: Along = Along.ELEMENTS


@dataclass(frozen=True)
class ReferenceCheck:
    """Asks how far C is from the float64 value of alpha A B + beta C0, taken through the steps.

    An element's scale is |alpha| sqrt(sum of |a b|**2) + |beta c0| + floor. A step that adds d
    adds |d| to it; one that multiplies by d multiplies it by |d|, and adds the floor again.
    """

    operands: Operands
    c0: Pattern
    alpha: complex
    beta: complex
    floor: float
    limit: float
    """An element is wrong unless its error is at most this times its scale."""
    steps: tuple[EpilogueOp, ...] = ()


@dataclass(frozen=True)
class Deviation:
    wrong_count: int
    first_wrong: tuple[int, ...]
    """The lowest few indices."""
    nan_count: int
    max_error: float
    """The largest error over scale. This and the sum below take a NaN as infinite."""
    error_squares: float
    scale_squares: float


class Graph(Protocol):
    def launch(self) -> None: ...

    def kernels(self) -> tuple[Kernel, ...]:
        """What the first call launches."""


class Device(Protocol):
    """Work may be asynchronous, and is done in order."""

    kind: DeviceKind
    stream: int
    usable_memory: int
    """What the pools of all processes that share the device may take together."""

    def describe(self) -> DeviceInfo: ...

    def allocate(self, size: int) -> Allocation:
        """Raises MemoryError."""

    def read(self, address: int, size: int) -> Array:
        """A host copy of these bytes."""

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        """Write every element of every copy."""

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest: ...

    def checksums_agree(self, comparison: ReferenceCheck, key: int) -> bool:
        """Whether all are integers, and C r = alpha A (B r) + beta C0 r modulo 2**64.

        This is Freivalds' check, with odd hashes of `key` for r. An odd weight has an inverse, so
        one wrong element in a row can never go unseen. It takes no steps and no permuted tensors.
        """

    def compare(self, comparison: ReferenceCheck) -> Deviation: ...

    def reference(self, comparison: ReferenceCheck) -> tuple[Array, Array]:
        """Each element's expected value, and whether it is wrong, indexed [member, row, col]."""

    def capture(self, calls: Sequence[Call]) -> Graph: ...

    def flush_cache(self) -> None: ...

    def churn(self) -> None:
        """A fixed amount of arithmetic that touches no memory."""

    def stall(self, microseconds: float) -> None:
        """Hold back the work that is queued next, if the device has a queue."""

    def release(self) -> None:
        """Free what backends have allocated and dropped."""

    def mark(self) -> Any:
        """A time stamp, taken when the work queued so far is done."""

    def microseconds(self, start: Any, end: Any) -> float:
        """The time between two marks, once synchronized."""

    def synchronize(self) -> None: ...

    def telemetry(self) -> Telemetry: ...
