"""Times one replicate under sustained load, and checks the output of every replay."""

import time
from collections.abc import Iterator, Sequence
from statistics import fmean, median_low
from typing import Any, NamedTuple

import numpy as np

from farm.measure.oracle.failures import CheckFailed
from farm.measure.timing.power import PowerMeter
from farm.measure.timing.timed_graph import TimedGraph
from farm.model.run.result import Check, Replicate, Telemetry

__all__ = ["time_under_load"]

# Replays are queued in batches of about this long. The device is idle only between two batches.
_BATCH_SECONDS = 0.1
_MAX_BATCH_REPLAYS = 2048

# The clock is steady once this many successive batches agree within the tolerance. The wait for
# that takes at most as long as the window, and at most the given seconds.
_STEADY_BATCHES = 3
_STEADY_TOLERANCE = 0.02
_MAX_WARM_UP_SECONDS = 3.0


class _Batch(NamedTuple):
    replays: int
    mean_us: float
    """The mean time of one replay."""
    telemetry: Telemetry


def time_under_load(graph: TimedGraph) -> Replicate:
    """Replay the graph until the clock is steady, and then time it for `window_s`.

    The graph must have been replayed once. Raises CheckFailed if the case is deterministic and any
    replay gives other bits.
    """
    bench, calls = graph.bench, graph.calls
    window_s, timed = bench.settings.window_s, list[_Batch]()
    bench.progress.stage = "the sustained load"
    batches = _Load(graph).batches()
    _warm_up(batches, min(window_s, _MAX_WARM_UP_SECONDS))
    with PowerMeter(bench.device) as meter:
        end = time.monotonic() + window_s
        while not timed or time.monotonic() < end:
            timed.append(next(batches))
    # At the power limit the clock keeps moving, and a long job gets the mean of its speeds.
    time_us = fmean([x.mean_us for x in timed], [x.replays for x in timed]) / len(calls)
    telemetry = _summary([each.telemetry for each in timed])
    energy_mj = meter.watts and meter.watts * time_us / 1e3
    host_us = graph.host_microseconds()
    return Replicate((time_us,), len(calls), host_us, telemetry, time.time(), energy_mj=energy_mj)


def _warm_up(batches: Iterator[_Batch], seconds: float) -> None:
    end, times = time.monotonic() + seconds, []
    while time.monotonic() < end:
        times.append(next(batches).mean_us)
        # The first batch has only one replay, and runs at the full clock speed.
        recent = times[1:][-_STEADY_BATCHES:]
        if len(recent) == _STEADY_BATCHES and max(recent) < (1 + _STEADY_TOLERANCE) * min(recent):
            return


def _summary(readings: Sequence[Telemetry]) -> Telemetry:
    """Return the median clock, the highest temperature, and every reason for throttling."""
    clocks = [each.sm_clock_mhz for each in readings if each.sm_clock_mhz]
    return Telemetry(
        median_low(clocks) if clocks else None,
        max((each.temperature_c for each in readings if each.temperature_c), default=None),
        tuple(sorted({reason for each in readings for reason in each.throttle_reasons})),
    )


class _Load:
    """Replays one graph without a pause, and hashes each replay's output on the device."""

    def __init__(self, timed: TimedGraph) -> None:
        bench, operands = timed.bench, timed.operands
        self._bench, self._timed = bench, timed
        is_checked = timed.case.deterministic and bench.settings.verify
        self._outputs = [x for x in (operands.c, operands.second_output) if x and is_checked]
        self._hashes = bench.device.allocate(8 * _MAX_BATCH_REPLAYS)
        self._clear_hashes(1)
        self._hash_outputs(0)
        (self._expected,) = self._read_hashes(1)
        self._replays, self._stall_us = 0, timed.stall_microseconds()

    def batches(self) -> Iterator[_Batch]:
        """Run and yield one batch after another."""
        device, progress = self._bench.device, self._bench.progress
        seconds, spent = min(_BATCH_SECONDS, self._bench.settings.window_s), progress.seconds
        count = 1
        while True:
            started = time.monotonic()
            with progress.in_library():
                self._clear_hashes(count)
                marks = [self._queue_replay(slot) for slot in range(count)]
                # The device is still working through the queue.
                telemetry = device.telemetry()
                self._check(self._read_hashes(count))
            # Only a batch that hangs may reach the case's timeout.
            progress.seconds = spent
            fitting = round(count * seconds / (time.monotonic() - started))
            yield _Batch(count, fmean(device.microseconds(*pair) for pair in marks), telemetry)
            count = min(max(fitting, 1), _MAX_BATCH_REPLAYS)

    def _queue_replay(self, slot: int) -> tuple[Any, Any]:
        """Queue one replay and the hash of its output. Return the marks around the replay."""
        device = self._bench.device
        # A store that is lost would otherwise leave the previous replay's correct bits in place.
        self._timed.prepare_replay(self._stall_us, reset_output=bool(self._outputs))
        start = device.mark()
        self._timed.graph.launch()
        end = device.mark()
        for call in self._timed.calls:
            call.finish()
        self._hash_outputs(slot)
        return start, end

    def _clear_hashes(self, count: int) -> None:
        self._bench.device.write(self._hashes.address, np.zeros(count, np.uint64))

    def _hash_outputs(self, slot: int) -> None:
        for matrix in self._outputs:
            self._bench.device.add_hash(matrix, self._hashes.address + 8 * slot)

    def _read_hashes(self, count: int) -> list[int]:
        return list(self._bench.device.read(self._hashes.address, 8 * count).view(np.uint64))

    def _check(self, hashes: Sequence[int]) -> None:
        self._replays += len(hashes)
        if wrong := sum(each != self._expected for each in hashes):
            problem = (
                f"results differ under sustained load: {wrong:,} of {self._replays:,} replays gave "
                "other bits than before it"
            )
            raise CheckFailed(Check.REPEAT, problem, None, [])
