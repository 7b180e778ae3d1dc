"""The `Driver` of NVIDIA GPUs. It finds them through NVML."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pynvml

from farm.devices.cuda.checkup import check_cuda
from farm.devices.cuda.health import NvmlHealthMonitor
from farm.devices.cuda.mig import is_partitioned, slices_of
from farm.devices.drivers import Driver
from farm.model.errors import UserError
from farm.model.run.checkup import NodeCheck
from farm.model.run.fleet import DeviceId

if TYPE_CHECKING:
    from farm.devices.base import Device

__all__ = ["DRIVER"]

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class _CudaDriver(Driver):
    def __init__(self) -> None:
        self.programs = {
            "nvcc": "compiling a --repro program",
            "compute-sanitizer": "a `sanitizer`",
        }

    def import_packages(self, with_torch: bool) -> None:
        import_module("farm.devices.cuda.device")
        if with_torch:
            with suppress(ImportError):  # The backend reports this.
                import_module("torch")

    def open(self, slot: int) -> "Device":
        from farm.devices.cuda.device import CudaGpu

        return CudaGpu()

    def is_installed(self) -> bool:
        return any(Path("/dev").glob("nvidia[0-9]*"))

    def has_devices(self) -> bool:
        if os.environ.get(_VISIBLE) in ("", "-1"):
            return False
        try:
            pynvml.nvmlInit()
            return bool(pynvml.nvmlDeviceGetCount())
        except pynvml.NVMLError as error:
            no_driver = pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded
            if isinstance(error, no_driver) and not self.is_installed():
                return False
            raise UserError(
                f"this machine has an NVIDIA GPU or driver, but NVML says: {error}. Fix the "
                "driver, or pass --cpu-workers 1 to test the CPU instead"
            ) from None

    def devices(self) -> list[DeviceId]:
        """A GPU in MIG mode is replaced by its slices."""
        try:
            pynvml.nvmlInit()
            driver = pynvml.nvmlSystemGetDriverVersion()
            gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            found = (x for gpu in gpus for x in (slices_of(gpu) if is_partitioned(gpu) else [gpu]))
            return [
                DeviceId(pynvml.nvmlDeviceGetName(x), driver, pynvml.nvmlDeviceGetUUID(x))
                for x in found
            ]
        except pynvml.NVMLError:
            return []

    def ray_devices(self) -> tuple[dict[str, str], int | None]:
        """Ray counts and numbers only whole GPUs, so it must be given the UUIDs of MIG slices."""
        chosen = os.environ.get(_VISIBLE)
        uuids = [each.uuid for each in self.devices()] if chosen is None else chosen.split(",")
        if any(each.startswith("MIG-") for each in uuids):
            return {_VISIBLE: ",".join(uuids)}, len(uuids)
        return {}, None

    def health_monitor(self, uuid: str) -> NvmlHealthMonitor:
        return NvmlHealthMonitor(uuid)

    def check(self, installed: Mapping[str, str]) -> Iterator[NodeCheck]:
        return check_cuda(installed)


DRIVER = _CudaDriver()
