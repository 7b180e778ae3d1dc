"""How CUDA and HIP name the types and the libraries of a standalone program, and build it."""

from typing import NamedTuple

from farm.model.platforms import HIP, Platform

__all__ = ["LIBRARIES", "build_command", "types_on"]


class CType(NamedTuple):
    """How a number format is written in C++."""

    part: str
    """The C++ type of a real number, or of one part of a complex number."""
    enumerator: str
    header: str | None = None


_CUDA_TYPES = {
    "f64": CType("double", "CUDA_R_64F"),
    "f32": CType("float", "CUDA_R_32F"),
    "f16": CType("__half", "CUDA_R_16F", "cuda_fp16.h"),
    "bf16": CType("__nv_bfloat16", "CUDA_R_16BF", "cuda_bf16.h"),
    "e4m3": CType("__nv_fp8_e4m3", "CUDA_R_8F_E4M3", "cuda_fp8.h"),
    "e5m2": CType("__nv_fp8_e5m2", "CUDA_R_8F_E5M2", "cuda_fp8.h"),
    "i8": CType("int8_t", "CUDA_R_8I"),
    "i32": CType("int32_t", "CUDA_R_32I"),
    "c64": CType("float", "CUDA_C_32F"),
    "c128": CType("double", "CUDA_C_64F"),
}
_HIP_TYPES = {
    **{x: _CUDA_TYPES[x] for x in ("f64", "f32", "i8", "i32", "c64", "c128")},
    "f16": CType("__half", "HIP_R_16F", "hip/hip_fp16.h"),
    "bf16": CType("__hip_bfloat16", "HIP_R_16BF", "hip/hip_bf16.h"),
    "e4m3": CType("__hip_fp8_e4m3", "HIP_R_8F_E4M3", "hip/hip_fp8.h"),
    "e5m2": CType("__hip_fp8_e5m2", "HIP_R_8F_E5M2", "hip/hip_fp8.h"),
    "e4m3fnuz": CType("__hip_fp8_e4m3_fnuz", "HIP_R_8F_E4M3_FNUZ", "hip/hip_fp8.h"),
    "e5m2fnuz": CType("__hip_fp8_e5m2_fnuz", "HIP_R_8F_E5M2_FNUZ", "hip/hip_fp8.h"),
}


class GpuLibrary(NamedTuple):
    header: str
    handle: str
    """The type of its handle."""


LIBRARIES = {
    "cublas": GpuLibrary("cublas_v2.h", "cublasHandle_t"),
    "cublaslt": GpuLibrary("cublasLt.h", "cublasLtHandle_t"),
    "rocblas": GpuLibrary("rocblas/rocblas.h", "rocblas_handle"),
    "hipblaslt": GpuLibrary("hipblaslt/hipblaslt.h", "hipblasLtHandle_t"),
}


def types_on(platform: Platform) -> dict[str, CType]:
    """Return the C++ form of each number format."""
    if platform is not HIP:
        return _CUDA_TYPES
    return {
        name: each._replace(enumerator=each.enumerator.replace("CUDA_", "HIP_"))
        for name, each in _HIP_TYPES.items()
    }


def build_command(platform: Platform, backend: str, file_name: str) -> str:
    """Return the command that builds a program for this machine's GPU, as `repro`."""
    if platform is HIP:
        return f"hipcc -O2 -std=c++17 --offload-arch=native -o repro {file_name} -l{backend}"
    return f"nvcc -O2 -std=c++17 -arch=native -o repro {file_name} -lcublas -lcublasLt"
