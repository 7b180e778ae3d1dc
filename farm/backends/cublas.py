"""`cublasGemmEx`, and its strided-batched and pointer-array forms."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from farm.backends import _nvidia as nvidia
from farm.backends._instances import instance_index
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.formats import FP8
from farm.model.invalid_calls import null_arguments
from farm.model.kinds import (
    CONTRACT,
    CONTRACTION,
    GEMM,
    kind_names,
    kind_of,
)
from farm.model.matrix import Operands
from farm.model.run.settings import DeviceKind

__all__ = ["DEVICE", "Cublas", "load"]

DEVICE: DeviceKind = "gpu"

# CUBLAS_GEMM_DEFAULT, and CUBLAS_GEMM_ALGO0_TENSOR_OP to CUBLAS_GEMM_ALGO15_TENSOR_OP
_DEFAULT_ALGORITHM = -1
_LEGACY_ALGORITHMS = range(100, 116)

_POINTER_MODES = {"host": 0, "device": 1}

# The manual's tables of return values call the rest an invalid value. They do not cover a negative
# batch or a null matrix in all of the three calls.
_REFUSALS = {
    "null_handle": "CUBLAS_STATUS_NOT_INITIALIZED",
    **dict.fromkeys(("negative_batch", "null_a", "null_b", "null_c")),
}


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "Cublas":
    nvidia.check_libraries(libraries)
    return Cublas(stream)


class Cublas(Backend):
    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "compute", "workspace", "batch", "batch_mode", "pointer_mode", "algo"}
    )
    kinds = kind_names(GEMM, CONTRACTION, CONTRACT)

    def __init__(self, stream: int) -> None:
        from nvmath.bindings import cublas

        self._api = cublas
        version = nvidia.version_of(partial(self._call, cublas.get_property))
        files = (nvidia.only_copy("libcublas.so"), nvidia.only_copy("libcublasLt.so"))
        self.library = Library("cuBLAS", version, files, wheel="nvidia_cublas")
        self._handle = self._call(cublas.create)
        # Setting the stream resets the workspace, so it is set this once.
        self._call(cublas.set_stream, self._handle, stream)

    def instances(self, case: Case, operands: Operands) -> int:
        # The legacy list allows cuBLAS to compute these in less precision than was asked for.
        return 0 if case.dtype in ("f32", "c64") else len(_LEGACY_ALGORITHMS)

    def refusal(self, probe: str) -> str | None:
        return _REFUSALS.get(probe, "CUBLAS_STATUS_INVALID_VALUE")

    def bind(self, case: Case, operands: Operands) -> Call:
        """The workspace and the pointer mode are the handle's: another case outdates this call."""
        if kind_of(case) is CONTRACTION:
            return nvidia.lowered(case, operands).bind(self.bind)
        _check_rules(case, operands)
        index = instance_index(case, self.instances(case, operands))
        # A size of 0 also keeps cuBLAS from using its own pool.
        self._call(self._api.set_workspace, self._handle, operands.workspace, case.workspace)
        self._call(self._api.set_pointer_mode, self._handle, _POINTER_MODES[case.pointer_mode])

        held = nvidia.HostArguments()
        m, n, left, right = nvidia.column_major(case, operands)
        given = dict(zip(("alpha", "beta"), held.scalars(case), strict=True))
        given |= {name: held.operand(case, x) for name, x in zip("abc", operands[:3], strict=True)}
        given |= {"handle": self._handle} | dict.fromkeys(null_arguments(case), 0)
        strided = case.batch_mode == "strided" and case.batch != 1
        if case.batch_mode == "pointers":
            function, symbol = self._api.gemm_batched_ex, "cublasGemmBatchedEx"
        elif strided:
            function, symbol = self._api.gemm_strided_batched_ex, "cublasGemmStridedBatchedEx"
        else:
            function, symbol = self._api.gemm_ex, "cublasGemmEx"
        a, b, c = (
            (given[name], nvidia.DATA_TYPES[x.format.name], ld, *[x.step] * strided)
            for name, x, _, ld in (left, right, ("c", operands.c, 0, case.ldc))
        )
        arguments = (
            *(given["handle"], left.operation, right.operation, m, n, case.k),
            *(given["alpha"], *a, *b, given["beta"], *c),
            *[case.batch] * (strided or case.batch_mode == "pointers"),
            nvidia.COMPUTE_TYPES[case.compute],
            _DEFAULT_ALGORITHM if index is None else _LEGACY_ALGORITHMS[index],
        )

        def launch(keep_alive: object = held) -> None:
            self._call(function, *arguments)

        return Call(launch, symbol)

    def _call(self, function: Callable[..., Any], *arguments: int) -> Any:
        try:
            return function(*arguments)
        except self._api.cuBLASError as error:
            status = f"CUBLAS_STATUS_{self._api.Status(error.status).name}"
            raise nvidia.error_for("cuBLAS", status, function.__name__) from None


def _check_rules(case: Case, operands: Operands) -> None:
    """Those of the manual that cuBLAS cannot check itself, or words less clearly."""
    if case.dtype in FP8:
        raise Unsupported("cublasGemmEx takes no 8-bit floats; cublaslt does")
    if case.dtype == "i8" and any(x.pointer % 4 or x.ld % 4 or x.step % 4 for x in operands[:2]):
        raise Unsupported(
            "cuBLAS needs each line of an i8 A and B to begin at a multiple of 4 bytes"
        )
    # It cannot see the addresses in an array, and picks its kernel by k alone.
    needed = (
        16 if case.k % (4 if case.compute == "tf32" else 8) == 0 else 4 if case.k % 2 == 0 else 1
    )
    if case.batch_mode == "pointers" and any(x.pointer % needed for x in operands[:3]):
        raise Unsupported(f"at this k, cuBLAS needs the pointers of an array aligned to {needed}")
