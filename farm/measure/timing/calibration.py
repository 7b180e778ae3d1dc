"""Times two fixed kernels of our own, to tell a slower device from a slower library."""

import time
from collections.abc import Callable
from statistics import median

from farm.devices.base import Device
from farm.model.run.result import Calibration

__all__ = ["Calibrator"]

# A reading takes about 1 ms on an H100. At this interval, readings cost under 1% of a run and still
# follow changes in the device's speed.
_STALE_SECONDS = 0.3

_SAMPLES = 3
# One cache flush takes 35 µs on an H100, which is too short for events to time to within 0.1%.
_CACHE_FLUSHES = 4


class Calibrator:
    """Measures one device's speed at arithmetic and at reading memory."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._latest: Calibration | None = None
        self._measured_at = 0.0

    def reading(self) -> Calibration:
        """Return the latest reading, after taking a new one if it is stale."""
        if self._latest is None or time.monotonic() - self._measured_at > _STALE_SECONDS:
            self._latest = Calibration(
                self._time(self._device.churn), self._time(self._read_memory)
            )
            self._measured_at = time.monotonic()
        return self._latest

    def _read_memory(self) -> None:
        for _ in range(_CACHE_FLUSHES):
            self._device.flush_cache()

    def _time(self, work: Callable[[], None]) -> float:
        """Return the median time of `work`, in microseconds."""
        device = self._device
        # Keep the device busy while the samples are queued, so that they include no wait for the
        # host.
        device.churn()
        marks = [device.mark()]
        for _ in range(_SAMPLES):
            work()
            marks.append(device.mark())
        device.synchronize()
        return median(map(device.microseconds, marks, marks[1:]))
