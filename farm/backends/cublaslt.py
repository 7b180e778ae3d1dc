"""`cublasLtMatmul`, with the heuristic's choice, another candidate, or a given algorithm."""

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from farm.backends import _nvidia as nvidia
from farm.backends._instances import instance_index
from farm.model.axes import (
    SCALES,
)
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.formats import FP8
from farm.model.kinds import (
    CONTRACTION,
    GEMM,
    kind_names,
    kind_of,
)
from farm.model.matrix import Operands
from farm.model.run.result import Algorithm
from farm.model.run.settings import DeviceKind

if TYPE_CHECKING:
    from farm.backends._cublaslt import Descriptors

__all__ = ["DEVICE", "CublasLt", "load"]

DEVICE: DeviceKind = "gpu"

# The heuristic ranks its candidates, and has far fewer than this.
_MOST_CANDIDATES = 64


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "CublasLt":
    nvidia.check_libraries(libraries)
    return CublasLt(stream)


class CublasLt(Backend):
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
        files = (nvidia.only_copy("libcublasLt.so"),)
        self.library = Library("cuBLASLt", version, files, wheel="nvidia_cublas")
        self._handle, self._stream = call(api.create), stream

    def instances(self, case: Case, operands: Operands) -> int:
        if kind_of(case) is CONTRACTION:
            lowering = nvidia.lowered(case, operands)
            case, operands = lowering.case, lowering.operands
        return len(
            self._problem(case, operands, nvidia.HostArguments()).candidates(_MOST_CANDIDATES)
        )

    def bind(self, case: Case, operands: Operands) -> Call:
        from farm.backends._cublaslt import api, call

        if kind_of(case) is CONTRACTION:
            return nvidia.lowered(case, operands).bind(self.bind)
        held = nvidia.HostArguments()
        problem = self._problem(case, operands, held)
        algo, described = _chosen(problem)
        _, _, left, right = nvidia.column_major(case, operands)
        alpha, beta = held.scalars(case)
        a, b, d = (held.operand(case, x) for x in (left.matrix, right.matrix, operands.c))
        a_layout, b_layout, c_layout, d_layout = problem.layouts
        arguments = (
            *(self._handle, problem.operation, alpha, a, a_layout, b, b_layout),
            *(beta, 0 if case.out_dtype in FP8 else d, c_layout, d, d_layout),
            *(held.on_host(algo), operands.workspace, case.workspace, self._stream),
        )

        def launch(keep_alive: object = (held, problem)) -> None:
            call(api.matmul, *arguments)

        return Call(launch, "cublasLtMatmul", algorithm=described)

    def _problem(self, case: Case, operands: Operands, held: nvidia.HostArguments) -> "Descriptors":
        from farm.backends._cublaslt import Descriptors

        if case.out_dtype in FP8 and case.pointer_mode == "device":
            raise Unsupported(
                "beside an 8-bit output there is no C, so beta must be a 0 on the host"
            )
        scales = {"a": case.scale_a, "b": case.scale_b, "d": case.scale_d}
        names = ("abd" if case.out_dtype in FP8 else "ab") if case.dtype in FP8 else ""
        pointers = {name: held.on_device(struct.pack("f", scales[name])) for name in names}
        return Descriptors(self._handle, case, operands, pointers)


# The calls of one graph, and its later set-ups, are equal problems.
@lru_cache(256)
def _chosen(problem: "Descriptors") -> tuple[bytes, Algorithm]:
    from farm.backends._cublaslt import describe

    case = problem.case
    if "=" in case.algo:
        algo = problem.configured(case.algo)
    else:
        candidates = problem.candidates(1 if case.algo == "default" else _MOST_CANDIDATES)
        algo = candidates[instance_index(case, len(candidates)) or 0]
    return algo, describe(algo)
