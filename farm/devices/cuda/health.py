"""Monitors a worker's GPU through NVML for other processes, ECC errors and Xid errors."""

import time
from collections.abc import Callable
from typing import Any

import pynvml

from farm.model.run.fleet import Health

__all__ = ["HealthMonitor"]

# The process count is cached for this long. That is less than any process needs to start on a GPU,
# and much more than the query takes.
_POLL_SECONDS = 0.2

# A failing GPU can report the same error endlessly.
_MAX_XIDS = 1000


class HealthMonitor:
    """Reads the health of one GPU.

    A reading is None if NVML reports an error. No NVML error is raised, because a GPU that has
    fallen off the bus fails every query.
    """

    def __init__(self, uuid: str) -> None:
        _optional(pynvml.nvmlInit)
        self._gpu = _optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        self._events = _optional(self._listen) if self._gpu else None
        self._xids: list[int] = []
        self._others: int | None = None
        self._polled_at = -_POLL_SECONDS

    def others(self, ours: int) -> int | None:
        """Return the number of compute processes on the GPU beyond `ours`, or None if unknown.

        Processes are counted instead of identified, because NVML reports the host's process ids
        inside a container.
        """
        if time.monotonic() - self._polled_at >= _POLL_SECONDS:
            found = self._query(pynvml.nvmlDeviceGetComputeRunningProcesses)
            self._others = None if found is None or len(found) < ours else len(found) - ours
            self._polled_at = time.monotonic()
        return self._others

    def health(self) -> Health:
        """Return the ECC error counts, and the Xid errors since this monitor was created."""
        while self._events and len(self._xids) < _MAX_XIDS:
            if (event := _optional(pynvml.nvmlEventSetWait_v2, self._events, 0)) is None:
                break
            self._xids.append(event.eventData)
        corrected, uncorrected = (
            self._query(pynvml.nvmlDeviceGetTotalEccErrors, kind, pynvml.NVML_VOLATILE_ECC)
            for kind in (
                pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            )
        )
        return Health(corrected, uncorrected, tuple(self._xids) if self._events else None)

    def _listen(self) -> Any:
        """Subscribe to the GPU's Xid errors, and return the NVML event set."""
        events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(self._gpu, pynvml.nvmlEventTypeXidCriticalError, events)
        return events

    def _query(self, query: Callable[..., Any], *arguments: int) -> Any:
        return _optional(query, self._gpu, *arguments) if self._gpu else None


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML query, or None if it fails."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
