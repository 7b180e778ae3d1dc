"""Takes the samples of one replicate, by timing replays of its graph."""

import time
from collections.abc import Callable, Sequence

from farm.devices.base import Graph
from farm.measure.bench import Bench
from farm.measure.oracle.operands import Contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.run.result import Replicate

__all__ = ["DIRECT_CALLS", "host_microseconds", "replayer", "stall_microseconds", "time_graph"]

# Replays within a replicate agree far better than replicates do, so few samples are needed. There
# are enough for the median to ignore one interruption, and few enough to finish before a GPU
# reaches its power limit.
_SAMPLING_US = 2_000
_MIN_SAMPLES = 3
_MAX_SAMPLES = {"gpu": 3, "cpu": 7}
# An interruption is negligible in a replay this long, so one sample is enough.
_ONE_SAMPLE_US = 10_000
# A GPU is rarely interrupted, so its threshold is lower. The threshold is compared with the case's
# previous replicate. Otherwise an interrupted replay would look long, and become the only sample.
_ONE_GPU_SAMPLE_US = 1_000

# `host_us` is the fastest of this many direct calls. On a GPU, the first call after a wait takes
# four times as long as the others, so the count must not depend on any measurement.
DIRECT_CALLS = {"gpu": 3, "cpu": 1}

# The replays are queued behind a stall this long, so that no sample includes a wait for the host.
_HEAD_START_US = 100

# Calls that cannot be captured are queued behind a stall of this many times the time that it takes
# to queue them.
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
    """Time replays of the graph, and return the replicate.

    `operands` must hold `contents`, and the graph must have been replayed once. `last_us` is the
    time per call in the case's previous replicate, or 0 if there is none.
    """
    device = bench.device
    replay = replayer(bench, case, operands, contents, calls, graph)
    replays = replay(1)
    known_long = device.kind == "gpu" and last_us * len(calls) >= _ONE_GPU_SAMPLE_US
    if replays[0] < _ONE_SAMPLE_US and not known_long:
        wanted = min(int(_SAMPLING_US / max(replays[0], 1)), _MAX_SAMPLES[device.kind])
        replays += replay(max(_MIN_SAMPLES, wanted) - 1)
    telemetry = device.telemetry()
    host_us = host_microseconds(bench, calls[0])
    samples = tuple(each / len(calls) for each in replays)
    calibration = bench.calibrator.reading()
    return Replicate(samples, len(calls), host_us, telemetry, time.time(), calibration)


def replayer(
    bench: Bench,
    case: Case,
    operands: Operands,
    contents: Contents,
    calls: Sequence[Call],
    graph: Graph,
) -> Callable[[int], list[float]]:
    """Return a function that replays the graph a number of times, and returns each one's time."""
    device, in_library = bench.device, bench.progress.in_library
    stall_us = stall_microseconds(bench, calls)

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

    return replay


def stall_microseconds(bench: Bench, calls: Sequence[Call]) -> float:
    """Return the stall behind which the calls are queued, or 0 if a graph has captured them."""
    if bench.can_capture(calls):
        return 0.0
    with bench.progress.in_library():
        return _STALL_FACTOR * sum(map(_blocking_microseconds, calls))


def host_microseconds(bench: Bench, call: Call) -> float:
    """Return how long the fastest of a few direct calls blocks the host. A graph hides this."""
    with bench.progress.in_library():
        fastest = min(_blocking_microseconds(call) for _ in range(DIRECT_CALLS[bench.device.kind]))
        bench.device.synchronize()
    return fastest


def _blocking_microseconds(call: Call) -> float:
    start = time.perf_counter_ns()
    call.launch()
    return (time.perf_counter_ns() - start) / 1e3
