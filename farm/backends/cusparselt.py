"""The `cusparselt` backend: `cusparseLtMatmul`, with B as the 2:4 sparse operand."""

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from farm.backends import _gpu_calls as gpu_calls
from farm.backends import _nvidia as nvidia
from farm.backends._instances import instance_index
from farm.backends.cublas import Cublas
from farm.model.backend import PLACEMENT_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.kinds import GEMM, SPARSE, kind_names
from farm.model.matrix import Matrix, Operands
from farm.model.memory.matrices import matrices_of
from farm.model.number_formats import FORMATS, FP8
from farm.model.platforms import DeviceKind
from farm.model.run.result import Algorithm

__all__ = ["DEVICE", "CusparseLt", "load"]

DEVICE: DeviceKind = "gpu"

# cusparseOrder_t
_ORDERS = {"col": 1, "row": 2}
_ALIGNMENT = 16

# Earlier versions lack functions that the backend calls, and 0.6 writes past the end of the
# structures that the bindings allocate.
_MIN_VERSION = (0, 8)

# Plans are cached, because creating one takes about 0.3 s and the cases of a chunk alternate.
_CACHED_PLANS = 128


def load(stream: int, libraries: Sequence[ctypes.CDLL]) -> "CusparseLt":
    nvidia.check_libraries(libraries)
    return CusparseLt(stream)


def _check_version(version: str) -> None:
    if tuple(map(int, version.split("."))) < _MIN_VERSION:
        raise UserError(
            f"the cusparselt backend needs cuSPARSELt 0.8 or later, but {version} is loaded"
        )


@dataclass(frozen=True)
class _Plan:
    """A cuSPARSELt plan, with its matmul descriptor and the number of algorithms available."""

    operation: int
    handle: int
    instances: int
    algorithm: Algorithm


