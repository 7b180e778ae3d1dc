"""Defines `TimedGraph`, which both the bursts and the sustained load replay."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from farm.devices.base import Graph
from farm.measure.bench import Bench
from farm.measure.oracle.operands import Contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands

__all__ = ["DIRECT_CALLS", "TimedGraph"]

# `host_us` is the fastest of this many direct calls. On a GPU, the first call after a wait takes
# four times as long as the others, so the count must not depend on any measurement.
DIRECT_CALLS = {"gpu": 3, "cpu": 1}

# Calls that cannot be captured are queued behind a stall of this many times the time that it takes
# to queue them.
_STALL_FACTOR = 3


@dataclass(frozen=True)
class TimedGraph:
    """The graph of a case's calls. Its operands hold `contents`."""

    bench: Bench
    case: Case
    operands: Operands
    contents: Contents
    calls: Sequence[Call]
    graph: Graph

    def stall_microseconds(self) -> float:
        """Return the stall behind which the calls are queued, or 0 if a graph has captured them."""
        if self.bench.can_capture(self.calls):
            return 0.0
        with self.bench.progress.in_library():
            return _STALL_FACTOR * sum(map(_blocking_microseconds, self.calls))

    def prepare_replay(self, stall_us: float, reset_output: bool = False) -> None:
        """Queue the untimed work that precedes a replay."""
        if reset_output or self.case.reads_output:
            self.contents.restore_output(self.bench.device, self.operands)
        for call in self.calls:
            call.prepare()
        if stall_us:
            self.bench.device.stall(stall_us)

    def host_microseconds(self) -> float:
        """Return how long the fastest of a few direct calls blocks the host. A graph hides this."""
        device = self.bench.device
        with self.bench.progress.in_library():
            times = [
                _blocking_microseconds(self.calls[0]) for _ in range(DIRECT_CALLS[device.kind])
            ]
            device.synchronize()
        return min(times)


def _blocking_microseconds(call: Call) -> float:
    start = time.perf_counter_ns()
    call.launch()
    return (time.perf_counter_ns() - start) / 1e3
