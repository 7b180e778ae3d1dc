"""The C interface of rocBLAS, through ctypes. AMD publishes no Python bindings for it."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

from farm.backends._amd import load_library
from farm.model.errors import LibraryError, Unsupported

__all__ = ["DATA_TYPES", "GEMM_LETTERS", "SIGNATURES", "function", "version"]

# The values of rocblas_datatype.
DATA_TYPES = {
    **{"f16": 150, "f32": 151, "f64": 152, "c64": 154, "c128": 155},
    **{"i8": 160, "i32": 162, "bf16": 168},
}
# The letter in the name of the function whose matrices and sums all have this type.
GEMM_LETTERS = {"f16": "h", "f32": "s", "f64": "d", "c64": "c", "c128": "z"}

# The values of rocblas_status, in order.
_STATUSES = (
    *("success", "invalid_handle", "not_implemented", "invalid_pointer", "invalid_size"),
    *("memory_error", "internal_error", "perf_degraded", "size_query_mismatch", "size_increased"),
    *("size_unchanged", "invalid_value", "continue", "check_numerics_fail", "excluded_from_build"),
    "arch_mismatch",
)
# `perf_degraded` says that the result is correct, but a larger workspace would have been faster.
_SUCCESSES = ("success", "perf_degraded")
# Any other status is a failure of the library, because the call is valid.
_ERRORS: dict[str, type[Exception]] = {
    **dict.fromkeys(("not_implemented", "excluded_from_build", "arch_mismatch"), Unsupported),
    "memory_error": MemoryError,
}


def _gemm_signatures(form: str) -> dict[str, list[Any]]:
    """Return the argument types of the functions for one form of batch."""
    stride, count = [c_int64] * ("strided" in form), [c_int] * bool(form)
    matrix, typed_matrix = [c_void_p, c_int, *stride], [c_void_p, c_int, c_int, *stride]
    # The handle, two operations, m, n, k and alpha.
    head = [c_void_p, *[c_int] * 5, c_void_p]
    plain = [*head, *matrix, *matrix, c_void_p, *matrix, *count]
    # The last two are the compute type and the algorithm.
    extended = [*head, *typed_matrix * 2, c_void_p, *typed_matrix * 2, *count, c_int, c_int]
    return {
        **{f"{letter}gemm{form}": plain for letter in GEMM_LETTERS.values()},
        f"gemm{form}_ex": [*extended, c_int, c_uint],
        f"gemm{form}_ex_get_solutions": [*extended, c_uint, c_void_p, c_void_p],
    }


# The argument types of each function, by its name without the prefix `rocblas_`.
SIGNATURES: dict[str, list[Any]] = {
    **{"create_handle": [c_void_p], "get_version_string": [c_char_p, c_size_t]},
    **{"get_version_string_size": [c_void_p], "set_workspace": [c_void_p, c_void_p, c_size_t]},
    **{"set_stream": [c_void_p, c_void_p], "get_math_mode": [c_void_p, c_void_p]},
    **{f"set_{mode}_mode": [c_void_p, c_int] for mode in ("pointer", "atomics", "math")},
    **_gemm_signatures(""),
    **_gemm_signatures("_batched"),
    **_gemm_signatures("_strided_batched"),
}


@cache
def function(name: str) -> Callable[..., None]:
    """Return `rocblas_NAME`, which raises the exception for any status that is an error."""
    if not (symbol := getattr(load_library("librocblas.so"), f"rocblas_{name}", None)):
        raise Unsupported(f"this rocBLAS has no rocblas_{name}")
    symbol.argtypes = SIGNATURES[name]

    def call(*arguments: object) -> None:
        if number := symbol(*arguments):
            status = _STATUSES[number] if 0 < number < len(_STATUSES) else str(number)
            if status not in _SUCCESSES:
                raise _error_for(status, name)

    return call


def _error_for(status: str, name: str) -> Exception:
    message = f"rocBLAS returned rocblas_status_{status} from rocblas_{name}"
    kind = _ERRORS.get(status)
    return kind(message) if kind else LibraryError(message, f"rocblas_status_{status}")


def version() -> str:
    """Return "major.minor.patch". The commit, which follows it, is covered by the build id."""
    size = c_size_t()
    function("get_version_string_size")(ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    function("get_version_string")(text, size)
    return ".".join(text.value.decode().split(".")[:3])
