"""The C interface of hipBLASLt, through ctypes.

AMD's Python bindings for it exist only for a later ROCm than the one that CuPy is built for. The
tests compare these values and signatures with those bindings.
"""

import ctypes
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from farm.backends._amd import load_library
from farm.backends._gpu_calls import error_for

__all__ = [
    *("ATTRIBUTES", "COMPUTE_TYPES", "DATA_TYPES", "EPILOGUES", "OUTER_VECTOR", "SIGNATURES"),
    *("STATUSES", "Algo", "Descriptor", "HeuristicResult", "function"),
]

# The values of hipDataType, hipblasComputeType_t and hipblasLtEpilogue_t.
DATA_TYPES = {
    **{"f32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14},
    **{"e4m3": 28, "e5m2": 29, "e4m3fnuz": 1000, "e5m2fnuz": 1001},
}
COMPUTE_TYPES = {"f32": 2, "tf32": 6, "f64": 7, "i32": 9}
EPILOGUES = {
    **{"DEFAULT": 1, "RELU": 2, "BIAS": 4, "RELU_BIAS": 6, "GELU": 32, "GELU_BIAS": 36},
    **{"GELU_AUX": 160, "GELU_AUX_BIAS": 164, "DGELU": 192, "DGELU_BGRAD": 208},
    **{"BGRADA": 256, "BGRADB": 512},
}
# HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
OUTER_VECTOR = 3

# The number and the type of each attribute, by the kind of descriptor and the end of its name.
ATTRIBUTES: dict[str, dict[str, tuple[int, Any]]] = {
    "MatrixLayout": {"BATCH_COUNT": (0, c_int32), "STRIDED_BATCH_OFFSET": (1, c_int64)},
    "MatmulPreference": {"MAX_WORKSPACE_BYTES": (1, c_uint64)},
    "MatmulDesc": {
        **{"TRANSA": (0, c_int32), "TRANSB": (1, c_int32), "EPILOGUE": (2, c_int32)},
        **{"BIAS_POINTER": (3, c_void_p), "BIAS_DATA_TYPE": (4, c_int32)},
        **{"A_SCALE_POINTER": (5, c_void_p), "B_SCALE_POINTER": (6, c_void_p)},
        **{"D_SCALE_POINTER": (8, c_void_p), "EPILOGUE_AUX_POINTER": (10, c_void_p)},
        **{"EPILOGUE_AUX_LD": (11, c_int64), "EPILOGUE_AUX_BATCH_STRIDE": (12, c_int64)},
        **{"A_SCALE_MODE": (31, c_int32), "B_SCALE_MODE": (32, c_int32)},
    },
}

# The values of hipblasStatus_t, in order.
STATUSES = (
    *("SUCCESS", "NOT_INITIALIZED", "ALLOC_FAILED", "INVALID_VALUE", "MAPPING_ERROR"),
    *("EXECUTION_FAILED", "INTERNAL_ERROR", "NOT_SUPPORTED", "ARCH_MISMATCH"),
    *("HANDLE_IS_NULLPTR", "INVALID_ENUM", "UNKNOWN"),
)

# The argument types of each function, by its name without the prefix `hipblasLt`.
SIGNATURES: dict[str, list[Any]] = {
    **{"Create": [c_void_p], "GetVersion": [c_void_p, c_void_p]},
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    **{"MatmulDescCreate": [c_void_p, c_int, c_int], "MatmulPreferenceCreate": [c_void_p]},
    **{f"{kind}Destroy": [c_void_p] for kind in ATTRIBUTES},
    **{f"{kind}SetAttribute": [c_void_p, c_int, c_void_p, c_size_t] for kind in ATTRIBUTES},
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}


class Algo(ctypes.Structure):
    """hipblasLtMatmulAlgo_t. Its data begins with the index of a solution."""

    _fields_ = (("data", c_int32 * 4), ("max_workspace_bytes", c_size_t))


class HeuristicResult(ctypes.Structure):
    """hipblasLtMatmulHeuristicResult_t"""

    _fields_ = (
        *(("algo", Algo), ("workspaceSize", c_size_t), ("state", c_int)),
        *(("wavesCount", c_float), ("reserved", c_int * 4)),
    )


@cache
def function(name: str) -> Callable[..., None]:
    """Return `hipblasLtNAME`, which raises the exception for any status that is an error."""
    symbol = getattr(load_library("libhipblaslt.so"), f"hipblasLt{name}")
    symbol.argtypes = SIGNATURES[name]

    def call(*arguments: object) -> None:
        if number := symbol(*arguments):
            status = STATUSES[number] if 0 < number < len(STATUSES) else str(number)
            raise error_for("hipBLASLt", f"HIPBLAS_STATUS_{status}", f"hipblasLt{name}")

    return call


class Descriptor:
    """A descriptor of one of the kinds in `ATTRIBUTES`, which is destroyed with this object."""

    def __init__(self, kind: str, arguments: tuple[int, ...], values: Mapping[str, int]) -> None:
        """`arguments` are those of the function that creates it, and `values` its attributes."""
        # ctypes passes this attribute when it is given the object.
        self._as_parameter_ = c_void_p()
        function(f"{kind}Create")(byref(self._as_parameter_), *arguments)
        weakref.finalize(self, function(f"{kind}Destroy"), self._as_parameter_)
        for name, value in values.items():
            number, c_type = ATTRIBUTES[kind][name]
            size = ctypes.sizeof(c_type)
            function(f"{kind}SetAttribute")(self, number, byref(c_type(value)), size)
