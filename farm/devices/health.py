"""Defines `HealthMonitor`, which watches a worker's GPU for other processes and for errors."""

import time
from abc import ABC, abstractmethod

from farm.model.run.fleet import Health

__all__ = ["HealthMonitor"]

# The process count is cached for this long. That is less than any process needs to start on a GPU,
# and much more than the query takes.
_POLL_SECONDS = 0.2


class HealthMonitor(ABC):
    """Reads the health of one GPU.

    A reading is None if the driver reports an error. No such error is raised, because a GPU that
    has fallen off the bus fails every query.
    """

    _others: int | None = None
    _polled_at = -_POLL_SECONDS

    def others(self, ours: int) -> int | None:
        """Return the number of compute processes on the GPU beyond `ours`, or None if unknown.

        Processes are counted instead of identified, because a driver reports the host's process
        ids inside a container.
        """
        if time.monotonic() - self._polled_at >= _POLL_SECONDS:
            found = self._count_processes()
            self._others = None if found is None or found < ours else found - ours
            self._polled_at = time.monotonic()
        return self._others

    @abstractmethod
    def health(self) -> Health:
        """Return the ECC error counts, and any Xid errors since this monitor was created."""

    @abstractmethod
    def _count_processes(self) -> int | None:
        """Return the number of compute processes on the GPU."""
