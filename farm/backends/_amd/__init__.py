"""Code that the AMD backends share: finding ROCm's libraries, and what each GPU can compute."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from farm.model.errors import UserError
from farm.model.loaded import loaded_files
from farm.model.number_formats import FNUZ

__all__ = [
    "OPERATION_N",
    "architecture",
    "check_libraries",
    "fp8_types",
    "has_tf32",
    "load_library",
]

# rocblas_operation_none and HIPBLAS_OP_N. The values for T and C follow it.
OPERATION_N = 111


def architecture() -> str:
    """Return the GPU's instruction set, such as gfx942."""
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(0)["gcnArchName"]
    return str(name.decode().partition(":")[0])


def fp8_types(architecture: str) -> tuple[str, ...]:
    """Return the 8-bit floats that a GPU's matrix cores multiply."""
    if architecture.startswith("gfx94"):
        return FNUZ
    return ("e4m3", "e5m2") if architecture.startswith(("gfx95", "gfx12")) else ()


def has_tf32(architecture: str) -> bool:
    """Return whether the libraries have a tf32 mode on a GPU. Others would silently use f32."""
    return architecture.startswith(("gfx94", "gfx95"))


def load_library(name: str) -> ctypes.CDLL:
    """Return the copy of a ROCm library that is already loaded, or else the installed one."""
    installed = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", name)
    path = next(iter(loaded_files(name)), installed if installed.exists() else name)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise UserError(
            f"{name} cannot be loaded ({error}): install it with ROCm, set ROCM_PATH to ROCm's "
            "folder, or list it in the environment's `libraries`"
        ) from None


def check_libraries(libraries: Sequence[ctypes.CDLL]) -> None:
    """Check that an environment that lists libraries includes at least one ROCm library."""
    names = (Path(each._name).name for each in libraries)
    if libraries and not any(each.startswith(("libroc", "libhip", "libamd")) for each in names):
        raise UserError("none of its `libraries` is rocBLAS or another ROCm library")
