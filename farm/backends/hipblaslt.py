"""The `hipblaslt` backend: `hipblasLtMatmul`, with the heuristic's first choice or another one."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_void_p
from functools import lru_cache

from farm.backends import _amd as amd
from farm.backends import _gpu_calls as gpu_calls
from farm.backends._amd import lt_api as api
from farm.backends._instances import instance_index
from farm.model.axes import SCALES, AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.epilogues import EPILOGUES, TRAINING_EPILOGUES
from farm.model.errors import Unsupported
from farm.model.kinds import CONTRACTION, GEMM, kind_names, kind_of
from farm.model.matrix import Operands, Role
from farm.model.number_formats import FP8, accumulator
from farm.model.platforms import DeviceKind
from farm.model.run.result import Algorithm

__all__ = ["DEVICE", "HipblasLt", "load"]

DEVICE: DeviceKind = "gpu"

# The number of candidates to request. The heuristic's own come first, and others fill the list.
_MAX_CANDIDATES = 64

# Before this version, which came with ROCm 7, scales per row had attributes of their own.
_SCALE_MODE_VERSION = (1, 0)


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "HipblasLt":
    amd.check_libraries(libraries)
    return HipblasLt(stream)


class HipblasLt(Backend):
    """hipBLASLt, called through its C interface.

    It has no `pointer_mode`, because hipBLASLt takes an alpha on the device for a vector.
    """

    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "b_dtype", "compute", *SCALES, "workspace", "batch", "epilogue", "algo"}
        | {*axes_in(AxisGroup.BLOCK_SCALES, AxisGroup.CALL_FORMS), "concurrent"}
    )
    kinds = kind_names(GEMM, CONTRACTION)
    # For ReLU, hipBLASLt stores the values instead of a mask of bits.
    training_epilogues = frozenset(x for x in TRAINING_EPILOGUES if not EPILOGUES[x].has_mask)
    stream_ordered = True

    def __init__(self, stream: int) -> None:
        self._handle, self._stream, number = c_void_p(), stream, c_int()
        self._architecture = amd.architecture()
        api.function("Create")(byref(self._handle))
        api.function("GetVersion")(self._handle, byref(number))
        self._version = number.value // 100_000, number.value // 100 % 1000, number.value % 100
        files = (gpu_calls.single_loaded_file("libhipblaslt.so"),)
        version = ".".join(map(str, self._version))
        self.library = Library("hipBLASLt", version, files, wheel="rocm_sdk_libraries")
        self._candidates = lru_cache(256)(self._find_candidates)

    def on_stream(self, stream: int) -> "HipblasLt":
        return HipblasLt(stream)

    def instances(self, case: Case, operands: Operands) -> int:
        if kind_of(case) is CONTRACTION:
            lowering = gpu_calls.lowered(case, operands)
            case, operands = lowering.case, lowering.operands
        self._check_rules(case)
        return len(self._candidates(case, operands, _MAX_CANDIDATES))

    def bind(self, case: Case, operands: Operands) -> Call:
        if kind_of(case) is CONTRACTION:
            return gpu_calls.lowered(case, operands).bind(self.bind)
        self._check_rules(case)
        limit = 1 if case.algo == "default" else _MAX_CANDIDATES
        candidates = self._candidates(case, operands, limit)
        algo = candidates[instance_index(case, len(candidates)) or 0]
        buffers, matmul = gpu_calls.ArgumentBuffers(), api.function("Matmul")
        _, _, left, right = gpu_calls.column_major(case, operands)
        alpha, beta = buffers.scalars(case)
        c_input = operands.extra(Role.C_INPUT) or operands.c
        a, b, c, d = _layouts(case, operands)
        arguments = (
            *(self._handle, _operation(case, operands, buffers)),
            *(alpha, left.matrix.pointer, a, right.matrix.pointer, b),
            *(beta, c_input.pointer, c, operands.c.pointer, d),
            *(byref(algo), operands.workspace, case.workspace, self._stream),
        )

        def launch(keep_alive: object = buffers) -> None:
            matmul(*arguments)

        return Call(launch, "hipblasLtMatmul", algorithm=Algorithm(algo.data[0]))

    def _find_candidates(self, case: Case, operands: Operands, limit: int) -> list[api.Algo]:
        """Return up to `limit` of the heuristic's algorithms, best first, or raise Unsupported."""
        buffers = gpu_calls.ArgumentBuffers()
        preference = api.Descriptor("MatmulPreference", (), {"MAX_WORKSPACE_BYTES": case.workspace})
        results, count = (api.HeuristicResult * limit)(), c_int()
        api.function("MatmulAlgoGetHeuristic")(
            *(self._handle, _operation(case, operands, buffers), *_layouts(case, operands)),
            *(preference, limit, results, byref(count)),
        )
        if not (found := [each.algo for each in results[: count.value] if not each.state]):
            raise Unsupported("hipBLASLt's heuristic has no algorithm for this case")
        return found

    def _check_rules(self, case: Case) -> None:
        """Enforce the rules that hipBLASLt does not check, or reports as errors of other kinds."""
        gpu, types = self._architecture, {case.dtype, case.type_of_b}
        needs = {
            f"has no {case.dtype} GEMM with {case.compute} compute and {case.out_dtype} output": (
                types <= api.DATA_TYPES.keys()
                and case.compute in api.COMPUTE_TYPES
                and case.out_dtype != "i8"
            ),
            "has no weight-only products": not case.weight_only,
            f"has no {case.dtype} on a {gpu}": types & {*FP8} <= {*amd.fp8_types(gpu)},
            f"has no tf32 on a {gpu}": case.compute != "tf32" or amd.has_tf32(gpu),
            "cannot broadcast C": case.c_input != "broadcast",
            "is called only with the scalings tensor and row": case.scaling in ("tensor", "row"),
            "has no batch stride for scales": not case.has_block_scales or case.batch == 1,
            "has the scaling row only from version 1.0": (
                not case.has_block_scales or self._version >= _SCALE_MODE_VERSION
            ),
        }
        if unmet := next((need for need, met in needs.items() if not met), None):
            raise Unsupported(f"hipBLASLt {unmet}")


