"""Finds and calls the GEMMs of a BLAS library, through its CBLAS or its Fortran interface.

Every integer is passed as 64 bits. On x86-64 and AArch64, a library with 32-bit integers reads the
same value from them, so the width of a library's integers need not be known.
"""

import ctypes
import os
import re
from collections.abc import Sequence
from ctypes import CDLL, byref, c_char_p, c_double, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from farm.backends._groups import GroupGemm
from farm.model.backend import Library
from farm.model.blas_symbols import (
    GEMM_LETTERS,
    INTERFACE_VARIABLE,
    INTERFACES,
    find_function,
    gemm_symbol,
)
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.loaded import file_of
from farm.model.number_formats import FORMATS
from farm.model.text import quoted

__all__ = ["BlasLibrary", "choose_library"]

_PARTS = {"f32": c_float, "f64": c_double}
_LAYOUTS = {"row": 101, "col": 102}
_TRANSPOSES = {"N": 111, "T": 112, "C": 113}


def choose_library(libraries: Sequence[CDLL]) -> "BlasLibrary":
    """Return the last library with a CBLAS GEMM or, if none has one, with a Fortran GEMM.

    A library also gives the functions of those that it links to. If it has GEMMs of its own in only
    one interface, then that is the interface to test.
    """
    wanted = os.environ.get(INTERFACE_VARIABLE)
    if wanted and wanted not in INTERFACES:
        raise UserError(f'{INTERFACE_VARIABLE} must be "cblas" or "fortran", not {quoted(wanted)}')
    interfaces = [wanted] if wanted else INTERFACES
    found = [BlasLibrary(library, each) for each in interfaces for library in reversed(libraries)]
    owners = {each.file for each in found if each.has_own_gemm}
    for each in found:
        if each.has_own_gemm or (each.gemms and each.file not in owners):
            return each
    names = " or ".join(gemm_symbol(each, "f32") for each in interfaces)
    raise UserError(f"none of its libraries exports {names}, or such a GEMM of another type")


class BlasLibrary:
    """One interface of a loaded library."""

    def __init__(self, library: CDLL, interface: str) -> None:
        self._library, self._interface = library, interface
        self.gemms: dict[str, Any] = {}
        """The exported GEMMs, by dtype."""
        for dtype in GEMM_LETTERS:
            if gemm := find_function(library, self.symbol(dtype)):
                gemm.argtypes, gemm.restype = self._argument_types(dtype), None
                self.gemms[dtype] = gemm
        self.file = str(Path(library._name).resolve())
        self.has_own_gemm = self.file in map(file_of, self.gemms.values())

    def symbol(self, dtype: str) -> str:
        return gemm_symbol(self._interface, dtype)

    def describe(self) -> Library:
        # A wrapper library may get its GEMM from a library that it links to. Both are under test.
        gemm_files = [file_of(gemm) for gemm in self.gemms.values()]
        files = tuple(dict.fromkeys([self.file, *gemm_files]))
        name, version = _identify(self._library) or (Path(files[0]).name, "unknown")
        core_type = None
        if core_name := find_function(self._library, "openblas_get_corename"):
            core_name.restype = c_char_p
            core_type = core_name().decode()
        bits = 64 if any(each.__name__.endswith("64_") for each in self.gemms.values()) else 32
        return Library(name, version, files, f"scipy_openblas{bits}", core_type=core_type)

    def arguments(
        self, case: Case, dtype: str, gemms: Sequence[GroupGemm]
    ) -> list[tuple[Any, ...]]:
        """Return the arguments of the call for each GEMM. The single scales go into alpha."""
        alpha, beta = case.scalars
        alpha, beta = (self._scalar(x, dtype) for x in (alpha * case.scale_a * case.scale_b, beta))
        if self._interface == "fortran":
            return [_fortran_arguments(case, each, alpha, beta) for each in gemms]
        options = _LAYOUTS[case.layout], *(_TRANSPOSES[letter] for letter in case.transpose)
        return [
            (*options, m, n, k, alpha, a, case.lda, b, case.ldb, beta, c, case.ldc)
            for m, n, k, a, b, c in gemms
        ]

    def _argument_types(self, dtype: str) -> list[Any]:
        if self._interface == "fortran":
            return [*[c_void_p] * 13, c_size_t, c_size_t]
        scalar, matrix = _PARTS.get(dtype, c_void_p), [c_void_p, c_int64]
        return [*[c_int64] * 6, scalar, *matrix, *matrix, scalar, *matrix]

    def _scalar(self, value: complex, dtype: str) -> Any:
        """Return alpha or beta as an argument. Only CBLAS takes a real scalar by value."""
        if self._interface == "cblas" and dtype in _PARTS:
            return value
        part: Any = _PARTS[FORMATS[dtype].part.name]
        return (part * 2)(value.real, value.imag)


def _fortran_arguments(case: Case, gemm: GroupGemm, alpha: Any, beta: Any) -> tuple[Any, ...]:
    """Fortran takes addresses, and then the lengths of its strings. It is always column-major."""
    m, n, k, lda, ldb, ldc = (byref(c_int64(x)) for x in (*gemm[:3], case.lda, case.ldb, case.ldc))
    (op_a, op_b), (a, b, c) = (letter.encode() for letter in case.transpose), gemm[3:]
    if case.layout == "row":
        return op_b, op_a, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc, 1, 1
    return op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1, 1


def _identify(library: CDLL) -> tuple[str, str] | None:
    """Return the library's name and version, or None if it has no known version function."""
    for name, symbol in (("OpenBLAS", "openblas_get_config"), ("BLIS", "bli_info_get_version_str")):
        if function := find_function(library, symbol):
            function.restype = c_char_p
            return name, _version_in(function())
    if function := find_function(library, "MKL_Get_Version_String"):
        text = ctypes.create_string_buffer(256)
        function(text, len(text))
        return "MKL", _version_in(text.value)
    return None


def _version_in(text: bytes) -> str:
    found = re.search(rb"\d+(\.\d+)+", text)
    return found[0].decode() if found else "unknown"
