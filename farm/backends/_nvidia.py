"""Code that the NVIDIA backends share: enum values, errors, arguments and operand order."""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.backends._groups import GroupGemm, group_gemms
from farm.model.case import PACKED, Case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.loaded import loaded_files
from farm.model.matrix import Matrix, Operands

if TYPE_CHECKING:
    from farm.backends._contraction import Lowering

__all__ = [
    "COMPUTE_TYPES",
    "DATA_TYPES",
    "OPERATIONS",
    "ArgumentBuffers",
    "Factor",
    "batch_stride",
    "check_libraries",
    "column_major",
    "column_major_groups",
    "error_for",
    "lowered",
    "single_loaded_file",
    "sm_count_target",
    "version_of",
]

# The values of cudaDataType_t, cublasComputeType_t and cublasOperation_t.
DATA_TYPES = {
    **{"f32": 0, "f64": 1, "f16": 2, "i8": 3, "c64": 4, "c128": 5},
    **{"i32": 10, "bf16": 14, "e4m3": 28, "e5m2": 29, "e2m1": 33},
}
COMPUTE_TYPES = {"f16": 64, "f32": 68, "f64": 70, "i32": 72, "tf32": 77}
OPERATIONS = {"N": 0, "T": 1, "C": 2}

# Any other status is a failure of the library, because the call is valid.
_ERRORS = {"NOT_SUPPORTED": Unsupported, "ARCH_MISMATCH": Unsupported, "ALLOC_FAILED": MemoryError}

_SCALAR_BYTES = 16


class Factor(NamedTuple):
    """One of the two matrices that are multiplied, with its transpose and leading dimension."""

    name: str
    matrix: Matrix
    operation: int
    ld: int


class ArgumentBuffers:
    """Owns the memory of small arguments that are passed by address. It must outlive the call."""

    def __init__(self) -> None:
        self._owners: list[object] = []

    def on_host(self, data: bytes) -> int:
        """Copy the bytes to host memory, and return their address."""
        self._owners.append(
            buffer := ctypes.create_string_buffer(data, max(len(data), _SCALAR_BYTES))
        )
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
        keep = self.on_device if case.pointer_mode == "device" else self.on_host
        return [keep(packed) for packed, _ in case.packed_scalars()]

    def operand(self, case: Case, matrix: Matrix) -> int:
        """Return the matrix's address or, in `pointers` mode, the address of its pointer array."""
        from farm.backends._arrays import member_pointers

        if case.batch_mode == "strided":
            return matrix.pointer
        return self.on_device(member_pointers(matrix, max(case.batch, 1)).tobytes())


def column_major(case: Case, operands: Operands) -> tuple[int, int, Factor, Factor]:
    """Return m, n and the left and right factors for a column-major library.

    A row-major C = op(A) op(B) is computed as the column-major C^T = op(B)^T op(A)^T.
    """
    a = Factor("a", operands.a, OPERATIONS[case.transpose[0]], case.lda)
    b = Factor("b", operands.b, OPERATIONS[case.transpose[1]], case.ldb)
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


def sm_count_target(case: Case) -> int:
    """Return the case's `sm_count`. Raises Unsupported if the GPU has fewer SMs."""
    if case.sm_count:
        import cupy

        if case.sm_count > (available := cupy.cuda.Device().attributes["MultiProcessorCount"]):
            raise Unsupported(f"this GPU has only {available} SMs")
    return case.sm_count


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


def version_of(get_property: Callable[[int], Any]) -> str:
    """Return "major.minor.patch", given a function such as `cublasGetProperty`."""
    return ".".join(str(get_property(part)) for part in range(3))


def check_libraries(libraries: Sequence[ctypes.CDLL]) -> None:
    """Check that an environment that lists libraries includes at least one CUDA library.

    Nothing more is needed to select a library, because the bindings prefer one that is already
    loaded to an installed one.
    """
    # A list with only libcuda or libcudart is meant for use with the installed cuBLAS. A list
    # without any CUDA library is a mistake.
    if libraries and not any(Path(each._name).name.startswith("libcu") for each in libraries):
        raise UserError("none of its `libraries` is cuBLAS or another CUDA library")


def single_loaded_file(name: str) -> str:
    """Return the path of the loaded library with this name. There must be exactly one."""
    files = loaded_files(name)
    if len(files) != 1:
        raise UserError(
            f"exactly one {name} must be loaded, so that it is clear which is tested; "
            f"found: {', '.join(files) or 'none'}"
        )
    return files[0]
