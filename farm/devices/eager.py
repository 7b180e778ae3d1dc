"""A substitute for a CUDA graph, for CPUs and for backends whose calls cannot be captured."""

from collections.abc import Sequence
from dataclasses import dataclass

from farm.model.backend import Call
from farm.model.run.result import Kernel

__all__ = ["EagerGraph"]


@dataclass(frozen=True)
class EagerGraph:
    """A `Graph` that makes its calls directly, and reports `Call.symbol` as the kernel's name."""

    calls: Sequence[Call]

    def launch(self) -> None:
        for call in self.calls:
            call.launch()

    def kernels(self) -> tuple[Kernel, ...]:
        return (Kernel(self.calls[0].symbol),)
