"""An actor's watch over its GPU: other processes, ECC counts and Xid errors."""

import time
from collections.abc import Callable
from typing import Any

import pynvml

from farm.model.run.fleet import Health

__all__ = ["HealthMonitor"]

# Shorter than any process takes to start on a GPU, and long beside the query.
_LOOK_SECONDS = 0.2

# A failing card can raise the same error without end.
_MOST_XIDS = 1000


class HealthMonitor:
    """It never raises: a GPU that has fallen off the bus answers every query with an error."""

    def __init__(self, uuid: str) -> None:
        _optional(pynvml.nvmlInit)
        self._gpu = _optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        self._events = _optional(self._listen) if self._gpu else None
        self._xids: list[int] = []
        self._others: int | None = None
        self._looked = -_LOOK_SECONDS

    def others(self, ours: int) -> int | None:
        """They are counted, because in a container NVML gives the host's process ids."""
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            found = self._query(pynvml.nvmlDeviceGetComputeRunningProcesses)
            self._others = None if found is None or len(found) < ours else len(found) - ours
            self._looked = time.monotonic()
        return self._others

    def health(self) -> Health:
        while self._events and len(self._xids) < _MOST_XIDS:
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
        events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(self._gpu, pynvml.nvmlEventTypeXidCriticalError, events)
        return events

    def _query(self, query: Callable[..., Any], *arguments: int) -> Any:
        return _optional(query, self._gpu, *arguments) if self._gpu else None


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
