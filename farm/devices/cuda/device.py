"""The parts of a `Device` that are particular to an NVIDIA GPU."""

from collections.abc import Sequence

import cupy

from farm.devices.cuda.driver_api import device_uuid
from farm.devices.cuda.graphs import CudaGraph
from farm.devices.cuda.telemetry import GpuMonitor
from farm.devices.gpu.device import Gpu
from farm.model.backend import Call
from farm.model.loaded import loaded_files
from farm.model.platforms import CUDA
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Telemetry

__all__ = ["CudaGpu"]


class CudaGpu(Gpu):
    platform = CUDA

    def __init__(self) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(0)
        self._monitor = GpuMonitor(
            cupy.cuda.Device(0).pci_bus_id, device_uuid(), properties["totalGlobalMem"]
        )
        super().__init__(properties, properties["l2CacheSize"], ticks_per_us=1000)

    def describe(self) -> DeviceInfo:
        major, minor = divmod(cupy.cuda.runtime.runtimeGetVersion() // 10, 100)
        return self._monitor.describe(
            libcuda_path=", ".join(loaded_files("libcuda.so")),
            cuda_runtime_version=f"{major}.{minor}",
            cupy_version=cupy.__version__,
        )

    def telemetry(self) -> Telemetry:
        return self._monitor.telemetry()

    def energy_mj(self) -> float | None:
        return self._monitor.energy_mj()

    def capture(self, calls: Sequence[Call]) -> CudaGraph:
        return CudaGraph(self._stream, calls)
