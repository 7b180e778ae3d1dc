"""The `Device` protocol: the operations that the oracle and the timer need from a CPU or a GPU.

`farm.model.matrix.Matrix` defines the terms inside, outside, copy, member and index.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import sqrt
from typing import Any, NamedTuple, Protocol

from farm.model.backend import Call
from farm.model.matrix import Matrix, Operands, Pattern
from farm.model.memory.arrays import Array
from farm.model.number_formats import Format
from farm.model.platforms import DeviceKind, Platform
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Kernel, Telemetry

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
    """A block of device memory."""

    address: int
    size: int
    owner: object
    """The memory is freed when the last reference to this object is dropped."""


class Digest(NamedTuple):
    """Sums of hashes, modulo 2**64, over all copies of a matrix.

    A change to any single element always changes the sum that includes it.
    """

    inside: int
    """The sum of a hash of each element's bits and index. It does not depend on the layout.
    Rows that are in no group are left out."""
    outside: int
    """The corresponding sum for the guards, padding and gaps."""
    inputs: tuple[int, ...] = ()
    """One sum for each input, over its entire buffers. These are hashed eight bytes at a time,
    which is much faster."""


class Operation(IntEnum):
    """An elementwise operation. These numbers must match those in the GPU kernels."""

    ADD = 0
    MULTIPLY = 1
    RELU = 2
    GELU = 3
    DGELU = 4
    """Multiplies by the derivative of GELU at the second operand."""
    SATURATE = 5
    """Limits the value to the range of i8. Errors are then absolute: the scale becomes 1."""
    DRELU = 6
    """Multiplies by the element's bit in a mask, whose bytes are the second operand."""


class Along(IntEnum):
    """Which index of C selects the operand of an `EpilogueOp`.

    These numbers must match those in the GPU kernels.
    """

    ELEMENTS = 0
    ROWS = 1
    COLS = 2


class EpilogueOp(NamedTuple):
    """An operation on each element of the product, such as adding a bias."""

    operation: Operation
    values: Pattern
    """The second operand. RELU, GELU and SATURATE ignore it."""
    format: Format
    along: Along = Along.ELEMENTS


@dataclass(frozen=True)
class ReferenceCheck:
    """The inputs for comparing C with a float64 reference.

    The reference is alpha A B + beta C0, followed by each of the `steps`. A and B are multiplied by
    their block scales, if the operands have any. If C has groups, only they are compared.

    Each element's error is measured relative to its scale, which is
    |alpha| sqrt(sum of |a b|**2) + |beta c0| + floor. A step that adds d also adds |d| to the
    scale. A step that multiplies by d multiplies the scale by |d|, and then adds the floor again.
    """

    operands: Operands
    c0: Pattern
    """The pattern of the matrix that beta multiplies, which is usually C before the call."""
    alpha: complex
    beta: complex
    floor: float
    limit: float
    """An element is correct only if its error is at most this multiple of its scale."""
    steps: tuple[EpilogueOp, ...] = ()
    c0_along: Along = Along.ELEMENTS
    """ROWS or COLS if C0 is a vector that is broadcast."""


@dataclass(frozen=True)
class Deviation:
    """Statistics of the difference between C and the reference."""

    wrong_count: int
    first_wrong: tuple[int, ...]
    """The indices of the first few wrong elements, in ascending order."""
    nan_count: int
    max_error: float
    """The largest ratio of error to scale. Here and in `error_squares`, NaN counts as infinity."""
    error_squares: float
    """The sum of the squared errors."""
    scale_squares: float
    """The sum of the squared scales."""

    @property
    def frobenius(self) -> float:
        """The norm of the errors, divided by that of the scales."""
        return sqrt(self.error_squares / self.scale_squares)


class Graph(Protocol):
    """A recorded sequence of calls that can be replayed."""

    def launch(self) -> None:
        """Queue all the calls, in order."""

    def kernels(self) -> tuple[Kernel, ...]:
        """Return the kernels that the first call launches."""


