"""Stands in for farm/devices/cuda/device.py."""

import cupy

from farm.devices.cuda.telemetry import GpuMonitor
from farm.devices.gpu.device import Gpu
from farm.devices.hip.graphs import HipGraph
from farm.model.platforms import CUDA, HIP


class CudaGpu(Gpu):
    # The kernels are compiled in their HIP form.
    platform = HIP

    def __init__(self):
        properties = cupy.cuda.runtime.getDeviceProperties(0)
        super().__init__(properties, properties["l2CacheSize"], 1000)
        self.platform, self._monitor = CUDA, GpuMonitor("bus", memory=properties["totalGlobalMem"])

    def describe(self):
        return self._monitor.describe("", "13.0", cupy.__version__)

    def telemetry(self):
        return self._monitor.telemetry()

    def energy_mj(self):
        return self._monitor.energy_mj()

    def capture(self, calls):
        return HipGraph(self.stream, calls)
