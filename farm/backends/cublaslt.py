"""The `cublaslt` backend: `cublasLtMatmul`.

It runs the heuristic's first choice, another of its candidates, or an algorithm from the job.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from farm.backends import _gpu_calls as gpu_calls
from farm.backends import _nvidia as nvidia
from farm.backends._groups import group_gemms
from farm.backends._instances import instance_index
from farm.model.axes import SCALES, AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.epilogues import TRAINING_EPILOGUES
from farm.model.errors import Unsupported
from farm.model.kinds import CONTRACTION, GEMM, GROUPED, kind_names, kind_of
from farm.model.matrix import Operands, Role
from farm.model.number_formats import FP8
from farm.model.platforms import DeviceKind
from farm.model.run.result import Algorithm

if TYPE_CHECKING:
    from farm.backends._nvidia.lt import Descriptors
    from farm.backends._nvidia.lt_scales import BlockScales

__all__ = ["DEVICE", "CublasLt", "load"]

DEVICE: DeviceKind = "gpu"

# The number of candidates to request. The heuristic returns far fewer, best first.
_MAX_CANDIDATES = 64

_AUX_LD_UNIT = 8
_POINTER_ARRAY_VERSION = (12, 9)
_GROUPED_VERSION = (13, 2)
_LINE_ALIGNMENT = 16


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
        | {*axes_in(AxisGroup.BLOCK_SCALES, AxisGroup.ACCUMULATION)}
        | {*axes_in(AxisGroup.GROUP_STORAGE, AxisGroup.CALL_FORMS, AxisGroup.SHARING)}
    )
    kinds = kind_names(GEMM, GROUPED, CONTRACTION)
    training_epilogues = TRAINING_EPILOGUES
    stream_ordered = True

    def __init__(self, stream: int) -> None:
        from farm.backends._nvidia.lt import api, call

        version = nvidia.version_of(partial(call, api.get_property))
        files = (gpu_calls.single_loaded_file("libcublasLt.so"),)
        self.library = Library("cuBLASLt", version, files, wheel="nvidia_cublas")
        self._version = tuple(map(int, version.split(".")))
        self._handle, self._stream = call(api.create), stream

    def on_stream(self, stream: int) -> "CublasLt":
        return CublasLt(stream)

    def instances(self, case: Case, operands: Operands) -> int:
        if kind_of(case) is CONTRACTION:
            lowering = gpu_calls.lowered(case, operands)
            case, operands = lowering.case, lowering.operands
        descriptors, _ = self._descriptors(case, operands, gpu_calls.ArgumentBuffers())
        return len(descriptors.candidates(_MAX_CANDIDATES))

    def bind(self, case: Case, operands: Operands) -> Call:
        from farm.backends._nvidia.lt import api, c_input, call

        if kind_of(case) is CONTRACTION:
            return gpu_calls.lowered(case, operands).bind(self.bind)
        buffers = gpu_calls.ArgumentBuffers()
        descriptors, scales = self._descriptors(case, operands, buffers)
        algo, described = _choose_algorithm(descriptors)
        _, _, left, right = gpu_calls.column_major(case, operands)
        alpha, beta = buffers.scalars(case)
        if operands.c.groups:
            addresses = list(zip(*gpu_calls.column_major_groups(case, operands), strict=True))[3:]
            a, b, d = map(buffers.pointers, addresses)
        else:
            a, b, d = (buffers.operand(case, x) for x in (left.matrix, right.matrix, operands.c))
        c = d if case.c_input == "in_place" else buffers.operand(case, c_input(case, operands))
        a_layout, b_layout, c_layout, d_layout = descriptors.layouts
        arguments = (
            *(self._handle, descriptors.operation, alpha, a, a_layout, b, b_layout),
            *(beta, 0 if case.out_dtype in FP8 else c, c_layout, d, d_layout),
            *(buffers.on_host(algo), operands.workspace, case.workspace, self._stream),
        )

        def launch(keep_alive: object = (buffers, descriptors)) -> None:
            call(api.matmul, *arguments)

        def convert_scales() -> None:
            for each in scales:
                each.update()

        return Call(launch, "cublasLtMatmul", algorithm=described, ingest=convert_scales)

    def _descriptors(
        self, case: Case, operands: Operands, buffers: gpu_calls.ArgumentBuffers
    ) -> tuple["Descriptors", list["BlockScales"]]:
        """Return a call's descriptors and block scales. `buffers` owns any single scale factors."""
        import cupy

        from farm.backends._nvidia.lt import Descriptors, Scale
        from farm.backends._nvidia.lt_scales import BlockScales, check_scaling

        nvidia.check_types(case)
        _check_rules(case, operands, self._version)
        blocks = []
        if case.has_block_scales:
            check_scaling(case, self._version)
            blocks = [BlockScales(cupy, case, x) for x in operands.scales if x]
            scales = {name: Scale(x.pointer, x.mode) for name, x in zip("ab", blocks, strict=True)}
        else:
            packed = gpu_calls.tensor_scales(case)
            scales = {name: Scale(buffers.on_device(each)) for name, each in packed.items()}
        return Descriptors(self._handle, case, operands, scales), blocks


def _check_rules(case: Case, operands: Operands, version: tuple[int, ...]) -> None:
    """Enforce the rules of the manual that cuBLASLt cannot check, or reports as invalid values."""
    if case.out_dtype in FP8 and case.pointer_mode == "device":
        raise Unsupported(
            "an 8-bit output has no C input, so beta must be 0 and pointer_mode must be host"
        )
    # An earlier version accepts the attribute, and would take the array for a matrix.
    if case.batch_mode == "pointers" and version < _POINTER_ARRAY_VERSION:
        raise Unsupported("an array of pointers needs cuBLASLt 12.9 or later")
    aux = operands.extra(Role.AUX) or operands.extra(Role.AUX_INPUT)
    if aux and aux.ld % _AUX_LD_UNIT:
        raise Unsupported(f"for {case.epilogue}, ldc must be a multiple of {_AUX_LD_UNIT}")
    # The manual has no such rule, but in these cases cuBLASLt 13.1 can choose a kernel that faults
    # on a misaligned address.
    if case.c_input == "broadcast" and operands.c.ld * operands.c.format.size % _LINE_ALIGNMENT:
        raise Unsupported(f"with a broadcast C, ldc must be a multiple of {_LINE_ALIGNMENT} bytes")
    if not operands.c.groups:
        return
    if version < _GROUPED_VERSION:
        raise Unsupported("the grouped call needs cuBLASLt 13.2 or later")
    if case.dtype not in ("f16", "bf16", "f32"):
        raise Unsupported("this backend makes grouped calls only in f16, bf16 and f32")
    addresses = (address for gemm in group_gemms(operands) for address in gemm[3:])
    lines = (x.ld * x.format.size for x in operands[:3])
    if any(each % _LINE_ALIGNMENT for each in (*addresses, *lines)):
        raise Unsupported(f"each line of a group must be aligned to {_LINE_ALIGNMENT} bytes")


# All the calls in a case's graphs, in every replicate, have equal descriptors.
@lru_cache(256)
def _choose_algorithm(descriptors: "Descriptors") -> tuple[bytes, Algorithm]:
    """Return the algorithm that the case's `algo` selects, and its description."""
    from farm.backends._nvidia.lt import describe

    case = descriptors.case
    if "=" in case.algo:
        algo = descriptors.configured(case.algo)
    else:
        candidates = descriptors.candidates(1 if case.algo == "default" else _MAX_CANDIDATES)
        algo = candidates[instance_index(case, len(candidates)) or 0]
    return algo, describe(algo)
