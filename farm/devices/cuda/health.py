"""Monitors a worker's GPU through NVML for other processes, ECC errors and Xid errors."""

from collections.abc import Callable
from typing import Any

import pynvml

from farm.devices.health import HealthMonitor
from farm.model.run.fleet import Health

__all__ = ["NvmlHealthMonitor"]

# A failing GPU can report the same error endlessly.
_MAX_XIDS = 1000


class NvmlHealthMonitor(HealthMonitor):
    def __init__(self, uuid: str) -> None:
        _optional(pynvml.nvmlInit)
        self._device = self._gpu = _optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        # A MIG slice has its own processes, but the errors are those of its GPU.
        if self._device and uuid.startswith("MIG-"):
            self._gpu = _optional(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, self._device)
        self._events = _optional(self._listen) if self._gpu else None
        self._xids: list[int] = []

    def _count_processes(self) -> int | None:
        query = pynvml.nvmlDeviceGetComputeRunningProcesses
        found = _optional(query, self._device) if self._device else None
        return None if found is None else len(found)

    def health(self) -> Health:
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
