"""Runs a second GEMM at the same time as a `concurrent` case."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from farm.devices.base import Device
from farm.measure.arena import MemoryArena
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.backend import Backend, Call
from farm.model.case import Case
from farm.model.memory.layout import place

__all__ = ["BackgroundGemm"]


class BackgroundGemm:
    """The same call as the case, with its own handle, workspace and operands.

    The operands have other values, so that state that the two calls share spoils the checked one.
    The result of the second call is not checked.
    """

    def __init__(self, device: Device, backend: Backend, memory_limit: int, seed: int) -> None:
        self._device, self._seed = device, seed + 1
        self._backend = backend.on_stream(device.second_stream)
        self._arena = MemoryArena(device, memory_limit)
        self._bound: dict[Case, Call] = {}

    def beside(self, call: Call, case: Case) -> Call:
        """Return the case's call, with the second GEMM overlapping each of its launches."""
        if case not in self._bound:
            self._bound.clear()
            self._bound[case] = self._bind(case)
        second = self._bound[case]
        return replace(
            call,
            launch=partial(self._device.overlap, second.launch, call.launch),
            prepare=partial(_both, second.prepare, call.prepare),
            ingest=partial(_both, second.ingest, call.ingest),
            before_capture=partial(_both, second.before_capture, call.before_capture),
        )

    def _bind(self, case: Case) -> Call:
        kind = self._device.kind
        operands = place(case, kind, self._arena.reserve(place(case, kind, 0).c.end))
        accuracy_contents(self._seed, case).write(self._device, operands)
        return self._backend.bind(case, operands)


def _both(first: Callable[[], None], second: Callable[[], None]) -> None:
    first()
    second()
