"""The `torch` backend: PyTorch's matrix products, eager or compiled, on a GPU or a CPU.

Its times are those that a PyTorch user would see, including PyTorch's copies and temporaries.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from ctypes import CDLL
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from farm.backends._amd import architecture
from farm.backends._torch.call import COMPILE_MODES, TorchCall, torch_call
from farm.backends._torch.limits import refusal, rocm_refusal
from farm.backends._torch.streams import on_torch_stream
from farm.model.axes import AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import DeviceFault, LibraryError, Unsupported, UserError
from farm.model.kinds import CONTRACTION, GEMM, GROUPED, kind_names
from farm.model.loaded import loaded_files
from farm.model.matrix import Operands
from farm.model.platforms import DeviceKind

__all__ = ["DEVICE", "Torch", "load"]

DEVICE = None

# A case's replicates are spread over many other cases, and each needs the compiled function again.
_KEPT_FUNCTIONS = 1024

# These parts of an error show that the node lacks a compiler, which is not a fault of PyTorch.
_NO_COMPILER = ("InvalidCxxCompiler", "Failed to find C compiler")

# The beginnings of the names of PyTorch's GPU library, and of the vendor's libraries.
_CUDA_FILES = ("libtorch_cuda.", "libcublas")
_ROCM_FILES = ("libtorch_hip.", "librocblas", "libhipblaslt")

# These call cuBLASLt or hipBLASLt directly. If it declines a call, the case is unsupported.
_THIN_WRAPPERS = ("torch._int_mm", "torch._scaled_mm")


def load(stream: int, libraries: Sequence[CDLL]) -> "Torch":
    """Load PyTorch, and make it launch on `stream`."""
    try:
        import torch
    except ImportError as error:
        raise UserError(
            f"PyTorch cannot be loaded ({error}): add a version of torch to the environment's "
            '`packages`, or run pip install ".[torch]" in the gemm-farm checkout'
        ) from None
    if stream and not torch.cuda.is_available():
        raise UserError(
            f"PyTorch {torch.__version__} cannot use this GPU: install a build for its driver, or "
            "pass --cpu-workers 1 to test the CPU instead"
        )
    return Torch(torch, stream)


@dataclass
class _Function:
    """The Python function for one call."""

    run: Callable[..., Any]
    is_ready: bool
    """False until the first launch of a compiled function, which compiles it."""


class Torch(Backend):
    """PyTorch's products. `_torch/call.py` chooses the function and its arguments."""

    axes = (PLACEMENT_AXES | SCALAR_AXES | STRIDE_AXES).union(
        axes_in(AxisGroup.FRAMEWORK, AxisGroup.VIEWS, AxisGroup.SCALES),
        axes_in(AxisGroup.BLOCK_SCALES, AxisGroup.ACCUMULATION),
        axes_in(AxisGroup.GROUP_STORAGE, AxisGroup.CALL_FORMS),
        ("batch", "out_dtype", "b_dtype", "compute", "epilogue", "concurrent"),
    )
    kinds = kind_names(GEMM, GROUPED, CONTRACTION)
    assumed_alignment = 1

    def __init__(self, torch: Any, stream: int) -> None:
        self._torch, self._second_stream = torch, 0
        self._kind: DeviceKind = "gpu" if stream else "cpu"
        # On ROCm, PyTorch reports a capability such as 9.0 too, but it does not mean Hopper.
        on_rocm = bool(stream and torch.version.hip)
        self._capability = torch.cuda.get_device_capability() if stream and not on_rocm else None
        self._architecture = architecture() if on_rocm else None
        self._function = lru_cache(_KEPT_FUNCTIONS)(self._make_function)
        prefixes = ["libtorch_cpu."]
        if stream:
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream))
            torch.cuda.current_blas_handle()
            own, *others = _ROCM_FILES if on_rocm else _CUDA_FILES
            prefixes = [own, *prefixes, *others]
        files = tuple(file for prefix in prefixes for file in loaded_files(prefix))
        # Triton compiles the kernels of `torch.compile`, so its version is part of the build.
        self.library = Library(
            "PyTorch", str(torch.__version__), files, "torch", imports=("triton",)
        )

    @contextmanager
    def configured(self, case: Case) -> Iterator[None]:
        from farm.backends._torch.tensors import release_cached_memory

        torch, matmul = self._torch, self._torch.backends.cuda.matmul
        has_f16_sums = hasattr(matmul, "allow_fp16_accumulation")
        if case.compute == "f16" and not has_f16_sums:
            raise Unsupported("PyTorch before 2.7 cannot accumulate in f16")
        owners = matmul, getattr(torch.backends.mkldnn, "matmul", None)
        switches = [(matmul, "allow_fp16_accumulation"), *((x, "fp32_precision") for x in owners)]
        saved = [(x, name, getattr(x, name)) for x, name in switches if hasattr(x, name)]
        precision = "highest"
        # This older getter raises if an own kernel has set the newer `fp32_precision`.
        with suppress(RuntimeError):
            precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if case.compute == "tf32" else "highest")
        if has_f16_sums:
            matmul.allow_fp16_accumulation = case.compute == "f16"
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(precision)
            for each in saved:
                setattr(*each)
            release_cached_memory(self._kind)

    def on_stream(self, stream: int) -> "Torch":
        other = copy(self)
        other._second_stream = stream
        return other

    def bind(self, case: Case, operands: Operands) -> Call:
        from farm.backends._torch.tensors import tensor_in

        torch, call = self._torch, torch_call(case, operands.matrices, self._kind)
        reason = (
            rocm_refusal(case, call, self._architecture)
            if self._architecture
            else refusal(case, call, self._capability)
        )
        if reason:
            raise Unsupported(reason)
        with self._translating(call):
            tensors = [tensor_in(self._kind, *view) for view in call.views.values()]
            c, result = tensors[2], None
            tensors += (c.new_full((), each, dtype=torch.float32) for each in call.scales.values())
            if call.offsets:
                tensors.append(c.new_tensor(call.offsets, dtype=torch.int32))
        # A compiled function is specific to its tensors' layout and to PyTorch's switches.
        layout = tuple((x.format, x.lead, x.conjugated, *rest) for x, *rest in call.views.values())
        source = f"lambda {call.parameters}: {call.expression}"
        function = self._function(source, case.compile, (layout, case.compute))

        def launch() -> None:
            nonlocal result
            try:
                result = function.run(*tensors)
            except Exception as error:  # noqa: BLE001 (any exception fails the case)
                raise self._translated(error, call) from None
            function.is_ready = True

        def finish() -> None:
            assert result is not None
            if (result.shape, result.dtype) != (c.shape, c.dtype):
                raise LibraryError(
                    f"{call.function} returned {result.dtype} {list(result.shape)} instead of "
                    f"{c.dtype} {list(c.shape)}"
                )
            if not case.out:
                with self._translating(call):
                    c.copy_(result)

        symbol = call.function if case.compile == "off" else f"torch.compile({call.function})"
        # Except in Hopper's and Blackwell's kernels, PyTorch reads the groups' offsets on the host.
        has_kernel = case.dtype in ("bf16", "e4m3") and (self._capability or (0,))[0] in (9, 10)
        bound = Call(
            launch,
            symbol,
            finish=finish,
            must_compile=lambda: not function.is_ready,
            capturable=has_kernel or not call.offsets or self._kind == "cpu",
            skips_bounds_pass=case.compile != "off" and self._kind == "cpu",
        )
        return on_torch_stream(bound, self._second_stream)

    def _make_function(self, source: str, mode: str, _specialization: Hashable) -> _Function:
        # Each function gets its own code object, because PyTorch limits the number of compiled
        # versions of one. The source has no text from the job, only validated numbers and letters.
        function = eval(source, {"torch": self._torch})
        if mode == "off":
            return _Function(function, is_ready=True)
        options = {"mode": COMPILE_MODES[mode], "fullgraph": True, "dynamic": False}
        compile_once = lru_cache(1)(lambda: self._torch.compile(function, **options))
        # Even the call of `torch.compile` takes seconds, so it is left to the first launch.
        return _Function(lambda *tensors: compile_once()(*tensors), is_ready=False)

    @contextmanager
    def _translating(self, call: TorchCall) -> Iterator[None]:
        """Translate PyTorch's errors in untimed work. A context manager would slow `launch`."""
        try:
            yield
        except RuntimeError as error:
            raise self._translated(error, call) from None

    def _translated(self, error: Exception, call: TorchCall) -> Exception:
        """Return the exception that a backend may raise for one of PyTorch's."""
        text = str(error).strip().partition("\n")[0]
        if any(sign in str(error) for sign in _NO_COMPILER):
            return UserError("torch.compile finds no C or C++ compiler; install one on this node")
        if isinstance(error, MemoryError | self._torch.cuda.OutOfMemoryError) or any(
            sign in text for sign in ("can't allocate memory", "BLAS_STATUS_ALLOC_FAILED")
        ):
            return MemoryError(f"PyTorch ran out of memory: {text}")
        declined = re.search(r"(CU|HIP)BLAS_STATUS_NOT_SUPPORTED", text)
        if declined and call.function in _THIN_WRAPPERS:
            return Unsupported(f"{call.function}: {declined[0]}")
        if text.startswith(("CUDA error", "HIP error")) and "BLAS_STATUS" not in text:
            return DeviceFault(text)
        return LibraryError(f"{call.function} raised {type(error).__name__}: {text}")
