"""A device, a library and memory: what every pass over a case works with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from farm.devices.base import Device, Graph
from farm.devices.eager import EagerGraph
from farm.measure.arena import MemoryArena
from farm.measure.timing.calibration import Calibrator
from farm.model.backend import Backend, Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.memory.layout import graph_launches, memory_needed, place, place_graph
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.settings import Settings

__all__ = ["Bench"]

# The device waits while calls that no graph holds are queued, at up to a millisecond each.
_MOST_EAGER_LAUNCHES = 4


@dataclass(frozen=True)
class Bench:
    device: Device
    backend: Backend
    arena: MemoryArena
    settings: Settings
    progress: SharedProgress

    @cached_property
    def calibrator(self) -> Calibrator:
        return Calibrator(self.device)

    def launches(self, case: Case) -> int:
        """How many calls are timed together."""
        launches = graph_launches(case, self.device.kind)
        return launches if self.backend.capturable else min(launches, _MOST_EAGER_LAUNCHES)

    def place(self, case: Case, setup: int | None = None) -> Operands:
        """Room for one call or for a set-up's graph, and after it for `footprint.spare_output`."""
        kind, cache = self.device.kind, self.settings.cache
        self.device.release()
        base = self.arena.reserve(memory_needed(case, kind, cache))
        return (
            place(case, kind, base)
            if setup is None
            else place_graph(case, kind, base, cache, setup, self.launches(case))
        )

    def run(self, calls: Sequence[Call], graph: Graph | None = None) -> None:
        """Make the calls, directly or through their graph, and wait for them."""
        for call in calls:
            call.prepare()
        with self.progress.in_library():
            for call in calls:
                call.ingest()
            for launchable in [graph] if graph else calls:
                launchable.launch()
            self.device.synchronize()
        for call in calls:
            call.finish()

    def capture(self, calls: Sequence[Call]) -> Graph:
        if not self.backend.capturable:
            return EagerGraph(calls)
        with self.progress.in_library():
            return self.device.capture(calls)
