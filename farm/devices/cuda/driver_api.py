"""Asks CUDA's driver API for what CuPy does not report."""

from functools import cache
from typing import Any
from uuid import UUID

from cuda.bindings import driver

from farm.model.run.result import UNNAMED_KERNEL

__all__ = ["checked", "device_uuid", "kernel_name"]

# The driver API reports the names of kernels from CUDA 12.3 on.
_FIRST_VERSION_WITH_NAMES = 12030


def checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    """Check the status that a driver call returned, and return its other results."""
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"a query of CUDA's driver failed with {returned[0].name}")
    return returned[1:]


def device_uuid() -> str:
    """Return the UUID of the first visible device, which may be a MIG slice."""
    checked(driver.cuInit(0))
    (device,) = checked(driver.cuDeviceGet(0))
    # In CUDA 12, the function without a suffix gives the UUID of a slice's GPU.
    (found,) = checked(getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(device))
    return str(UUID(bytes=found.bytes))


def kernel_name(launch: Any) -> str:
    """Return the name of the kernel in the parameters of a graph node."""
    if _driver_version() < _FIRST_VERSION_WITH_NAMES:
        return UNNAMED_KERNEL
    (name,) = checked(
        driver.cuFuncGetName(launch.func)
        if int(launch.func)
        else driver.cuKernelGetName(launch.kern)
    )
    return str(name.decode())


@cache
def _driver_version() -> int:
    return int(checked(driver.cuDriverGetVersion())[0])
