"""Timing fixed work of our own, which tells a slower device from a slower library."""

import time
from collections.abc import Callable
from statistics import median

from farm.devices.base import Device
from farm.model.run.result import Calibration

__all__ = ["Calibrator"]

# A reading takes an H100 about 1 ms, so this costs under 1% of a run and still follows its moods.
_STALE_SECONDS = 0.3

_SAMPLES = 3
# One sweep of an H100 is over in 35 µs, too soon for events to time it to 0.1%.
_SWEEPS = 4


class Calibrator:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._latest: Calibration | None = None
        self._taken = 0.0

    def reading(self) -> Calibration:
        """The latest one, taken anew if it is stale."""
        if self._latest is None or time.monotonic() - self._taken > _STALE_SECONDS:
            self._latest = Calibration(self._time(self._device.churn), self._time(self._sweep))
            self._taken = time.monotonic()
        return self._latest

    def _sweep(self) -> None:
        for _ in range(_SWEEPS):
            self._device.flush_cache()

    def _time(self, work: Callable[[], None]) -> float:
        device = self._device
        # The device is busy with this while the rest is queued, so no mark waits for the host.
        device.churn()
        marks = [device.mark()]
        for _ in range(_SAMPLES):
            work()
            marks.append(device.mark())
        device.synchronize()
        return median(map(device.microseconds, marks, marks[1:]))
