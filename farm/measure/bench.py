"""Defines `Bench`, which holds everything needed to verify and time a case."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from farm.devices.base import Device, Graph
from farm.devices.eager import EagerGraph
from farm.measure.arena import MemoryArena
from farm.measure.background import BackgroundGemm
from farm.measure.timing.calibration import Calibrator
from farm.model.backend import Backend, Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.memory.layout import graph_launches, memory_needed, place, place_graph
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.settings import Settings

__all__ = ["Bench"]

# Calls that cannot be captured in a graph take up to a millisecond each to queue, and the device is
# stalled during that time.
_MAX_EAGER_LAUNCHES = 4


@dataclass(frozen=True)
class Bench:
    """One backend, with the device, the memory and the settings that it runs with."""

    device: Device
    backend: Backend
    arena: MemoryArena
    settings: Settings
    progress: SharedProgress
    sanitized: bool = False
    """Whether the process runs under compute-sanitizer."""

    @cached_property
    def calibrator(self) -> Calibrator:
        return Calibrator(self.device)

    @cached_property
    def _background(self) -> BackgroundGemm:
        return BackgroundGemm(self.device, self.backend, self.arena.limit, self.settings.seed)

    def bind(self, case: Case, operands: Operands) -> Call:
        """Return the backend's call for the case, with a second GEMM if it is `concurrent`."""
        call = self.backend.bind(case, operands)
        return self._background.beside(call, case) if case.concurrent else call

    def bind_copies(self, case: Case, operands: Operands) -> list[Call]:
        """Return the calls of the case's timed graph, each for its own copy of the operands."""
        calls = self.backend.bind_copies(case, operands, self.launches(case))
        return [self._background.beside(x, case) for x in calls] if case.concurrent else calls

    def launches(self, case: Case) -> int:
        """Return the number of calls that are timed together in one graph."""
        launches = graph_launches(case, self.device.kind)
        return launches if self.backend.capturable else min(launches, _MAX_EAGER_LAUNCHES)

    def place(self, case: Case, replicate: int | None = None) -> Operands:
        """Reserve memory for the case, and return its operands, which are not yet filled.

        The operands are for one call or, if a `replicate` number is given, for all the calls in
        that replicate's graph. There is room after them for `layout.spare_output`.
        """
        kind, cache = self.device.kind, self.settings.cache
        self.device.release()
        base = self.arena.reserve(memory_needed(case, kind, cache))
        return (
            place(case, kind, base)
            if replicate is None
            else place_graph(case, kind, base, cache, replicate, self.launches(case))
        )

    def run(self, calls: Sequence[Call], graph: Graph | None = None) -> None:
        """Run the calls, directly or by launching their graph, and wait until they finish."""
        if not self.backend.stream_ordered:
            self.device.synchronize()
        for call in calls:
            call.prepare()
        compiles = any(call.must_compile() for call in calls)
        with self.progress.compiling() if compiles else self.progress.in_library():
            for call in calls:
                call.ingest()
            for launchable in [graph] if graph else calls:
                launchable.launch()
            self.device.synchronize()
        for call in calls:
            call.finish()

    def can_capture(self, calls: Sequence[Call]) -> bool:
        return self.backend.capturable and calls[0].capturable

    def capture(self, calls: Sequence[Call]) -> Graph:
        """Record the calls in a graph, or in an `EagerGraph` if they cannot be captured."""
        if not self.can_capture(calls):
            return EagerGraph(calls)
        # A compiler may run and time kernels, which is not possible during a capture.
        if calls[0].must_compile() and self.device.kind == "gpu":
            self.run(calls[:1])
        with self.progress.in_library():
            for call in calls:
                call.before_capture()
            return self.device.capture(calls)
