"""The part of nvmath's cuBLAS bindings for a real GEMM with f32 sums, on rocBLAS's double."""

import ctypes

from farm.backends._amd.rocblas_api import function

LIBRARIES = [ctypes.CDLL(name) for name in ("libcublas.so.13", "libcublasLt.so.13")]

# From cudaDataType_t to rocblas_datatype.
TYPES = {0: 151, 2: 150, 14: 168}


class cuBLASError(Exception):
    pass


def get_property(part):
    return (13, 1, 0)[part]


def create():
    function("create_handle")(ctypes.byref(handle := ctypes.c_void_p()))
    function("set_atomics_mode")(handle, 0)
    return handle.value


set_stream, set_workspace = function("set_stream"), function("set_workspace")
set_pointer_mode = function("set_pointer_mode")


def set_sm_count_target(handle, count):
    assert not count


def gemm_ex(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, *rest):
    c_type, ldc, _compute, _algo = rest
    inputs, output = (a, TYPES[a_type], lda, b, TYPES[b_type], ldb), (c, TYPES[c_type], ldc)
    head = handle, 111 + a_op, 111 + b_op, m, n, k
    function("gemm_ex")(*head, alpha, *inputs, beta, *output, *output, TYPES[0], 0, 0, 0)
