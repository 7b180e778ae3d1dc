"""Measures a device's mean power from its energy counter."""

import threading
import time
from typing import Self

from farm.devices.base import Device

__all__ = ["PowerMeter"]

_POLL_SECONDS = 0.002


class PowerMeter:
    """Measures the power during a `with` block.

    The counter advances only about ten times a second, so its difference over one second could be
    off by a tenth. A thread therefore notes when it advances, and the power is that between the
    first and the last of those moments.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._done = device, threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._steps: list[tuple[float, float]] = []
        """The times at which the counter had just advanced, with its values."""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def watts(self) -> float | None:
        """None if the device has no counter, or if it did not advance twice."""
        if len(self._steps) < 2:
            return None
        (start, first_mj), (end, last_mj) = self._steps[0], self._steps[-1]
        return (last_mj - first_mj) / 1e3 / (end - start)

    def _poll(self) -> None:
        previous = self._device.energy_mj()
        while previous is not None and not self._done.wait(_POLL_SECONDS):
            current = self._device.energy_mj()
            if current is not None and current != previous:
                self._steps.append((time.monotonic(), current))
            previous = current