def _layouts(case: Case, operands: Operands) -> list[api.Descriptor]:
    """Return the layouts of what hipBLASLt calls A, B, C and D."""
    _, _, left, right = gpu_calls.column_major(case, operands)
    matrices = left.matrix, right.matrix, operands.extra(Role.C_INPUT) or operands.c, operands.c
    return [
        api.Descriptor(
            "MatrixLayout",
            (api.DATA_TYPES[x.format.name], x.inner, x.outer, x.ld),
            {
                "BATCH_COUNT": case.batch,
                "STRIDED_BATCH_OFFSET": gpu_calls.batch_stride(case, x, getattr(case, stride)),
            },
        )
        for x, stride in zip(
            matrices, (f"stride_{x}" for x in (left.name, right.name, "c", "c")), strict=True
        )
    ]


def _operation(
    case: Case, operands: Operands, buffers: gpu_calls.ArgumentBuffers
) -> api.Descriptor:
    """Return the descriptor of the operation. `buffers` owns any single scale factors."""
    _, _, left, right = gpu_calls.column_major(case, operands)
    roles = {left.name: "A", right.name: "B", "d": "D"}
    values = {
        **{f"TRANS{roles[x.name]}": amd.OPERATION_N + x.operation for x in (left, right)},
        "EPILOGUE": api.EPILOGUES[gpu_calls.epilogue_name(case, operands)],
    }
    if bias := operands.extra(Role.D) or operands.extra(Role.BIAS_GRAD):
        values |= {"BIAS_POINTER": bias.pointer, "BIAS_DATA_TYPE": api.DATA_TYPES[bias.format.name]}
    if aux := operands.extra(Role.AUX) or operands.extra(Role.AUX_INPUT):
        values |= {"EPILOGUE_AUX_POINTER": aux.pointer, "EPILOGUE_AUX_LD": aux.ld}
        values["EPILOGUE_AUX_BATCH_STRIDE"] = aux.ld * aux.outer
    for name, scales in zip("ab", operands.scales, strict=True):
        if scales:
            values[f"{roles[name]}_SCALE_MODE"] = api.OUTER_VECTOR
            values[f"{roles[name]}_SCALE_POINTER"] = scales.pointer
    for name, scale in gpu_calls.tensor_scales(case).items():
        values[f"{roles[name]}_SCALE_POINTER"] = buffers.on_device(scale)
    types = api.COMPUTE_TYPES[case.compute], api.DATA_TYPES[accumulator(case.compute).name]
    return api.Descriptor("MatmulDesc", types, values)
