"""A Ray session that is opened at its first use, so that a job can be checked before Ray loads."""

import sys
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from farm.devices.discovery import local_kind
from farm.model.run.settings import DeviceKind

if TYPE_CHECKING:
    from farm.cluster.runtime import Capacity

__all__ = ["LazySession"]


class LazySession(ExitStack):
    """Takes the arguments of `ray.session.session`, and closes the session if it was opened."""

    def __init__(
        self, address: str | None, cpu_workers: int | None, kind: DeviceKind | None
    ) -> None:
        super().__init__()
        self._address, self._cpu_workers = address, cpu_workers
        self._required_kind: DeviceKind | None = "cpu" if cpu_workers else kind

    @property
    def kind(self) -> DeviceKind:
        """The kind of device to plan for. It opens the session only if a cluster must be asked."""
        if self._required_kind:
            return self._required_kind
        ray = sys.modules.get("ray")
        if self._address or (ray and ray.is_initialized()):
            return self.capacity.kind
        return local_kind()

    @cached_property
    def capacity(self) -> "Capacity":
        from farm.cluster.ray.session import session

        return self.enter_context(session(self._address, self._cpu_workers, self._required_kind))
