"""Checks a node's NVIDIA driver, its GPUs and its CUDA packages, without starting CUDA."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pynvml

from farm.devices.cuda.health import NvmlHealthMonitor
from farm.devices.cuda.mig import is_partitioned, slices_of
from farm.devices.cuda.telemetry import throttle_reasons
from farm.devices.gpu_state import check_state
from farm.model.run.checkup import NodeCheck
from farm.model.text import counted

__all__ = ["check_cuda"]

# The first drivers for CUDA 12.0, 12.3 and 13.0.
_CUDA12_DRIVER, _NAMES_DRIVER, _CUDA13_DRIVER = 525, 545, 580
# CUDA 13 does not compile for Volta or earlier.
_CUDA13_CAPABILITY = (7, 5)
_OLDEST_CAPABILITY = (7, 0)

_EXTRAS = {"cupy-cuda12x": "cuda12", "cupy-cuda13x": "cuda13"}
_BINDINGS = ("cuda-bindings", "nvmath-python")


def check_cuda(installed: Mapping[str, str]) -> Iterator[NodeCheck]:
    """Check the driver, each GPU, and the extra. `installed` has the packages' versions by name."""
    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
        driver = int(version.partition(".")[0])
        yield _check_driver(version, driver)
        capabilities = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            capabilities.append(pynvml.nvmlDeviceGetCudaComputeCapability(gpu))
            yield from _check_gpu(f"GPU {index}", gpu, capabilities[-1])
    except pynvml.NVMLError as error:
        fix = "Run nvidia-smi, and look for Xid errors in the output of dmesg."
        yield NodeCheck("driver", f"NVML says: {error}", "problem", fix)
        return
    runs_cuda13 = driver >= _CUDA13_DRIVER and min(capabilities) >= _CUDA13_CAPABILITY
    yield _check_extra(installed, runs_cuda13)
    yield from _check_cusparselt(installed)


def _check_driver(version: str, driver: int) -> NodeCheck:
    if driver < _CUDA12_DRIVER:
        fix = f"Install driver {_CUDA12_DRIVER} or newer."
        return NodeCheck("driver", f"{version}, which is too old for CUDA 12", "problem", fix)
    if driver < _NAMES_DRIVER:
        fix = f"Install driver {_NAMES_DRIVER} or newer if reports should name kernels."
        return NodeCheck("driver", f"{version}, which does not name kernels", "warning", fix)
    return NodeCheck("driver", version)


def _check_gpu(subject: str, gpu: Any, capability: tuple[int, int]) -> Iterator[NodeCheck]:
    """Describe a GPU, and add a check for each thing that is wrong with it."""
    monitor = NvmlHealthMonitor(pynvml.nvmlDeviceGetUUID(gpu))
    health, others = monitor.health(), monitor.others(ours=0)
    name, (major, minor) = pynvml.nvmlDeviceGetName(gpu), capability
    yield NodeCheck(subject, f"{name}, compute capability {major}.{minor}")
    if capability < _OLDEST_CAPABILITY:
        fix = "Hide it with CUDA_VISIBLE_DEVICES if its cases cannot start."
        yield NodeCheck(subject, "older than Volta, which is not supported", "warning", fix)
    if is_partitioned(gpu):
        if slices := slices_of(gpu):
            yield NodeCheck(subject, f"MIG mode, with {counted(len(slices), 'slice')}")
        else:
            fix = "Create slices with `nvidia-smi mig`, or turn MIG mode off."
            yield NodeCheck(subject, "MIG mode, with no slice that can be used", "problem", fix)
    commands = "nvidia-smi", "nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE"
    yield from check_state(subject, others, throttle_reasons(gpu), health.ecc_uncorrected, commands)


def _check_extra(installed: Mapping[str, str], runs_cuda13: bool) -> NodeCheck:
    install = f'install gemm-farm with the extra "{"cuda13" if runs_cuda13 else "cuda12"}".'
    # conda's package, and one that is built from source, is named just cupy.
    cupys = [name for name in ("cupy", *_EXTRAS) if name in installed]
    missing = ["CuPy"] * (not cupys) + [name for name in _BINDINGS if name not in installed]
    if missing:
        return NodeCheck("extra", f"missing: {', '.join(missing)}", "problem", install.capitalize())
    if len(cupys) > 1:
        found = f"{' and '.join(cupys)} overwrite each other"
        return NodeCheck("extra", found, "problem", f"Uninstall them, and {install}")
    if cupys == ["cupy-cuda13x"] and not runs_cuda13:
        found = f"CUDA 13 needs driver {_CUDA13_DRIVER} and compute capability 7.5, or newer"
        return NodeCheck("extra", found, "problem", f"In a new virtual environment, {install}")
    return NodeCheck("extra", _EXTRAS.get(cupys[0], "none, but CuPy is installed"))


def _check_cusparselt(installed: Mapping[str, str]) -> Iterator[NodeCheck]:
    """PyTorch may have replaced the extra's cuSPARSELt with an older one."""
    versions = (each for name, each in installed.items() if name.startswith("nvidia-cusparselt"))
    if re.match(r"$|0\.[0-7]\.", version := next(versions, "")):
        fix = "Sparse cases need its wheel in version 0.8 or later, which the extra installs."
        yield NodeCheck("cuSPARSELt", version or "not installed", "warning", fix)
