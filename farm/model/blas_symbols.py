"""The names under which a BLAS library may export its functions."""

from ctypes import CDLL
from typing import Any

__all__ = [
    "GEMM_LETTERS",
    "INTERFACES",
    "INTERFACE_VARIABLE",
    "find_function",
    "gemm_symbol",
    "spellings",
]

GEMM_LETTERS = {"f32": "s", "f64": "d", "c64": "c", "c128": "z"}

INTERFACES = ("cblas", "fortran")
"""The interfaces, in order of preference."""

INTERFACE_VARIABLE = "FARM_BLAS_INTERFACE"
"""The environment variable that selects `cblas` or `fortran` in a library that has both."""


def gemm_symbol(interface: str, dtype: str) -> str:
    """Return the standard name of a GEMM, such as `cblas_sgemm` or `sgemm_`."""
    name = f"{GEMM_LETTERS[dtype]}gemm"
    return f"cblas_{name}" if interface == "cblas" else f"{name}_"


def spellings(symbol: str) -> list[str]:
    """Return the names that a function may have, in the order in which they are tried.

    SciPy's builds of OpenBLAS add a prefix. Builds with 64-bit integers may add a suffix.
    """
    names = symbol, f"{symbol}64_", f"{symbol.removesuffix('_')}_64"
    return [prefix + name for name in names for prefix in ("", "scipy_")]


def find_function(library: CDLL, symbol: str) -> Any:
    """Return the library's function under the first spelling that it exports, or None."""
    return next(filter(None, (getattr(library, name, None) for name in spellings(symbol))), None)