class CusparseLt(Backend):
    """cuSPARSELt, called through the bindings of nvmath-python. cuBLAS provides the dense time."""

    axes = PLACEMENT_AXES | {
        "out_dtype",
        "b_dtype",
        "compute",
        "alpha",
        "beta",
        "workspace",
        "algo",
    }
    kinds = kind_names(SPARSE)

    def __init__(self, stream: int) -> None:
        from nvmath.bindings import cusparseLt

        self._api, self._stream = cusparseLt, stream
        version = nvidia.version_of(partial(self._call, cusparseLt.get_property))
        _check_version(version)
        files = (gpu_calls.single_loaded_file("libcusparseLt.so"),)
        self.library = Library("cuSPARSELt", version, files, wheel="nvidia_cusparselt")
        # A GPU that cuSPARSELt does not support must still run the cases of other backends.
        self._refusal: str | None = None
        try:
            self._handle = self._call(cusparseLt.init)
        except Unsupported as error:
            self._refusal = f"cuSPARSELt does not support this GPU: {error}"
        self._dense = Cublas(stream)
        self._plans = lru_cache(_CACHED_PLANS)(self._make_plan)

    def instances(self, case: Case, operands: Operands) -> int:
        return self._plan(case).instances

    def prune(self, case: Case, operands: Operands) -> Call:
        plan, b = self._plan(case), operands.b.pointer
        # Of the two pruning algorithms, STRIP keeps the two largest of every four values along k.
        arguments = self._handle, plan.operation, b, b, self._api.PruneAlg.SPMMA_STRIP, self._stream

        def launch() -> None:
            if self._has_pattern(plan, b):
                raise LibraryError("cuSPARSELt reports a 2:4 pattern in a dense B")
            self._call(self._api.sp_mma_prune, *arguments)
            if not self._has_pattern(plan, b):
                raise LibraryError("cuSPARSELt reports no 2:4 pattern in the B that it pruned")

        return Call(launch, "cusparseLtSpMMAPrune")

    def bind(self, case: Case, operands: Operands) -> Call:
        import cupy

        api, plan, buffers = self._api, self._plan(case), gpu_calls.ArgumentBuffers()
        planned = self._handle, plan.handle
        if (needed := self._call(api.matmul_get_workspace, *planned)) > case.workspace:
            raise Unsupported(f"cuSPARSELt needs a workspace of {needed:,} bytes")
        sizes = self._call(api.sp_mma_compressed_size, *planned)
        compressed, scratch = (cupy.cuda.alloc(max(size, 1)) for size in sizes)
        a, b, c = (x.pointer for x in operands[:3])
        # cuSPARSELt takes alpha and beta as f32 for every compute type.
        alpha, beta = (buffers.on_host(struct.pack("f", x.real)) for _, x in case.packed_scalars())
        streams = buffers.on_host(struct.pack("P", self._stream)), 1
        arguments = *planned, alpha, a, compressed.ptr, beta, c, c, operands.workspace, *streams

        def compress() -> None:
            if case.reads_inputs and not self._has_pattern(plan, b):
                raise LibraryError("cuSPARSELt reports no 2:4 pattern in a B that has one")
            self._call(api.sp_mma_compress, *planned, b, compressed.ptr, scratch.ptr, self._stream)

        def launch(keep_alive: object = (buffers, plan, compressed)) -> None:
            self._call(api.matmul, *arguments)

        call = Call(launch, "cusparseLtMatmul", ingest=compress, algorithm=plan.algorithm)
        with suppress(Unsupported):
            dense = self._dense.bind(case._replace(kind=GEMM.name, algo="default"), operands)
            call = replace(call, dense=dense)
        return call

    def _has_pattern(self, plan: _Plan, b: int) -> bool:
        """Return whether cuSPARSELt's own check finds 2:4 sparsity in B."""
        import cupy

        # The check sets the flag but never clears it, so it must start at zero.
        invalid = cupy.zeros(1, "int32")
        arguments = self._handle, plan.operation, b, invalid.data.ptr, self._stream
        self._call(self._api.sp_mma_prune_check, *arguments)
        return not invalid.get()[0]

    def _plan(self, case: Case) -> _Plan:
        """Return the cached plan for a case. A plan does not depend on alpha or beta."""
        if self._refusal:
            raise Unsupported(self._refusal)
        return self._plans(case._replace(alpha=1.0, beta=0.0))

    def _make_plan(self, case: Case) -> _Plan:
        api, call, handle = self._api, self._call, self._handle
        a, b, c = matrices_of(case)
        if FORMATS[case.dtype].size > 2:
            raise Unsupported("cuSPARSELt supports 2:4 sparsity only for types of 16 bits or fewer")
        nvidia.check_types(case)
        if case.out_dtype in FP8:
            raise Unsupported(
                "an 8-bit output needs a C of another type, which this backend does not provide"
            )
        if any(x.pointer % _ALIGNMENT for x in (a, b, c)):
            raise Unsupported(f"cuSPARSELt needs its matrices aligned to {_ALIGNMENT} bytes")
        with ExitStack() as cleanup:

            def make(kind: str, *arguments: int, destroy: str | None = None) -> int:
                descriptor: int = call(getattr(api, f"{kind}_init"), handle, *arguments)
                cleanup.callback(getattr(api, f"{destroy or kind}_destroy"), descriptor)
                return descriptor

            def layout(name: str, x: Matrix) -> int:
                stored = (x.outer, x.inner) if case.layout == "row" else (x.inner, x.outer)
                arguments = *stored, x.ld, _ALIGNMENT, nvidia.DATA_TYPES[x.format.name]
                sparsity = [api.Sparsity.SPARSITY_50_PERCENT] * (x is b)
                kind = "structured_descriptor" if sparsity else "dense_descriptor"
                try:
                    order = _ORDERS[case.layout]
                    return make(kind, *arguments, order, *sparsity, destroy="mat_descriptor")
                except (Unsupported, LibraryError) as error:
                    multiple = (2 if sparsity else 1) * _ALIGNMENT // x.format.size
                    if not any(size % multiple for size in (*stored, x.ld)):
                        raise
                    rule = f"the rows, columns and ld of {name} must be multiples of {multiple}"
                    raise Unsupported(f"{error}: {rule}") from None

            layouts = [layout(*each) for each in zip("ABC", (a, b, c), strict=True)]
            compute = api.ComputeType[f"COMPUTE_{case.compute[1:]}{case.compute[0].upper()}"]
            operations = ("NTC".index(letter) for letter in case.transpose)
            operation = make("matmul_descriptor", *operations, *layouts, layouts[2], compute)
            selection = make("matmul_alg_selection", operation, api.MatmulAlg.DEFAULT)
            attribute = partial(self._attribute, selection)
            instances = attribute("CONFIG_MAX_ID")
            if (index := instance_index(case, instances)) is not None:
                attribute("CONFIG_ID", index)
            planned = make("matmul_plan", operation, selection)
            algorithm = Algorithm(attribute("CONFIG_ID"), algo_split_k=attribute("SPLIT_K"))
            plan = _Plan(operation, planned, instances, algorithm)
            weakref.finalize(plan, cleanup.pop_all().close).atexit = False
        return plan

    def _attribute(self, selection: int, name: str, value: int | None = None) -> int:
        """Read an attribute of the algorithm selection, or set it if `value` is given."""
        api, number = self._api, ctypes.c_int(value or 0)
        function = api.matmul_alg_get_attribute if value is None else api.matmul_alg_set_attribute
        place = ctypes.addressof(number), ctypes.sizeof(number)
        self._call(function, self._handle, selection, api.MatmulAlgAttribute[name], *place)
        return number.value

    def _call(self, function: Callable[..., Any], *arguments: int) -> Any:
        """Call a cuSPARSELt function, and convert an error status to the exception for it."""
        try:
            return function(*arguments)
        except self._api.cuSPARSELtError as error:
            status = self._api.get_error_name(error.status)
            raise gpu_calls.error_for("cuSPARSELt", status, function.__name__) from None
