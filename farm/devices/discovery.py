"""What this machine has, found without starting Ray."""

import os
from pathlib import Path

import pynvml

from farm.model.errors import UserError
from farm.model.run.fleet import Target
from farm.model.run.settings import DeviceKind

__all__ = ["default_cpu_workers", "local_gpus", "local_kind"]

# Each CPU worker has a core to itself, beside one for its actor; more would share memory channels.
_MOST_DEFAULT_CPU_WORKERS = 4


def local_kind() -> DeviceKind:
    """A GPU that is there but does not answer is an error, never a reason to test the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    try:
        pynvml.nvmlInit()
        return "gpu" if pynvml.nvmlDeviceGetCount() else "cpu"
    except pynvml.NVMLError as error:
        no_driver = pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded
        if isinstance(error, no_driver) and not any(Path("/dev").glob("nvidia[0-9]*")):
            return "cpu"
        raise UserError(
            f"this machine has an NVIDIA GPU or driver, but NVML says: {error}. Mend the driver, "
            "or pass --cpu-workers 1 to test the CPU instead"
        ) from None


def local_gpus() -> list[Target]:
    """None if NVML has any trouble, which loading an environment will then explain."""
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            Target(pynvml.nvmlDeviceGetName(g), driver, pynvml.nvmlDeviceGetUUID(g)) for g in gpus
        ]
    except pynvml.NVMLError:
        return []


def default_cpu_workers() -> int:
    return max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_DEFAULT_CPU_WORKERS))
