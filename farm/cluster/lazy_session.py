"""A Ray session that is opened at its first use, so that a job can be checked before Ray loads."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from farm.devices.discovery import local_platform, platform_for
from farm.model.platforms import CPU, GPU_PLATFORMS, DeviceKind, Platform

if TYPE_CHECKING:
    from farm.cluster.runtime import Capacity

__all__ = ["LazySession", "platforms_of"]


class LazySession(ExitStack):
    """Takes the arguments of `ray.session.session`, and closes the session if it was opened."""

    def __init__(
        self, address: str | None, cpu_workers: int | None, kind: DeviceKind | None
    ) -> None:
        super().__init__()
        self._address, self._cpu_workers = address, cpu_workers
        self._required_kind: DeviceKind | None = "cpu" if cpu_workers else kind

    @property
    def platforms(self) -> Sequence[Platform]:
        """The platforms that the devices may be of. Only to ask a cluster is the session opened."""
        if self._required_kind == "cpu":
            return [CPU]
        ray = sys.modules.get("ray")
        if self._address or (ray and ray.is_initialized()):
            return GPU_PLATFORMS if (self._required_kind or self.capacity.kind) == "gpu" else [CPU]
        return [platform_for("gpu") if self._required_kind else local_platform()]

    @cached_property
    def capacity(self) -> "Capacity":
        from farm.cluster.ray.session import session

        return self.enter_context(session(self._address, self._cpu_workers, self._required_kind))


def platforms_of(capacity: "Capacity") -> Sequence[Platform]:
    """Return the platforms that the devices of an open session may be of."""
    is_known = capacity.is_embedded or capacity.kind == "cpu"
    return [platform_for(capacity.kind)] if is_known else GPU_PLATFORMS
