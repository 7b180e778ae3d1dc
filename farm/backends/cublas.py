"""The `cublas` backend: `cublasGemmEx`, and its batched and grouped forms."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import Any

from farm.backends import _gpu_calls as gpu_calls
from farm.backends import _nvidia as nvidia
from farm.backends._groups import group_gemms
from farm.backends._instances import instance_index
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.invalid_calls import null_arguments
from farm.model.kinds import CONTRACT, CONTRACTION, GEMM, GROUPED, kind_names, kind_of
from farm.model.matrix import Operands
from farm.model.number_formats import FP8
from farm.model.platforms import DeviceKind

__all__ = ["DEVICE", "Cublas", "load"]

DEVICE: DeviceKind = "gpu"

# CUBLAS_GEMM_DEFAULT, and CUBLAS_GEMM_ALGO0_TENSOR_OP to CUBLAS_GEMM_ALGO15_TENSOR_OP
_DEFAULT_ALGORITHM = -1
_LEGACY_ALGORITHMS = range(100, 116)

_GROUPED_VERSION = (12, 5)
_VECTOR_BYTES = 16

_POINTER_MODES = {"host": 0, "device": 1}

# The status that each probe must get, where it is not INVALID_VALUE. None accepts any error: the
# manual does not give a status for a negative batch count or a null matrix for all three calls.
_REFUSALS = {
    "null_handle": "CUBLAS_STATUS_NOT_INITIALIZED",
    **dict.fromkeys(("negative_batch", "null_a", "null_b", "null_c")),
}


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "Cublas":
    nvidia.check_libraries(libraries)
    return Cublas(stream)


class Cublas(Backend):
    """cuBLAS, called through the bindings of nvmath-python."""

    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "compute", "workspace", "batch", "batch_mode", "pointer_mode", "algo"}
        | {"strided_call", "ragged", "group_layout", "sm_count", "concurrent"}
    )
    kinds = kind_names(GEMM, GROUPED, CONTRACTION, CONTRACT)
    stream_ordered, needs_warm_up = True, False

    def __init__(self, stream: int) -> None:
        from nvmath.bindings import cublas

        self._api = cublas
        version = nvidia.version_of(partial(self._call, cublas.get_property))
        files = (
            gpu_calls.single_loaded_file("libcublas.so"),
            gpu_calls.single_loaded_file("libcublasLt.so"),
        )
        self.library = Library("cuBLAS", version, files, wheel="nvidia_cublas")
        self._version = tuple(map(int, version.split(".")))
        self._handle = self._call(cublas.create)
        # Setting the stream resets the workspace, so the stream is set only once.
        self._call(cublas.set_stream, self._handle, stream)

    def instances(self, case: Case, operands: Operands) -> int:
        # For these types, the legacy algorithms may use less precision than the case asks for.
        less_precise = case.dtype in ("f32", "c64")
        return 0 if less_precise or kind_of(case) is GROUPED else len(_LEGACY_ALGORITHMS)

    def on_stream(self, stream: int) -> "Cublas":
        return Cublas(stream)

    def refusal(self, probe: str) -> str | None:
        return _REFUSALS.get(probe, "CUBLAS_STATUS_INVALID_VALUE")

    def bind(self, case: Case, operands: Operands) -> Call:
        """Return a call that is valid only until another case is bound.

        The workspace, the pointer mode and the SM count are settings of the handle, which all
        calls share.
        """
        if kind_of(case) is CONTRACTION:
            return gpu_calls.lowered(case, operands).bind(self.bind)
        _check_rules(case, operands)
        if kind_of(case) is GROUPED:
            self._configure(case, operands)
            return self._bind_grouped(case, operands)
        buffers, null = gpu_calls.ArgumentBuffers(), null_arguments(case)
        named = zip("abc", operands[:3], strict=True)
        pointers = [0 if name in null else buffers.operand(case, x) for name, x in named]
        return self._binder(case, operands, buffers)(*pointers)

    def bind_copies(self, case: Case, operands: Operands, count: int) -> list[Call]:
        if kind_of(case) is not GEMM or case.batch_mode == "pointers":
            return super().bind_copies(case, operands, count)
        _check_rules(case, operands)
        pointers = (x.pointers_of_copies(count) for x in operands[:3])
        return list(map(self._binder(case, operands, gpu_calls.ArgumentBuffers()), *pointers))

    def _configure(self, case: Case, operands: Operands) -> int:
        """Give the handle the case's settings, and return the algorithm to pass."""
        index = instance_index(case, self.instances(case, operands))
        # A size of 0 also stops cuBLAS from using its default workspace pool.
        self._call(self._api.set_workspace, self._handle, operands.workspace, case.workspace)
        self._call(self._api.set_pointer_mode, self._handle, _POINTER_MODES[case.pointer_mode])
        self._call(self._api.set_sm_count_target, self._handle, nvidia.sm_count_target(case))
        return _DEFAULT_ALGORITHM if index is None else _LEGACY_ALGORITHMS[index]

    def _binder(
        self, case: Case, operands: Operands, buffers: gpu_calls.ArgumentBuffers
    ) -> Callable[..., Call]:
        """Return a function that binds the case to the pointers of A, B and C."""
        algorithm = self._configure(case, operands)
        m, n, left, right = gpu_calls.column_major(case, operands)
        strided = case.batch_mode == "strided" and (case.batch != 1 or case.strided_call)
        if case.batch_mode == "pointers":
            function, symbol = self._api.gemm_batched_ex, "cublasGemmBatchedEx"
        elif strided:
            function, symbol = self._api.gemm_strided_batched_ex, "cublasGemmStridedBatchedEx"
        else:
            function, symbol = self._api.gemm_ex, "cublasGemmEx"
        given = zip(
            ("handle", "alpha", "beta"), (self._handle, *buffers.scalars(case)), strict=True
        )
        handle, alpha, beta = (0 if name in null_arguments(case) else x for name, x in given)
        of_left, of_right, of_c = (
            (nvidia.DATA_TYPES[x.format.name], ld)
            + (gpu_calls.batch_stride(case, x, getattr(case, f"stride_{name}")),) * strided
            for name, x, _, ld in (left, right, ("c", operands.c, 0, case.ldc))
        )
        first = handle, left.operation, right.operation, m, n, case.k, alpha
        batch = [case.batch] * (strided or case.batch_mode == "pointers")
        last = *of_c, *batch, nvidia.COMPUTE_TYPES[case.compute], algorithm

        def bind(a: int, b: int, c: int) -> Call:
            x, y = (a, b) if left.name == "a" else (b, a)
            arguments = *first, x, *of_left, y, *of_right, beta, c, *last

            def launch(keep_alive: object = buffers) -> None:
                self._call(function, *arguments)

            return Call(launch, symbol)

        return bind

    def _bind_grouped(self, case: Case, operands: Operands) -> Call:
        """Bind `cublasGemmGroupedBatchedEx`, with one GEMM in each of its groups."""
        if self._version < _GROUPED_VERSION:
            raise Unsupported("the grouped call needs cuBLAS 12.5 or later")
        if case.dtype == "i8" or case.out_dtype != case.dtype or case.compute == "f16":
            raise Unsupported("cuBLAS's grouped call needs one float type, with f32 or f64 sums")
        gemms = gpu_calls.column_major_groups(case, operands)
        _check_groups(case, operands)
        buffers, count = gpu_calls.ArgumentBuffers(), len(gemms)
        ms, ns, ks, *pointers = zip(*gemms, strict=True)
        _, _, left, right = gpu_calls.column_major(case, operands)
        alpha, beta = (buffers.on_host(packed * count) for packed, _ in case.packed_scalars())
        a, b, c = (
            (buffers.pointers(each), nvidia.DATA_TYPES[case.dtype], buffers.integers([ld] * count))
            for each, ld in zip(pointers, (left.ld, right.ld, case.ldc), strict=True)
        )
        transposes = [left.operation] * count, [right.operation] * count
        arguments = (
            *(self._handle, *map(buffers.integers, (*transposes, ms, ns, ks))),
            *(alpha, *a, *b, beta, *c, count, buffers.integers([1] * count)),
            nvidia.COMPUTE_TYPES[case.compute],
        )

        def launch(keep_alive: object = buffers) -> None:
            self._call(self._api.gemm_grouped_batched_ex, *arguments)

        # The call copies its arguments from host memory that cuBLAS owns, so a replay is not safe.
        return Call(launch, "cublasGemmGroupedBatchedEx", capturable=False)

    def _call(self, function: Callable[..., Any], *arguments: int) -> Any:
        """Call a cuBLAS function, and convert an error status to the exception for that status."""
        try:
            return function(*arguments)
        except self._api.cuBLASError as error:
            status = f"CUBLAS_STATUS_{self._api.Status(error.status).name}"
            raise gpu_calls.error_for("cuBLAS", status, function.__name__) from None


