"""`cblas_sgemm` and `cblas_dgemm` of any CBLAS with 32-bit integers, on the CPU."""

import ctypes
import re
from collections.abc import Sequence
from ctypes import CDLL, c_char_p, c_double, c_float, c_int, c_void_p
from functools import partial
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

from farm.model.backend import Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported, UserError
from farm.model.loaded import file_of
from farm.model.matrix import Operands
from farm.model.settings import DeviceKind

__all__ = ["DEVICE", "Blas", "load"]

DEVICE: DeviceKind = "cpu"

_SYMBOLS = {"f32": ("cblas_sgemm", c_float), "f64": ("cblas_dgemm", c_double)}
_LAYOUTS = {"row": 101, "col": 102}
_TRANSPOSES = {"N": 111, "T": 112}


def load(stream: int, libraries: Sequence[CDLL]) -> "Blas":
    """The last of the environment's libraries that has a GEMM, or the installed OpenBLAS."""
    for library in reversed(libraries):
        if any(_find(library, symbol) for symbol, _ in _SYMBOLS.values()):
            return Blas(library)
    # Falling back would pass the installed library off as the one that was asked for.
    if libraries:
        raise UserError("none of its libraries exports cblas_sgemm or cblas_dgemm")
    try:
        folder = Path(str(distribution("scipy-openblas32").locate_file("scipy_openblas32/lib")))
    except PackageNotFoundError:
        raise UserError("its Python has no scipy-openblas32; name one in `packages`") from None
    return Blas(CDLL(str(next(folder.glob("libscipy_openblas*.so")))))


class Blas:
    axes = frozenset(
        {"out_dtype", "compute", "transpose", "layout", "alpha", "beta", "init"}
        | {"lda", "ldb", "ldc", "offset_a", "offset_b", "offset_c"}
    )

    def __init__(self, library: CDLL) -> None:
        self._gemms: dict[str, Any] = {}
        for compute, (symbol, scalar) in _SYMBOLS.items():
            if gemm := _find(library, symbol):
                matrix = [c_void_p, c_int]
                gemm.argtypes = [*[c_int] * 6, scalar, *matrix, *matrix, scalar, *matrix]
                gemm.restype = None
                self._gemms[compute] = gemm
        # A wrapper's GEMM may live in a library that it links to: both are under test.
        homes = [file_of(gemm) for gemm in self._gemms.values()]
        files = tuple(dict.fromkeys([str(Path(library._name).resolve()), *homes]))
        name, version = _identify(library) or (Path(files[0]).name, "unknown")
        self.library = Library(name, version, files, wheel="scipy_openblas32")

    def bind(self, case: Case, operands: Operands) -> Call:
        if case.compute not in _SYMBOLS:
            raise Unsupported(f"CBLAS has no {case.compute} compute type")
        if case.compute not in self._gemms:
            raise Unsupported(f"the library does not export {_SYMBOLS[case.compute][0]}")
        if case.dtype != case.compute:
            return self._bind_widened(case, operands)
        return Call(self._launch(case, [m.pointer for m in operands[:3]]), self._symbol(case))

    def _bind_widened(self, case: Case, operands: Operands) -> Call:
        """The guards travel with the matrices, both ways, so stray writes still show."""
        import numpy as np

        from farm.model.arrays import as_bits, host_buffers, inside

        matrices = operands[:3]
        narrow = [host_buffers(matrix) for matrix in matrices]
        wide = [np.empty(buffer.shape, np.float32) for buffer in narrow]

        def widen() -> None:
            for small, large in zip(narrow, wide, strict=True):
                large[...] = small

        def narrow_again() -> None:
            for matrix, small, large in zip(matrices, narrow, wide, strict=True):
                with np.errstate(all="ignore"):
                    rounded = large.astype(small.dtype)
                    written = as_bits(large) != as_bits(small.astype(np.float32))
                if matrix is operands.c:
                    inside(matrix, written)[...] = False
                # A stray write that rounding would undo must still change a bit.
                as_bits(rounded)[written & (as_bits(rounded) == as_bits(small))] ^= 1
                small[...] = rounded

        pointers = [
            buffer.ctypes.data + matrix.lead * buffer.itemsize
            for buffer, matrix in zip(wide, matrices, strict=True)
        ]
        return Call(
            self._launch(case, pointers),
            f"{self._symbol(case)} (widened from {case.dtype})",
            prepare=widen,
            finish=narrow_again,
        )

    def _symbol(self, case: Case) -> str:
        return _SYMBOLS[case.compute][0]

    def _launch(self, case: Case, pointers: Sequence[int]) -> "partial[None]":
        a, b, c = pointers
        return partial(
            self._gemms[case.compute],
            _LAYOUTS[case.layout],
            *(_TRANSPOSES[letter] for letter in case.transpose),
            *(case.m, case.n, case.k),
            *(case.alpha, a, case.lda, b, case.ldb),
            *(case.beta, c, case.ldc),
        )


def _find(library: CDLL, symbol: str) -> Any:
    """SciPy's builds of OpenBLAS prefix their symbols."""
    return getattr(library, symbol, None) or getattr(library, f"scipy_{symbol}", None)


def _identify(library: CDLL) -> tuple[str, str] | None:
    """Name and version, for the libraries that can be asked."""
    for name, symbol in (("OpenBLAS", "openblas_get_config"), ("BLIS", "bli_info_get_version_str")):
        if function := _find(library, symbol):
            function.restype = c_char_p
            return name, _version_in(function())
    if function := _find(library, "MKL_Get_Version_String"):
        text = ctypes.create_string_buffer(256)
        function(text, len(text))
        return "MKL", _version_in(text.value)
    return None


def _version_in(text: bytes) -> str:
    found = re.search(rb"\d+(\.\d+)+", text)
    return found[0].decode() if found else "unknown"
