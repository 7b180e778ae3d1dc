"""Code that the GPU vendors' libraries share: arguments, the order of operands, and errors."""

import ctypes
import struct
from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from farm.backends._groups import GroupGemm, group_gemms
from farm.model.case import PACKED, Case, per_case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.loaded import loaded_files
from farm.model.matrix import Matrix, Operands
from farm.model.number_formats import FP8

if TYPE_CHECKING:
    from farm.backends._contraction import Lowering

__all__ = [
    "ArgumentBuffers",
    "Factor",
    "batch_stride",
    "column_major",
    "column_major_groups",
    "epilogue_name",
    "error_for",
    "lowered",
    "single_loaded_file",
    "tensor_scales",
]

# cuBLASLt and hipBLASLt have the same names for them.
_EPILOGUES = {
    **{"none": "DEFAULT", "bias": "BIAS", "relu": "RELU", "gelu": "GELU"},
    **{"bias_relu": "RELU_BIAS", "bias_gelu": "GELU_BIAS"},
    **{"gelu_aux": "GELU_AUX", "bias_gelu_aux": "GELU_AUX_BIAS"},
    **{"relu_aux": "RELU_AUX", "bias_relu_aux": "RELU_AUX_BIAS"},
    **{name: name.upper() for name in ("dgelu", "dgelu_bgrad", "drelu", "drelu_bgrad")},
}

# Any other status is a failure of the library, because the call is valid.
_ERRORS = {"NOT_SUPPORTED": Unsupported, "ARCH_MISMATCH": Unsupported, "ALLOC_FAILED": MemoryError}

_SCALAR_BYTES = 16


class Factor(NamedTuple):
    """One of the two matrices that are multiplied, with its transpose and leading dimension."""

    name: str
    matrix: Matrix
    operation: int
    """0, 1 or 2 for N, T or C, which are cuBLAS's values."""
    ld: int


class ArgumentBuffers:
    """Owns the memory of small arguments that are passed by address. It must outlive the call."""

    def __init__(self) -> None:
        self._owners: list[object] = []

    def on_host(self, data: bytes) -> int:
        """Copy the bytes to host memory, and return their address."""
        self._owners.append(buffer := _host_buffer(data))
        return ctypes.addressof(buffer)

    def integers(self, values: Iterable[int], on_device: bool = False) -> int:
        """Copy the values to an int32 array, and return its address."""
        return (self.on_device if on_device else self.on_host)(array("i", values).tobytes())

    def pointers(self, addresses: Iterable[int]) -> int:
        """Copy the addresses to an array in GPU memory, and return its address."""
        return self.on_device(array("Q", addresses).tobytes())

    def on_device(self, data: bytes) -> int:
        """Copy the bytes to GPU memory, and return their address."""
        import cupy
        import numpy as np

        self._owners.append(copy := cupy.asarray(np.frombuffer(data, np.uint8)))
        return int(copy.data.ptr)

    def scalars(self, case: Case) -> list[int]:
        """Return the addresses of alpha and beta, on the side that `case.pointer_mode` selects."""
        if case.pointer_mode == "device":
            return [self.on_device(packed) for packed, _ in case.packed_scalars()]
        self._owners.append(buffers := _host_scalars(case))
        return list(map(ctypes.addressof, buffers))

    def operand(self, case: Case, matrix: Matrix) -> int:
        """Return the matrix's address or, in `pointers` mode, the address of its pointer array."""
        if case.batch_mode == "strided":
            return matrix.pointer
        from farm.backends._arrays import member_pointers

        return self.on_device(member_pointers(matrix, max(case.batch, 1)).tobytes())


def _host_buffer(data: bytes) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(data, max(len(data), _SCALAR_BYTES))


@per_case
def _host_scalars(case: Case) -> list[ctypes.Array[ctypes.c_char]]:
    return [_host_buffer(packed) for packed, _ in case.packed_scalars()]


def column_major(case: Case, operands: Operands) -> tuple[int, int, Factor, Factor]:
    """Return m, n and the left and right factors for a column-major library.

    A row-major C = op(A) op(B) is computed as the column-major C^T = op(B)^T op(A)^T.
    """
    a = Factor("a", operands.a, "NTC".index(case.transpose[0]), case.lda)
    b = Factor("b", operands.b, "NTC".index(case.transpose[1]), case.ldb)
    return (case.n, case.m, b, a) if case.layout == "row" else (case.m, case.n, a, b)


def column_major_groups(case: Case, operands: Operands) -> list[GroupGemm]:
    """Return each group's GEMM for a column-major library. `a` is its left factor."""
    gemms = group_gemms(operands)
    if case.layout == "col":
        return gemms
    return [GroupGemm(n, m, k, b, a, c) for m, n, k, a, b, c in gemms]


def batch_stride(case: Case, x: Matrix, given: int) -> int:
    """Return the stride to pass for a matrix. A batch of one passes the given stride."""
    if not case.strided_call:
        return x.step
    return x.outer * x.ld if given == PACKED else given


def epilogue_name(case: Case, operands: Operands) -> str:
    """Return the end of the name of the case's epilogue in cuBLASLt and hipBLASLt."""
    _, _, left, _ = column_major(case, operands)
    side = "A" if case.epilogue[-1] == left.name else "B"
    return _EPILOGUES.get(case.epilogue) or f"BGRAD{side}"


def tensor_scales(case: Case) -> dict[str, bytes]:
    """Return the single scale of each of "a", "b" and "d" that has one, as an f32."""
    if case.dtype not in FP8 or case.has_block_scales:
        return {}
    names = "abd" if case.out_dtype in FP8 else "ab"
    return {name: struct.pack("f", getattr(case, f"scale_{name}")) for name in names}


def lowered(case: Case, operands: Operands) -> "Lowering":
    """Rewrite a contraction as a GEMM, with any temporary copies on the GPU."""
    import cupy

    from farm.backends._contraction import Lowering

    return Lowering(cupy, case, operands)


def error_for(library: str, status: str, function: str) -> Exception:
    """Return the exception to raise for a status such as CUBLAS_STATUS_INVALID_VALUE."""
    message = f"{library} returned {status} from {function}"
    kind = _ERRORS.get(status.partition("_STATUS_")[2])
    return kind(message) if kind else LibraryError(message, status)


def single_loaded_file(name: str) -> str:
    """Return the path of the loaded library with this name. There must be exactly one."""
    files = loaded_files(name)
    if len(files) != 1:
        raise UserError(
            f"exactly one {name} must be loaded, so that it is clear which is tested; "
            f"found: {', '.join(files) or 'none'}"
        )
    return files[0]
