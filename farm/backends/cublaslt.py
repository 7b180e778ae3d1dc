"""The `cublaslt` backend: `cublasLtMatmul`.

It runs the heuristic's first choice, another of its candidates, or an algorithm from the job.
"""

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from farm.backends import _nvidia as nvidia
from farm.backends._instances import instance_index
from farm.model.axes import SCALES
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.kinds import CONTRACTION, GEMM, kind_names, kind_of
from farm.model.matrix import Operands
from farm.model.number_formats import FP8
from farm.model.run.result import Algorithm
from farm.model.run.settings import DeviceKind

if TYPE_CHECKING:
    from farm.backends._cublaslt import Descriptors

__all__ = ["DEVICE", "CublasLt", "load"]

DEVICE: DeviceKind = "gpu"

# The number of candidates to request. The heuristic returns far fewer, best first.
_MAX_CANDIDATES = 64


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "CublasLt":
    nvidia.check_libraries(libraries)
    return CublasLt(stream)


class CublasLt(Backend):
    """cuBLASLt, called through the bindings of nvmath-python."""

    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "b_dtype", "compute", *SCALES, "workspace"}
        | {"batch", "batch_mode", "pointer_mode", "epilogue", "algo"}
    )
    kinds = kind_names(GEMM, CONTRACTION)

    def __init__(self, stream: int) -> None:
        from farm.backends._cublaslt import api, call

        version = nvidia.version_of(partial(call, api.get_property))
        files = (nvidia.single_loaded_file("libcublasLt.so"),)
        self.library = Library("cuBLASLt", version, files, wheel="nvidia_cublas")
        self._handle, self._stream = call(api.create), stream

    def instances(self, case: Case, operands: Operands) -> int:
        if kind_of(case) is CONTRACTION:
            lowering = nvidia.lowered(case, operands)
            case, operands = lowering.case, lowering.operands
        return len(
            self._descriptors(case, operands, nvidia.ArgumentBuffers()).candidates(_MAX_CANDIDATES)
        )

    def bind(self, case: Case, operands: Operands) -> Call:
        from farm.backends._cublaslt import api, call

        if kind_of(case) is CONTRACTION:
            return nvidia.lowered(case, operands).bind(self.bind)
        buffers = nvidia.ArgumentBuffers()
        descriptors = self._descriptors(case, operands, buffers)
        algo, described = _choose_algorithm(descriptors)
        _, _, left, right = nvidia.column_major(case, operands)
        alpha, beta = buffers.scalars(case)
        a, b, d = (buffers.operand(case, x) for x in (left.matrix, right.matrix, operands.c))
        a_layout, b_layout, c_layout, d_layout = descriptors.layouts
        arguments = (
            *(self._handle, descriptors.operation, alpha, a, a_layout, b, b_layout),
            *(beta, 0 if case.out_dtype in FP8 else d, c_layout, d, d_layout),
            *(buffers.on_host(algo), operands.workspace, case.workspace, self._stream),
        )

        def launch(keep_alive: object = (buffers, descriptors)) -> None:
            call(api.matmul, *arguments)

        return Call(launch, "cublasLtMatmul", algorithm=described)

    def _descriptors(
        self, case: Case, operands: Operands, buffers: nvidia.ArgumentBuffers
    ) -> "Descriptors":
        """Create the descriptors for a call. `buffers` takes ownership of the scale factors."""
        from farm.backends._cublaslt import Descriptors

        if case.out_dtype in FP8 and case.pointer_mode == "device":
            raise Unsupported(
                "an 8-bit output has no C input, so beta must be 0 and pointer_mode must be host"
            )
        scales = {"a": case.scale_a, "b": case.scale_b, "d": case.scale_d}
        names = ("abd" if case.out_dtype in FP8 else "ab") if case.dtype in FP8 else ""
        pointers = {name: buffers.on_device(struct.pack("f", scales[name])) for name in names}
        return Descriptors(self._handle, case, operands, pointers)


# All the calls in a case's graphs, in every replicate, have equal descriptors.
@lru_cache(256)
def _choose_algorithm(descriptors: "Descriptors") -> tuple[bytes, Algorithm]:
    """Return the algorithm that the case's `algo` selects, and its description."""
    from farm.backends._cublaslt import describe

    case = descriptors.case
    if "=" in case.algo:
        algo = descriptors.configured(case.algo)
    else:
        candidates = descriptors.candidates(1 if case.algo == "default" else _MAX_CANDIDATES)
        algo = candidates[instance_index(case, len(candidates)) or 0]
    return algo, describe(algo)
