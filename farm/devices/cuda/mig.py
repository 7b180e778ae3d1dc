"""Lists the MIG slices of a GPU through NVML. Each slice is a device of its own."""

from contextlib import suppress
from typing import Any

import pynvml

__all__ = ["is_partitioned", "slices_of"]


def is_partitioned(gpu: Any) -> bool:
    """Return whether the GPU is in MIG mode."""
    try:
        return bool(pynvml.nvmlDeviceGetMigMode(gpu)[0])
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return False


def slices_of(gpu: Any) -> list[Any]:
    """Return the handles of the GPU's slices that this process may use.

    NVML's name for a slice ends with its profile, as in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
    """
    slices = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        # The indices have gaps, and a container has access only to its own slices.
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index))
    return slices
