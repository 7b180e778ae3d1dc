"""The `rocblas` backend: rocBLAS's GEMMs, plain, strided and with arrays of pointers.

It calls `rocblas_sgemm` and its siblings where one has the case's types. Mixed types, chosen
solutions and a separate C go to `rocblas_gemm_ex`.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_void_p
from functools import lru_cache

from farm.backends import _amd as amd
from farm.backends import _gpu_calls as gpu_calls
from farm.backends._amd.rocblas_api import DATA_TYPES, GEMM_LETTERS, function, version
from farm.backends._instances import instance_index
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.invalid_calls import null_arguments
from farm.model.kinds import CONTRACT, CONTRACTION, GEMM, kind_names, kind_of
from farm.model.loaded import file_of
from farm.model.matrix import Operands, Role
from farm.model.number_formats import FORMATS, accumulator
from farm.model.platforms import DeviceKind
from farm.model.run.result import Algorithm

__all__ = ["DEVICE", "Rocblas", "load"]

DEVICE: DeviceKind = "gpu"

# rocblas_gemm_algo_standard and rocblas_gemm_algo_solution_index
_STANDARD, _BY_SOLUTION = 0, 1
# rocblas_xf32_xdl_math_op
_TF32_MATH = 1
_NO_FLAGS = 0

# On a gfx12 GPU, rocBLAS rejects a larger batch as an invalid size.
_MAX_GFX12_BATCH = 65_535


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "Rocblas":
    amd.check_libraries(libraries)
    return Rocblas(stream)


class Rocblas(Backend):
    """rocBLAS, called through its C interface."""

    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "compute", "workspace", "batch", "batch_mode", "pointer_mode", "algo"}
        | {"strided_call", "c_input", "concurrent"}
    )
    kinds = kind_names(GEMM, CONTRACTION, CONTRACT)
    stream_ordered = True

    def __init__(self, stream: int) -> None:
        self._handle, self._architecture = c_void_p(), amd.architecture()
        function("create_handle")(byref(self._handle))
        function("set_stream")(self._handle, stream)
        files = [gpu_calls.single_loaded_file("librocblas.so")]
        # A rocBLAS that is linked with hipBLASLt passes some GEMMs on to it.
        if other := getattr(amd.load_library("librocblas.so"), "hipblasLtMatmul", None):
            files.append(file_of(other))
        self.library = Library("rocBLAS", version(), tuple(files), wheel="rocm_sdk_libraries")
        self._solutions = lru_cache(256)(self._find_solutions)

    def on_stream(self, stream: int) -> "Rocblas":
        return Rocblas(stream)

    def refusal(self, probe: str) -> str | None:
        if probe == "null_handle":
            return "rocblas_status_invalid_handle"
        return f"rocblas_status_invalid_{'pointer' if probe.startswith('null') else 'size'}"

    def instances(self, case: Case, operands: Operands) -> int:
        if kind_of(case) is CONTRACTION:
            lowering = gpu_calls.lowered(case, operands)
            case, operands = lowering.case, lowering.operands
        self._configure(case, operands)
        return len(self._solutions(case, operands))

    def bind(self, case: Case, operands: Operands) -> Call:
        """Return a call that is valid only until another case is bound.

        The workspace and the modes are settings of the handle, which all calls share.
        """
        if kind_of(case) is CONTRACTION:
            return gpu_calls.lowered(case, operands).bind(self.bind)
        self._configure(case, operands)
        buffers, form, algorithm = gpu_calls.ArgumentBuffers(), _batch_form(case), None
        is_simple = (case.algo, case.c_input) == ("default", "in_place")
        if is_simple and case.out_dtype == case.dtype == _compute_type(case):
            name = f"{GEMM_LETTERS[case.dtype]}gemm{form}"
            arguments = self._arguments(case, operands, buffers, extended=False)
        else:
            name, choice = f"gemm{form}_ex", (_STANDARD, 0)
            if case.algo != "default":
                solutions = self._solutions(case, operands)
                algorithm = Algorithm(solutions[instance_index(case, len(solutions)) or 0])
                choice = _BY_SOLUTION, algorithm.algo_id
            arguments = [*self._arguments(case, operands, buffers), *choice, _NO_FLAGS]
        gemm = function(name)

        def launch(keep_alive: object = buffers) -> None:
            gemm(*arguments)

        # rocBLAS copies scalars from the device to the host and waits, which no graph can hold.
        capturable = case.pointer_mode == "host"
        return Call(launch, f"rocblas_{name}", algorithm=algorithm, capturable=capturable)

    def _configure(self, case: Case, operands: Operands) -> None:
        """Raise Unsupported if rocBLAS cannot run the case, and otherwise set up the handle."""
        if case.dtype not in DATA_TYPES or case.out_dtype == "i8":
            raise Unsupported(f"rocBLAS has no GEMM from {case.dtype} to {case.out_dtype}")
        if case.c_input == "broadcast":
            raise Unsupported("rocBLAS cannot broadcast C")
        if not case.workspace:
            raise Unsupported("without a workspace, rocBLAS would allocate its own")
        if case.batch > _MAX_GFX12_BATCH and self._architecture.startswith("gfx12"):
            raise Unsupported(f"on this GPU, rocBLAS takes a batch of at most {_MAX_GFX12_BATCH:,}")
        handle, math_mode = self._handle, c_int()
        function("set_workspace")(handle, operands.workspace, case.workspace)
        function("set_pointer_mode")(handle, case.pointer_mode == "device")
        function("set_atomics_mode")(handle, not case.deterministic)
        function("set_math_mode")(handle, _TF32_MATH * (case.compute == "tf32"))
        # rocBLAS reports success even if it ignores a mode that the GPU lacks.
        function("get_math_mode")(handle, byref(math_mode))
        if case.compute == "tf32" and (math_mode.value != _TF32_MATH or case.dtype != "f32"):
            raise Unsupported(f"rocBLAS has no tf32 for {case.dtype} on this GPU")

    def _arguments(
        self,
        case: Case,
        operands: Operands,
        buffers: gpu_calls.ArgumentBuffers,
        extended: bool = True,
    ) -> list[object]:
        """Return a call's arguments. Those of an `_ex` function end with the compute type."""
        m, n, left, right = gpu_calls.column_major(case, operands)
        form, matrices = _batch_form(case), dict(zip("abc", operands[:3], strict=True))
        matrices["c_input"] = operands.extra(Role.C_INPUT) or operands.c
        pointers: dict[str, object] = {"handle": self._handle}
        pointers |= zip(("alpha", "beta"), buffers.scalars(case), strict=True)
        pointers |= {name: buffers.operand(case, x) for name, x in matrices.items()}
        pointers |= dict.fromkeys(null_arguments(case))
        if case.c_input == "in_place":
            pointers["c_input"] = pointers["c"]

        def described(name: str) -> list[object]:
            x, letter = matrices[name], name[0]
            stride = gpu_calls.batch_stride(case, x, getattr(case, f"stride_{letter}"))
            data_type = [DATA_TYPES[x.format.name]] * extended
            ld = getattr(case, f"ld{letter}")
            return [pointers[name], *data_type, ld, *[stride] * ("strided" in form)]

        return [
            *(pointers["handle"], *(amd.OPERATION_N + x.operation for x in (left, right))),
            *(m, n, case.k, pointers["alpha"], *described(left.name), *described(right.name)),
            # An `_ex` function takes the matrix that beta multiplies, and then the output.
            *(pointers["beta"], *described("c_input") * extended, *described("c")),
            *[case.batch] * bool(form),
            *[DATA_TYPES[_compute_type(case)]] * extended,
        ]

    def _find_solutions(self, case: Case, operands: Operands) -> list[int]:
        """Return the indices of the solutions that can run the case, in ascending order."""
        buffers, count = gpu_calls.ArgumentBuffers(), c_int()
        query = function(f"gemm{_batch_form(case)}_ex_get_solutions")
        # Unlike a GEMM, the query reads alpha and beta on the host, whatever the pointer mode is.
        on_host = case._replace(pointer_mode="host")
        arguments = *self._arguments(on_host, operands, buffers), _BY_SOLUTION, _NO_FLAGS
        self._configure(on_host, operands)
        query(*arguments, None, byref(count))
        found = (c_int * count.value)()
        if count.value:
            query(*arguments, found, byref(count))
        self._configure(case, operands)
        return sorted(found[: count.value])


def _batch_form(case: Case) -> str:
    """Return the part of a function's name that says how it takes a batch."""
    if case.batch_mode == "pointers":
        return "_batched"
    return "_strided_batched" if case.batch != 1 or case.strided_call else ""


def _compute_type(case: Case) -> str:
    """Return the type of the sums and the scalars. For rocBLAS, it is complex if A is."""
    return case.dtype if FORMATS[case.dtype].parts == 2 else accumulator(case.compute).name
