"""Calls that are made one by one, where no graph can record them."""

from collections.abc import Sequence
from dataclasses import dataclass

from farm.model.backend import Call
from farm.model.run.result import Kernel

__all__ = ["EagerGraph"]


@dataclass(frozen=True)
class EagerGraph:
    calls: Sequence[Call]

    def launch(self) -> None:
        for call in self.calls:
            call.launch()

    def kernels(self) -> tuple[Kernel, ...]:
        return (Kernel(self.calls[0].symbol),)
