"""The wheels that an environment can ask for, and the libraries in them."""

from dataclasses import dataclass
from typing import NamedTuple

__all__ = ["CPU_WHEEL", "WHEELS", "Package", "WheelLibrary"]


class WheelLibrary(NamedTuple):
    pattern: str
    """Of the file's name."""
    version_call: str


# In the order of loading: cuBLAS would otherwise link to whichever cuBLASLt it finds.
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
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"
