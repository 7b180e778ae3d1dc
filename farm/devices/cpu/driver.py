"""The `Driver` of the CPU platform."""

from farm.devices.cpu import Cpu
from farm.devices.drivers import Driver

__all__ = ["DRIVER"]


class _CpuDriver(Driver):
    def __init__(self) -> None:
        self.programs = {"c++": "compiling a --repro program"}

    def open(self, slot: int) -> Cpu:
        return Cpu(slot)


DRIVER = _CpuDriver()
