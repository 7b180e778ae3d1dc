"""Takes the samples of one replicate, by timing replays of its graph."""

import time
from collections.abc import Callable

from farm.measure.timing.timed_graph import TimedGraph
from farm.model.run.result import Replicate

__all__ = ["replayer", "time_graph"]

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

# The replays are queued behind a stall this long, so that no sample includes a wait for the host.
_HEAD_START_US = 100


def time_graph(timed: TimedGraph, last_us: float = 0.0) -> Replicate:
    """Time replays of the graph, which must have been replayed once, and return the replicate.

    `last_us` is the time per call in the case's previous replicate, or 0 if there is none.
    """
    device, calls, replay = timed.bench.device, timed.calls, replayer(timed)
    replays = replay(1)
    known_long = device.kind == "gpu" and last_us * len(calls) >= _ONE_GPU_SAMPLE_US
    if replays[0] < _ONE_SAMPLE_US and not known_long:
        wanted = min(int(_SAMPLING_US / max(replays[0], 1)), _MAX_SAMPLES[device.kind])
        replays += replay(max(_MIN_SAMPLES, wanted) - 1)
    telemetry = device.telemetry()
    host_us = timed.host_microseconds()
    samples = tuple(each / len(calls) for each in replays)
    calibration = timed.bench.calibrator.reading()
    return Replicate(samples, len(calls), host_us, telemetry, time.time(), calibration)


def replayer(timed: TimedGraph) -> Callable[[int], list[float]]:
    """Return a function that replays the graph a number of times, and returns each one's time."""
    bench, stall_us = timed.bench, timed.stall_microseconds()
    device, in_library = bench.device, bench.progress.in_library

    def replay(count: int) -> list[float]:
        marks = []
        device.stall(_HEAD_START_US)
        for _ in range(count):
            timed.prepare_replay(stall_us)
            if bench.settings.cache == "cold":
                device.flush_cache()
            with in_library():
                start = device.mark()
                timed.graph.launch()
                marks.append((start, device.mark()))
        with in_library():
            device.synchronize()
        return [device.microseconds(*pair) for pair in marks]

    return replay
