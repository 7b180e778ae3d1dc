"""The parts of a `Device` that are particular to an AMD GPU."""

from collections.abc import Sequence

import cupy

from farm.devices.gpu.device import Gpu
from farm.devices.hip.graphs import HipGraph
from farm.devices.hip.smi import list_gpus
from farm.model.backend import Call
from farm.model.errors import UserError
from farm.model.loaded import loaded_files
from farm.model.platforms import HIP
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Telemetry
from farm.model.text import listed

__all__ = ["HipGpu"]

# hipDeviceAttributeWallClockRate, whose unit is kHz.
_WALL_CLOCK_RATE = 10017


class HipGpu(Gpu):
    platform = HIP

    def __init__(self) -> None:
        runtime = cupy.cuda.runtime
        properties = runtime.getDeviceProperties(0)
        # HIP and AMD SMI number GPUs differently.
        bus_id = cupy.cuda.Device(0).pci_bus_id.lower()
        if not (found := [each for each in list_gpus() if each.bus_id == bus_id]):
            raise RuntimeError(f"AMD SMI lists no GPU with the bus id {bus_id}")
        self._smi, self._memory = found[0], properties["totalGlobalMem"]
        cache_bytes = max(properties["l2CacheSize"], self._smi.largest_cache())
        ticks_per_us = runtime.deviceGetAttribute(_WALL_CLOCK_RATE, 0) / 1000
        super().__init__(properties, cache_bytes, ticks_per_us)

    def describe(self) -> DeviceInfo:
        if (runtimes := loaded_files("libamdhip64.so"))[1:]:
            raise UserError(
                f"two HIP runtimes are loaded, which cannot share memory: {listed(runtimes)}. If a "
                "kernel imports PyTorch, list PyTorch's copy in the environment's `libraries`"
            )
        release, build = divmod(cupy.cuda.runtime.runtimeGetVersion(), 100_000)
        version = f"{HIP.runtime} {release // 100}.{release % 100}.{build}"
        return self._smi.describe(self._memory, version, cupy.__version__)

    def telemetry(self) -> Telemetry:
        return self._smi.telemetry()

    def energy_mj(self) -> float | None:
        return self._smi.energy_mj()

    def capture(self, calls: Sequence[Call]) -> HipGraph:
        return HipGraph(self.stream, calls)
