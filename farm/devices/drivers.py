"""Defines `Driver`, the one way to the devices of a platform.

Each platform's package has a module `driver` with a `DRIVER`. Only its `open` starts CUDA or HIP,
so a submitter or an actor can call the other methods without taking a GPU.
"""

import importlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

from farm.devices.health import HealthMonitor
from farm.model.platforms import Platform
from farm.model.run.checkup import NodeCheck
from farm.model.run.fleet import DeviceId

if TYPE_CHECKING:
    from farm.devices.base import Device

__all__ = ["Driver", "driver_of"]


class Driver(Protocol):
    """The devices of one platform on this machine. The defaults are those of a CPU."""

    programs: Mapping[str, str]
    """The programs that only some features need, each with that feature."""

    def import_packages(self, with_torch: bool) -> None:
        """Import what `open` needs, without using the device. PyTorch may be needed too."""
        return

    def open(self, slot: int) -> "Device":
        """Start the runtime, and return the first visible GPU, or the CPU worker in this slot."""

    def is_installed(self) -> bool:
        """Return whether the kernel has the platform's driver loaded, even if it does not work."""
        return True

    def has_devices(self) -> bool:
        """Return whether a device is visible. Raises UserError if the driver does not answer."""
        return True

    def devices(self) -> list[DeviceId]:
        """Return all GPUs, or none if the driver fails. `open` then reports the error."""
        return []

    def ray_devices(self) -> tuple[dict[str, str], int | None]:
        """Return the variables that a local Ray needs, and a count if it cannot count the GPUs."""
        return {}, None

    def health_monitor(self, uuid: str) -> HealthMonitor | None:
        """Return a monitor of the GPU with this UUID."""
        return None

    def check(self, installed: Mapping[str, str]) -> Iterator[NodeCheck]:
        """Check the driver, the GPUs and the packages, which `installed` has by name."""
        return iter(())


def driver_of(platform: Platform) -> Driver:
    """Return a platform's driver. It is imported only now, because each has its own packages."""
    package = platform.runtime.lower() or platform.name
    driver: Driver = importlib.import_module(f"farm.devices.{package}.driver").DRIVER
    return driver
