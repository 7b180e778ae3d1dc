"""Finds the devices of this machine, without starting Ray or CUDA."""

import os
from pathlib import Path

import pynvml

from farm.model.errors import UserError
from farm.model.run.fleet import DeviceId
from farm.model.run.settings import DeviceKind

__all__ = ["default_cpu_workers", "local_gpus", "local_kind"]

# A CPU worker needs one core for measuring and one for its actor. More workers than this would
# compete for memory channels.
_MOST_DEFAULT_CPU_WORKERS = 4


def local_kind() -> DeviceKind:
    """Return "gpu" if this machine has a GPU, and "cpu" otherwise.

    Raises UserError if a GPU does not answer, so that a broken driver never leads to a CPU run.
    """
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
            f"this machine has an NVIDIA GPU or driver, but NVML says: {error}. Fix the driver, "
            "or pass --cpu-workers 1 to test the CPU instead"
        ) from None


def local_gpus() -> list[DeviceId]:
    """Return all GPUs, or none if NVML fails. Loading an environment then reports the error."""
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            DeviceId(pynvml.nvmlDeviceGetName(g), driver, pynvml.nvmlDeviceGetUUID(g)) for g in gpus
        ]
    except pynvml.NVMLError:
        return []


def default_cpu_workers() -> int:
    return max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_DEFAULT_CPU_WORKERS))
