"""Finds the devices of this machine, without starting Ray or CUDA."""

import os
from pathlib import Path

import pynvml

from farm.devices.cuda.mig import is_partitioned, slices_of
from farm.model.errors import UserError
from farm.model.run.fleet import DeviceId
from farm.model.run.settings import DeviceKind

__all__ = ["default_cpu_workers", "local_gpus", "local_kind", "visible_slices"]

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
    """Return all GPUs, with the slices in place of a GPU in MIG mode.

    Returns none if NVML fails. Loading an environment then reports the error.
    """
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        devices = (x for gpu in gpus for x in (slices_of(gpu) if is_partitioned(gpu) else [gpu]))
        return [
            DeviceId(pynvml.nvmlDeviceGetName(x), driver, pynvml.nvmlDeviceGetUUID(x))
            for x in devices
        ]
    except pynvml.NVMLError:
        return []


def visible_slices() -> list[str]:
    """Return the UUIDs of the visible devices if any is a MIG slice, and otherwise nothing.

    Ray counts and numbers only whole GPUs, so it must be given these.
    """
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    uuids = [each.uuid for each in local_gpus()] if chosen is None else chosen.split(",")
    return uuids if any(each.startswith("MIG-") for each in uuids) else []


def default_cpu_workers() -> int:
    return max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_DEFAULT_CPU_WORKERS))
