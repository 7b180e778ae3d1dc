"""What NVIDIA's libraries share: their numbers, statuses, scalars and column-major view."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.loaded import loaded_files
from farm.model.matrix import Matrix, Operands

if TYPE_CHECKING:
    from farm.backends._contraction import Lowering

__all__ = [
    "COMPUTE_TYPES",
    "DATA_TYPES",
    "OPERATIONS",
    "Factor",
    "HostArguments",
    "check_libraries",
    "column_major",
    "error_for",
    "lowered",
    "only_copy",
    "version_of",
]

# cudaDataType_t, cublasComputeType_t and cublasOperation_t
DATA_TYPES = {
    **{"f32": 0, "f64": 1, "f16": 2, "i8": 3, "c64": 4, "c128": 5},
    **{"i32": 10, "bf16": 14, "e4m3": 28, "e5m2": 29},
}
COMPUTE_TYPES = {"f16": 64, "f32": 68, "f64": 70, "i32": 72, "tf32": 77}
OPERATIONS = {"N": 0, "T": 1, "C": 2}

# Any other status is the library's failure: the call is valid.
_ERRORS = {"NOT_SUPPORTED": Unsupported, "ARCH_MISMATCH": Unsupported, "ALLOC_FAILED": MemoryError}

_SCALAR_BYTES = 16


class Factor(NamedTuple):
    """One of the two factors."""

    name: str
    matrix: Matrix
    operation: int
    ld: int


class HostArguments:
    """Small arguments that a call passes by address. It must outlive the call."""

    def __init__(self) -> None:
        self._owners: list[object] = []

    def on_host(self, data: bytes) -> int:
        self._owners.append(
            buffer := ctypes.create_string_buffer(data, max(len(data), _SCALAR_BYTES))
        )
        return ctypes.addressof(buffer)

    def on_device(self, data: bytes) -> int:
        import cupy
        import numpy as np

        self._owners.append(array := cupy.asarray(np.frombuffer(data, np.uint8)))
        return int(array.data.ptr)

    def scalars(self, case: Case) -> list[int]:
        """Alpha and beta, where the case's pointer mode has them."""
        keep = self.on_device if case.pointer_mode == "device" else self.on_host
        return [keep(packed) for packed, _ in case.packed_scalars()]

    def operand(self, case: Case, matrix: Matrix) -> int:
        """The matrix's address, or that of an array of its members' addresses."""
        from farm.backends._arrays import member_pointers

        if case.batch_mode == "strided":
            return matrix.pointer
        return self.on_device(member_pointers(matrix, max(case.batch, 1)).tobytes())


def column_major(case: Case, operands: Operands) -> tuple[int, int, Factor, Factor]:
    """m, n and the factors, in order. A row-major C is the column-major op(B)' op(A)'."""
    a = Factor("a", operands.a, OPERATIONS[case.transpose[0]], case.lda)
    b = Factor("b", operands.b, OPERATIONS[case.transpose[1]], case.ldb)
    return (case.n, case.m, b, a) if case.layout == "row" else (case.m, case.n, a, b)


def lowered(case: Case, operands: Operands) -> "Lowering":
    """A contraction as a GEMM, with its copies on the GPU."""
    import cupy

    from farm.backends._contraction import Lowering

    return Lowering(cupy, case, operands)


def error_for(library: str, status: str, function: str) -> Exception:
    """`status` is a name such as CUBLAS_STATUS_INVALID_VALUE."""
    message = f"{library} returned {status} from {function}"
    kind = _ERRORS.get(status.partition("_STATUS_")[2])
    return kind(message) if kind else LibraryError(message, status)


def version_of(get_property: Callable[[int], Any]) -> str:
    return ".".join(str(get_property(part)) for part in range(3))


def check_libraries(libraries: Sequence[ctypes.CDLL]) -> None:
    """The bindings take a library that is already loaded before they look for an installed one."""
    # A list with only libcuda or libcudart is meant for the installed cuBLAS; any other is a slip.
    if libraries and not any(Path(each._name).name.startswith("libcu") for each in libraries):
        raise UserError("none of its libraries is cuBLAS, or another of CUDA's")


def only_copy(name: str) -> str:
    files = loaded_files(name)
    if len(files) != 1:
        raise UserError(
            f"exactly one {name} must be loaded, so that it is clear which is tested; "
            f"found: {', '.join(files) or 'none'}"
        )
    return files[0]
