"""The wheels that an environment can list in `packages`, and the libraries that they contain."""

from dataclasses import dataclass
from typing import NamedTuple

__all__ = ["CPU_WHEEL", "WHEELS", "Package", "WheelLibrary"]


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

CPU_WHEEL = "scipy-openblas32"

WHEELS = {
    "nvidia-cublas": _CUBLAS,
    "nvidia-cublas-cu12": _CUBLAS,
    "nvidia-cusparselt-cu12": _CUSPARSELT,
    "nvidia-cusparselt-cu13": _CUSPARSELT,
    CPU_WHEEL: (WheelLibrary("lib*openblas*.so", "openblas_get_config"),),
}


@dataclass(frozen=True)
class Package:
    """One exact version of a wheel."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"
