"""The packages of an environment, and the wheels among them whose libraries are preloaded."""

import re
from dataclasses import dataclass
from typing import NamedTuple

__all__ = ["CPU_WHEEL", "WHEELS", "Package", "WheelLibrary", "normalized_name", "versions_in"]


class WheelLibrary(NamedTuple):
    """A shared library in a wheel."""

    pattern: str
    """A glob pattern for the file's name."""
    version_call: str
    """The library's function that reports its version."""


# These are in load order. If cuBLAS came first, it would link to whichever cuBLASLt it found.
_CUBLAS = (
    WheelLibrary("libcublasLt.so.*", "cublasLtGetProperty"),
    WheelLibrary("libcublas.so.*", "cublasGetProperty"),
)
_CUSPARSELT = (WheelLibrary("libcusparseLt.so.*", "cusparseLtGetProperty"),)
_OPENBLAS = (WheelLibrary("lib*openblas*.so", "openblas_get_config"),)

CPU_WHEEL = "scipy-openblas32"

WHEELS = {
    "nvidia-cublas": _CUBLAS,
    "nvidia-cublas-cu12": _CUBLAS,
    "nvidia-cusparselt-cu12": _CUSPARSELT,
    "nvidia-cusparselt-cu13": _CUSPARSELT,
    CPU_WHEEL: _OPENBLAS,
    "scipy-openblas64": _OPENBLAS,
}


@dataclass(frozen=True)
class Package:
    """One exact version of a package."""

    name: str
    version: str
    extras: str = ""
    """The requested extras, with their brackets."""

    def __str__(self) -> str:
        return f"{self.name}{self.extras}=={self.version}"

    @property
    def is_library(self) -> bool:
        """Whether it is one of `WHEELS`, which is installed alone and loaded before all else."""
        return self.name in WHEELS

    @property
    def provides(self) -> object:
        """What the package supplies. An environment cannot have two that supply the same."""
        return WHEELS.get(self.name, self.name)


def normalized_name(name: str) -> str:
    """Return the standard spelling of a package's name."""
    return re.sub(r"[-_.]+", "-", name).lower()


def versions_in(text: object) -> dict[str, str]:
    """Parse a column such as "numpy==2.4.6, torch==2.13.0". A missing value gives no versions."""
    pairs = (each.partition("==") for each in text.split(", ")) if isinstance(text, str) else ()
    return {name.partition("[")[0]: version for name, _, version in pairs}
