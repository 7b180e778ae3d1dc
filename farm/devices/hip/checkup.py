"""Checks a node's AMD driver, its GPUs and its ROCm packages, without starting HIP."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from farm.devices.gpu_state import check_state
from farm.devices.hip.smi import SmiGpu, list_gpus
from farm.model.platforms import HIP
from farm.model.run.checkup import NodeCheck

__all__ = ["COMPUTE_DEVICE", "check_hip"]

COMPUTE_DEVICE = Path("/dev/kfd")

# Throttling shows as counters that grow between two readings.
_THROTTLE_SECONDS = 0.1


def check_hip(installed: Mapping[str, str]) -> Iterator[NodeCheck]:
    """Check the driver, each GPU, and the extra. AMD SMI must list at least one GPU."""
    gpus = list_gpus()
    yield NodeCheck("platform", "AMD, which is experimental", "warning", HIP.caveat or "")
    if COMPUTE_DEVICE.exists() and not os.access(COMPUTE_DEVICE, os.R_OK | os.W_OK):
        fix = "Add this user to the groups render and video, and log in again."
        yield NodeCheck("driver", f"this user may not open {COMPUTE_DEVICE}", "problem", fix)
    else:
        yield NodeCheck("driver", gpus[0].id.driver)
    for index, gpu in enumerate(gpus):
        yield from _check_gpu(f"GPU {index}", gpu)
    yield _check_extra(sorted(name for name in installed if "cupy" in name.split("-")))


def _check_gpu(subject: str, gpu: SmiGpu) -> Iterator[NodeCheck]:
    """Describe a GPU, and add a check for each thing that is wrong with it."""
    yield NodeCheck(subject, f"{gpu.id.sku}, {gpu.architecture}")
    gpu.telemetry()
    time.sleep(_THROTTLE_SECONDS)
    state = gpu.count_processes(), gpu.telemetry().throttle_reasons, gpu.health().ecc_uncorrected
    yield from check_state(subject, *state, ("amd-smi process", "amd-smi metric"))


def _check_extra(cupys: list[str]) -> NodeCheck:
    install = 'install gemm-farm with the extra "rocm7".'
    if not cupys:
        return NodeCheck("extra", "missing: CuPy", "problem", install.capitalize())
    if len(cupys) > 1 or "cuda" in cupys[0]:
        found = f"an AMD GPU needs one CuPy, for ROCm, but there is {' and '.join(cupys)}"
        return NodeCheck("extra", found, "problem", f"In a new virtual environment, {install}")
    return NodeCheck("extra", "rocm7" if "rocm" in cupys[0] else "none, but CuPy is installed")
