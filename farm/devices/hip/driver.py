"""The `Driver` of AMD GPUs. It finds them through AMD SMI."""

import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from farm.devices.drivers import Driver
from farm.devices.hip.checkup import COMPUTE_DEVICE, check_hip
from farm.devices.hip.smi import SmiError, SmiHealthMonitor, list_gpus
from farm.model.errors import UserError
from farm.model.platforms import VISIBILITY_VARIABLES
from farm.model.run.checkup import NodeCheck
from farm.model.run.fleet import DeviceId

if TYPE_CHECKING:
    from farm.devices.base import Device

__all__ = ["DRIVER"]


class _HipDriver(Driver):
    def __init__(self) -> None:
        self.programs = {"hipcc": "CuPy, which asks it for ROCm's headers, and for --repro"}

    def import_packages(self, with_torch: bool) -> None:
        # PyTorch's wheels bring their own HIP runtime. CuPy shares it only if it is loaded first.
        if with_torch and find_spec("torch"):
            import_module("torch")
        import_module("farm.devices.hip.device")

    def open(self, slot: int) -> "Device":
        from farm.devices.hip.device import HipGpu

        return HipGpu()

    def is_installed(self) -> bool:
        return COMPUTE_DEVICE.exists()

    def has_devices(self) -> bool:
        """Many CPUs include an AMD GPU, so one counts only if AMD SMI is installed for it."""
        # HIP obeys CUDA's variable too.
        is_hidden = any(os.environ.get(each) in ("", "-1") for each in VISIBILITY_VARIABLES)
        if is_hidden or not find_spec("amdsmi"):
            return False
        try:
            return bool(list_gpus())
        except SmiError as error:
            if not self.is_installed():
                return False
            raise UserError(
                f"this machine has an AMD GPU or driver, but AMD SMI does not work: {error}. Fix "
                "that, or pass --cpu-workers 1 to test the CPU instead"
            ) from None

    def devices(self) -> list[DeviceId]:
        try:
            return [each.id for each in list_gpus()]
        except SmiError:
            return []

    def health_monitor(self, uuid: str) -> SmiHealthMonitor:
        return SmiHealthMonitor(uuid)

    def check(self, installed: Mapping[str, str]) -> Iterator[NodeCheck]:
        return check_hip(installed)


DRIVER = _HipDriver()
