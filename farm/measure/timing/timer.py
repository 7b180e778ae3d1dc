"""Timing one set-up: marks around replays of its graph."""

import time
from collections.abc import Sequence

from farm.devices.base import Graph
from farm.measure.bench import Bench
from farm.measure.oracle.operands import Contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.run.result import Replicate

__all__ = ["DIRECT_CALLS", "time_graph"]

# Replays of one set-up agree far better than set-ups do, so few are needed: enough for a median
# that shrugs off an interruption, and few enough to end before a GPU's power limit bites.
_SAMPLING_US = 2_000
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = {"gpu": 3, "cpu": 7}
# An interruption is lost in a replay this long, so it is the only one.
_ONE_SAMPLE_US = 10_000
# A GPU is seldom interrupted, so there this will do. It is judged by the case's last set-up: an
# interrupted replay must not be what makes itself the only one.
_ONE_GPU_SAMPLE_US = 1_000

# `host_us` is the quickest of these. On a GPU the first after a wait takes four times as long, so
# their number must not depend on anything that is measured.
DIRECT_CALLS = {"gpu": 3, "cpu": 1}

# All is queued behind a stall this long, so that no mark waits for the host.
_HEAD_START_US = 100

# Calls that no graph holds are queued behind a stall this many times as long as that takes.
_STALL_FACTOR = 3


def time_graph(
    bench: Bench,
    case: Case,
    operands: Operands,
    contents: Contents,
    calls: Sequence[Call],
    graph: Graph,
    last_us: float = 0.0,
) -> Replicate:
    """`operands` hold `contents`, and the graph has been replayed once."""
    device, in_library = bench.device, bench.progress.in_library
    stall_us = 0.0
    if not bench.backend.capturable:
        with in_library():
            stall_us = _STALL_FACTOR * sum(map(_host_microseconds, calls))

    def replay(count: int) -> list[float]:
        marks = []
        device.stall(_HEAD_START_US)
        for _ in range(count):
            if case.reads_output:
                contents.restore_output(device, operands)
            for call in calls:
                call.prepare()
            if stall_us:
                device.stall(stall_us)
            if bench.settings.cache == "cold":
                device.flush_cache()
            with in_library():
                start = device.mark()
                graph.launch()
                marks.append((start, device.mark()))
        with in_library():
            device.synchronize()
        return [device.microseconds(*pair) for pair in marks]

    replays = replay(1)
    known_long = device.kind == "gpu" and last_us * len(calls) >= _ONE_GPU_SAMPLE_US
    if replays[0] < _ONE_SAMPLE_US and not known_long:
        wanted = min(int(_SAMPLING_US / max(replays[0], 1)), _MOST_SAMPLES[device.kind])
        replays += replay(max(_FEWEST_SAMPLES, wanted) - 1)
    telemetry = device.telemetry()
    with in_library():
        host_us = min(_host_microseconds(calls[0]) for _ in range(DIRECT_CALLS[device.kind]))
        device.synchronize()
    samples = tuple(each / len(calls) for each in replays)
    calibration = bench.calibrator.reading()
    return Replicate(samples, len(calls), host_us, telemetry, time.time(), calibration)


def _host_microseconds(call: Call) -> float:
    """How long a direct call keeps its caller waiting, which a graph hides."""
    start = time.perf_counter_ns()
    call.launch()
    return (time.perf_counter_ns() - start) / 1e3