class Device(Protocol):
    """A CPU or a GPU. Operations may be asynchronous, but they run in the order of the calls."""

    kind: DeviceKind
    platform: Platform
    stream: int
    """The handle of the stream that all work runs on, or 0 on a CPU."""
    second_stream: int
    """The stream for the background work of `overlap`."""
    usable_memory: int
    """The total bytes that the memory arenas of all processes on this device may allocate."""
    multiprocessors: int
    """The number of SMs or compute units. A CPU worker has one."""

    def describe(self) -> DeviceInfo:
        """Return the device's part of the fingerprint."""

    def allocate(self, size: int) -> Allocation:
        """Allocate `size` bytes, or raise MemoryError."""

    def read(self, address: int, size: int) -> Array:
        """Wait for queued work, and return a host copy of `size` bytes at `address`."""

    def write(self, address: int, contents: Array) -> None:
        """Copy a contiguous host array to `address`."""

    def isolate(self, address: int, size: int, at_end: bool, alignment: int) -> Allocation:
        """Copy `size` bytes to memory next to which an access is detected.

        On a CPU, the copy starts at an inaccessible page or, with `at_end`, ends as close to one as
        `alignment` allows. On a GPU, it is an allocation of exactly this size, for a sanitizer.
        """

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        """Write every element of every copy of the matrix, including guards and padding."""

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest:
        """Return the hashes of a matrix, and of each of the `inputs`."""

    def queue_digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Callable[[], Digest]:
        """Queue the work of `digest`, and return a function that waits for its result."""

    def add_hash(self, matrix: Matrix, address: int) -> None:
        """Add the matrix's hash, as in `Digest.inputs`, to the 64-bit integer at `address`."""

    def count_non_finite(self, matrix: Matrix) -> tuple[int, int]:
        """Return how many elements are NaN, and how many others are infinite.

        The matrix must have floats of at least 16 bits. Rows that are in no group are left out.
        """

    def checksums_agree(self, check: ReferenceCheck, key: int) -> bool:
        """Return whether all elements are integers and C r = alpha A (B r) + beta C0 r mod 2**64.

        This is Freivalds' check. The weights r are odd hashes of `key`. An odd number is invertible
        modulo 2**64, so a single wrong element in a row is always detected. The check does not
        support `steps`, a broadcast C0 or permuted tensors.
        """

    def compare(self, check: ReferenceCheck) -> Deviation:
        """Compare every element of C with the float64 reference, and summarize the errors."""

    def reference(self, check: ReferenceCheck) -> tuple[Array, Array]:
        """Return two host arrays: each element's expected value, and whether it is wrong.

        Both are indexed [member, row, col].
        """

    def capture(self, calls: Sequence[Call]) -> Graph:
        """Record the calls in a graph, without running them."""

    def overlap(self, background: Callable[[], None], foreground: Callable[[], None]) -> None:
        """Make two launches at the same time. Later work waits for both.

        `background` runs on `second_stream`. On a CPU, a thread repeats it until `foreground` ends.
        """

    def flush_cache(self) -> None:
        """Evict the operands from the caches, by reading a buffer that is larger than them."""

    def churn(self) -> None:
        """Run a fixed amount of arithmetic that needs no main memory, for calibration."""

    def stall(self, microseconds: float) -> None:
        """Delay the work that is queued next. A device without a queue does nothing."""

    def release(self) -> None:
        """Free the cached memory that backends allocated and no longer use."""

    def mark(self) -> Any:
        """Return a timestamp that is taken when the work queued so far has finished."""

    def microseconds(self, start: Any, end: Any) -> float:
        """Return the time between two marks. Call `synchronize` first."""

    def synchronize(self) -> None:
        """Wait for all queued work. Raise DeviceFault if the device reports an error."""

    def telemetry(self) -> Telemetry:
        """Return the current clock, temperature and throttle reasons, where they are available."""

    def energy_mj(self) -> float | None:
        """Return the device's energy counter, or None if it has none. Any thread may call it."""
