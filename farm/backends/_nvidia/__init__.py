"""Code that the NVIDIA backends share: enum values and rules."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from farm.model.case import Case
from farm.model.errors import Unsupported, UserError
from farm.model.number_formats import FNUZ

__all__ = [
    "COMPUTE_TYPES",
    "DATA_TYPES",
    "check_libraries",
    "check_types",
    "sm_count_target",
    "version_of",
]

# The values of cudaDataType_t and cublasComputeType_t.
DATA_TYPES = {
    **{"f32": 0, "f64": 1, "f16": 2, "i8": 3, "c64": 4, "c128": 5},
    **{"i32": 10, "bf16": 14, "e4m3": 28, "e5m2": 29, "e2m1": 33},
}
COMPUTE_TYPES = {"f16": 64, "f32": 68, "f64": 70, "i32": 72, "tf32": 77}


def check_types(case: Case) -> None:
    """Raise Unsupported if the case has a type that only AMD's libraries have."""
    if case.dtype in FNUZ:
        raise Unsupported(f"NVIDIA's libraries have no {case.dtype}")


def sm_count_target(case: Case) -> int:
    """Return the case's `sm_count`. Raises Unsupported if the GPU has fewer SMs."""
    if case.sm_count:
        import cupy

        if case.sm_count > (available := cupy.cuda.Device().attributes["MultiProcessorCount"]):
            raise Unsupported(f"this GPU has only {available} SMs")
    return case.sm_count


def version_of(get_property: Callable[[int], Any]) -> str:
    """Return "major.minor.patch", given a function such as `cublasGetProperty`."""
    return ".".join(str(get_property(part)) for part in range(3))


def check_libraries(libraries: Sequence[ctypes.CDLL]) -> None:
    """Check that an environment that lists libraries includes at least one CUDA library.

    Nothing more is needed to select a library, because the bindings prefer one that is already
    loaded to an installed one.
    """
    # A list with only libcuda or libcudart is meant for use with the installed cuBLAS. A list
    # without any CUDA library is a mistake.
    if libraries and not any(Path(each._name).name.startswith("libcu") for each in libraries):
        raise UserError("none of its `libraries` is cuBLAS or another CUDA library")