def _check_rules(case: Case, operands: Operands) -> None:
    """Enforce the rules of the manual that cuBLAS cannot check, or reports less clearly."""
    nvidia.check_types(case)
    if case.dtype in FP8:
        raise Unsupported("cublasGemmEx does not support 8-bit floats; use the cublaslt backend")
    if case.out_dtype == "i8":
        raise Unsupported("cublasGemmEx has no i8 output; use the cublaslt backend")
    if case.dtype == "i8" and any(x.pointer % 4 or x.ld % 4 or x.step % 4 for x in operands[:2]):
        raise Unsupported(
            "for i8, cuBLAS needs the pointers, leading dimensions and strides of A and B "
            "to be multiples of 4 bytes"
        )
    if case.batch_mode == "pointers":
        _check_pointers(case, case.k, [x.pointer for x in operands[:3]], operands, "batch")


def _check_groups(case: Case, operands: Operands) -> None:
    """Raise Unsupported if a group has a pointer on which cuBLAS's kernel could fault."""
    for m, n, k, *pointers in group_gemms(operands):
        if m and n:
            _check_pointers(case, k, pointers, operands, "group")


def _check_pointers(
    case: Case, k: int, pointers: Sequence[int], operands: Operands, owner: str
) -> None:
    """cuBLAS cannot inspect the addresses in a pointer array, so it assumes their alignment."""
    per_vector = _VECTOR_BYTES // operands.a.format.size if case.compute == "tf32" else 8
    for_k = _VECTOR_BYTES if k % per_vector == 0 else 4 if k % 2 == 0 else 1
    for pointer, x in zip(pointers, operands[:3], strict=True):
        # The manual has only the rule for k, but cuBLAS 13.1 also faults on a pointer that is less
        # aligned than its leading dimension.
        for_ld = gcd(x.ld * x.format.size, _VECTOR_BYTES)
        for cause, needed in (("k", for_k), ("leading dimension", for_ld)):
            if pointer % needed:
                raise Unsupported(
                    f"for this {cause}, cuBLAS needs each pointer of a {owner} to be aligned to "
                    f"{needed} bytes"
                )
