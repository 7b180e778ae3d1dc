"""What a backend is: a library that turns a case into a call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from farm.model.axes import (
    AxisGroup,
    axes_in,
)
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.kinds import (
    GEMM,
    kind_names,
)
from farm.model.matrix import Operands
from farm.model.run.result import Algorithm

__all__ = ["PLACEMENT_AXES", "SCALAR_AXES", "STRIDE_AXES", "Backend", "Call", "Library"]

PLACEMENT_AXES = frozenset(
    axes_in(AxisGroup.LAYOUT, AxisGroup.LEADING_DIMENSIONS, AxisGroup.OFFSETS)
)
SCALAR_AXES = frozenset(axes_in(AxisGroup.SCALARS))
STRIDE_AXES = frozenset(axes_in(AxisGroup.STRIDES, AxisGroup.GAP))


def _nothing() -> None:
    pass


@dataclass(frozen=True, slots=True)
class Call:
    """A case bound to its operands. Only `launch` is timed."""

    launch: Callable[[], None]
    symbol: str
    """Stands for the kernel's name where no kernels can be seen."""
    prepare: Callable[[], None] = _nothing
    finish: Callable[[], None] = _nothing
    ingest: Callable[[], None] = _nothing
    """The library's work on new inputs that later calls need not repeat, such as compressing B."""
    algorithm: Algorithm | None = None
    dense: "Call | None" = None
    """What a sparse call's speed-up is measured against."""


@dataclass(frozen=True)
class Library:
    name: str
    version: str
    files: tuple[str, ...]
    """The loaded files that make it up, the main one first."""
    wheel: str
    """How the names of the wheels that ship it begin."""
    build: str | None = None
    """What tells it from another build, where its files are not compiled."""


class Backend(Protocol):
    """Its methods and its calls may raise Unsupported, LibraryError or MemoryError."""

    axes: frozenset[str]
    """The axes that it honours. A case that sets any other is unsupported."""
    library: Library
    kinds: frozenset[str] = kind_names(GEMM)
    capturable: bool = True
    """Whether a graph can record its calls."""

    def bind(self, case: Case, operands: Operands) -> Call: ...

    def instances(self, case: Case, operands: Operands) -> int:
        """How many values of `algo`, from 0 up, it offers for the case."""
        return 0

    def prune(self, case: Case, operands: Operands) -> Call:
        """For the sparse kind: a call that makes a dense B into a 2:4 one, in place."""
        raise Unsupported(f"{case.backend} cannot prune")

    def refusal(self, probe: str) -> str | None:
        """For the contract kind: the documented `LibraryError.answer`. None: any will do."""
        return None
