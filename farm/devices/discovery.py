"""Finds the platform of this machine, without starting Ray, CUDA or HIP."""

import os
from contextlib import suppress
from pathlib import Path

from farm.devices.drivers import driver_of
from farm.model.errors import UserError
from farm.model.platforms import CPU, CUDA, GPU_PLATFORMS, DeviceKind, Platform
from farm.model.run.fleet import DeviceId

__all__ = [
    "cores_per_gpu",
    "default_cpu_workers",
    "local_gpus",
    "local_kind",
    "local_platform",
    "platform_for",
]

# A CPU worker needs one core for measuring and one for its actor. More workers than this would
# compete for memory channels.
_MOST_DEFAULT_CPU_WORKERS = 4

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def local_platform() -> Platform:
    """Return the platform of this machine's GPUs, or the CPU's if it has none. NVIDIA's is first.

    Raises UserError if a GPU does not answer, so that a broken driver never leads to a CPU run.
    """
    return next((each for each in GPU_PLATFORMS if driver_of(each).has_devices()), CPU)


def local_kind() -> DeviceKind:
    """Return the kind of device of `local_platform`."""
    return local_platform().kind


def platform_for(kind: DeviceKind) -> Platform:
    """Return the platform through which this machine should reach a device of this kind.

    If no GPU answers, it is the likeliest one, so that opening the GPU gives a useful error.
    """
    if kind == "cpu":
        return CPU
    with suppress(UserError):
        if (found := local_platform()) is not CPU:
            return found
    return next((each for each in GPU_PLATFORMS if driver_of(each).is_installed()), CUDA)


def local_gpus() -> list[DeviceId]:
    """Return this machine's GPUs, or none if their driver fails."""
    return driver_of(platform_for("gpu")).devices()


def cores_per_gpu() -> int:
    """Return each GPU's share of the cores that this process may use."""
    return _usable_cores() // max(len(local_gpus()), 1)


def default_cpu_workers() -> int:
    return max(1, min(_usable_cores() // 2, _MOST_DEFAULT_CPU_WORKERS))


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    # The file is missing, or has `max` for the quota, unless a container limits the CPU time.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, quota // period)
    return cores
