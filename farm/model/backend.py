"""The interface between gemm-farm and a library under test.

A backend turns a `Case` and its `Operands` into a `Call`. gemm-farm allocates and fills the
operands, checks the result and times the call. docs/backends.md has a complete example.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from farm.model.axes import AxisGroup, axes_in
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.kinds import GEMM, kind_names
from farm.model.matrix import Operands
from farm.model.run.result import Algorithm

__all__ = ["PLACEMENT_AXES", "SCALAR_AXES", "STRIDE_AXES", "Backend", "Call", "Library"]

# Common sets of axes, from which a backend can build its `axes`.
# transpose, layout, the leading dimensions and the offsets:
PLACEMENT_AXES = frozenset(
    axes_in(AxisGroup.LAYOUT, AxisGroup.LEADING_DIMENSIONS, AxisGroup.OFFSETS)
)
# alpha and beta, with their imaginary parts:
SCALAR_AXES = frozenset(axes_in(AxisGroup.SCALARS))
# The strides of a batch, and `gap`. They do not include `batch` itself.
STRIDE_AXES = frozenset(axes_in(AxisGroup.STRIDES, AxisGroup.GAP))


def _do_nothing() -> None:
    pass


def _never() -> bool:
    return False


@dataclass(frozen=True, slots=True)
class Call:
    """A library call that is bound to its operands and ready to run.

    The steps run in the order `prepare`, `ingest`, `launch`, `finish`. Only `launch` is timed, and
    most backends need no other step.
    """

    launch: Callable[[], None]
    """Makes the call. It runs many times. On a GPU, it must launch on the backend's stream, and
    must not wait for the device if the backend is `capturable`."""
    symbol: str
    """The name of the library's function. It is reported as the kernel's name when the real kernels
    cannot be seen: on a CPU, or without a CUDA graph."""
    prepare: Callable[[], None] = _do_nothing
    """Runs before a launch, for example to convert the operands to another type."""
    finish: Callable[[], None] = _do_nothing
    """Runs after the launch has completed and before its result is checked."""
    ingest: Callable[[], None] = _do_nothing
    """Does the library's work on new inputs that later launches need not repeat, such as
    compressing a sparse B."""
    algorithm: Algorithm | None = None
    """The algorithm that the library chose, if it reports one."""
    dense: "Call | None" = None
    """For a sparse case, the dense call that its speedup is measured against."""
    must_compile: Callable[[], bool] = _never
    """Returns whether the next launch has to compile first. Such a launch is never timed, and
    counts toward `compile_timeout_s` instead of `timeout_s`."""
    before_capture: Callable[[], None] = _do_nothing
    """Runs before the launch is captured in a graph, for example to allocate what it reads."""
    capturable: bool = True
    """False if a CUDA graph cannot capture this call, although the backend is `capturable`."""
    skips_bounds_pass: bool = False
    """True if running on moved operands would show nothing, because the library gets copies of
    them, or would compile the call again."""


@dataclass(frozen=True)
class Library:
    """The identity of a library under test, which becomes part of each row's fingerprint.

    Read these values from the loaded library, never from the job.
    """

    name: str
    version: str
    files: tuple[str, ...]
    """The paths of the library's loaded files, with the main one first. See `farm.model.loaded`."""
    wheel: str
    """The prefix of the names of the wheels that contain the library, such as `nvidia_cublas`."""
    build: str | None = None
    """An id of the build, for a library that is not compiled. By default, the id is read from
    `files`."""
    core_type: str | None = None
    """The family of kernels that the library chose for this CPU."""
    imports: tuple[str, ...] = ()
    """The Python modules that do the library's work. Their versions become part of its build id."""


class Backend(Protocol):
    """A library under test. A subclass must provide `axes`, `library` and `bind`.

    Its methods, and the calls that they return, may raise these errors:

    - `Unsupported` if the library declines the case. The status is `unsupported`.
    - `LibraryError` if the library reports any other error. The status is `fail`.
    - `MemoryError` if the library runs out of memory. The status is `no_memory`.
    - `DeviceFault` if the device can no longer be used. The status is `crash`.

    Any other exception is treated as a bug in the backend, and stops the run.
    """

    axes: frozenset[str]
    """The optional axes that the backend implements. A case that sets any other axis is reported as
    unsupported, and never reaches the backend."""
    library: Library
    """The library that this process has loaded."""
    kinds: frozenset[str] = kind_names(GEMM)
    """The names of the kinds of case that the backend supports."""
    training_epilogues: frozenset[str] = frozenset()
    """The epilogues among `farm.model.epilogues.TRAINING_EPILOGUES` that the backend implements."""
    capturable: bool = True
    """Whether a CUDA graph can capture the backend's calls. If not, they are timed directly."""
    assumed_alignment: int = 64
    """The alignment in bytes that the backend may rely on in a case without offsets. gemm-farm
    keeps it when it moves an operand to the end of a page."""
    stream_ordered: bool = False
    """Whether all its work is certain to be on its stream. If not, gemm-farm waits until the
    operands are filled before it makes a call."""
    needs_warm_up: bool = True
    """Whether a call must have run once before a CUDA graph can capture it."""

    def bind(self, case: Case, operands: Operands) -> Call:
        """Return a call that runs the case on these operands.

        The operands already have their addresses, but their values are written later and change
        between launches. Do not read or copy the values here.
        """

    def bind_copies(self, case: Case, operands: Operands, count: int) -> list[Call]:
        """Return the calls of a timed graph, which `bind` would return for each `operands.copy`.

        Override it only to save time.
        """
        return [self.bind(case, operands.copy(index)) for index in range(count)]

    def configured(self, case: Case) -> AbstractContextManager[object]:
        """Return a context in which the case is bound and launched.

        Use it to set process-wide switches and to restore them, because backends share a process.
        """
        return nullcontext()

    def instances(self, case: Case, operands: Operands) -> int:
        """Return the number of algorithms that the backend offers for this case.

        A case selects one by its index, counted from 0, in `algo`. A sweep tries all of them.
        """
        return 0

    def on_stream(self, stream: int) -> "Backend":
        """Return a backend whose calls may run at the same time as this one's.

        They launch on `stream` or, on a CPU, in another thread. Only a backend that lists the axis
        `concurrent` needs this method.
        """
        return self

    def prune(self, case: Case, operands: Operands) -> Call:
        """Return a call that prunes a dense B to 2:4 sparsity, in place.

        Only a backend that supports the sparse kind needs this method.
        """
        raise Unsupported(f"{case.backend} cannot prune")

    def refusal(self, probe: str) -> str | None:
        """Return the `LibraryError.answer` that the library documents for this invalid call.

        `probe` is a key of `farm.model.invalid_calls.PROBES`. Return None if any error is
        acceptable. Only a backend that supports the contract kind needs this method.
        """
        return None
