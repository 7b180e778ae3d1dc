"""Wraps a user's function as a backend. docs/kernels.md describes the function's parameters."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from farm.backends._instances import instance_index
from farm.backends._own.arrays import NativeArrays, TorchTensors
from farm.backends._own.imports import KernelCode
from farm.backends._own.parameters import (
    CASE_FIELDS,
    axes_of,
    epilogues_of,
    kinds_of,
    requested_parameters,
)
from farm.backends._packed_weights import PackedWeights
from farm.backends._torch.streams import on_torch_stream
from farm.backends._views import GEMM_SUBSCRIPTS, contraction_views, extra_views, gemm_views
from farm.model.backend import Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.kinds import CONTRACTION, kind_of
from farm.model.matrix import Operands, Role
from farm.model.platforms import DeviceKind
from farm.model.protocol.messages import Start
from farm.model.run.result import Algorithm
from farm.model.text import quoted

__all__ = ["OwnKernel"]


# The parameter that gets each extra matrix.
_ARRAY_PARAMETERS = {
    **{Role.D: "bias", Role.SCALE_A: "scale_a", Role.SCALE_B: "scale_b", Role.C_INPUT: "c_input"},
    **{Role.AUX: "aux", Role.AUX_INPUT: "aux", Role.BIAS_GRAD: "bias_grad"},
}
# These parameters are None if the case has no such thing.
_ABSENT = dict.fromkeys((*_ARRAY_PARAMETERS.values(), "group_sizes", "group_offsets"))


class OwnKernel(Backend):
    """A backend that calls a Python function. The function's parameters determine its axes."""

    def __init__(self, name: str, start: Start, device_kind: DeviceKind, stream: int) -> None:
        self._name, self._stream, self._second_stream = name, stream, 0
        self._xp = importlib.import_module("cupy" if device_kind == "gpu" else "numpy")
        self._code = KernelCode(name, start)
        module, self._function = self._import()
        self._parameters = requested_parameters(self._function, name, "abc")
        self.axes = axes_of(self._parameters)
        self.kinds = kinds_of(self._function, self._parameters)
        self.training_epilogues = epilogues_of(self._parameters)
        self._arrays = self._requested_arrays(device_kind)
        self._pack, self._pack_parameters = getattr(self._function, "pack", None), frozenset[str]()
        if self._pack:
            self._pack_parameters = requested_parameters(self._pack, f"{name}.pack", "b")
        self._packed = WeakValueDictionary[tuple[Case, int], PackedWeights]()
        self._compiles = bool(getattr(self._function, "compiles", False))
        self._compiled: set[Case] = set()
        self.capturable = bool(getattr(self._function, "capturable", True))
        self._instances = getattr(self._function, "instances", [None])
        if not isinstance(self._instances, list | tuple | range) or not self._instances:
            raise UserError(f"{name}: `instances` must be a list with at least one item")
        if hasattr(self._function, "instances") and "instance" not in self._parameters:
            raise UserError(
                f"{name} has `instances`, but no parameter instance; add that parameter"
            )
        version = str(getattr(module, "__version__", "unknown"))
        imports = {self._xp.__name__, self._arrays.module.__name__, *self._code.source.imports}
        self.library = Library(
            *(name, version, (module.__file__,), name),
            build=self._code.digest(module),
            imports=tuple(sorted(imports - {"farm"})),
        )
        if device_kind == "gpu" and (torch := sys.modules.get("torch")):
            # Triton also launches on PyTorch's current stream.
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream))

    @contextmanager
    def configured(self, case: Case) -> Iterator[None]:
        try:
            yield
        finally:
            self._arrays.release()

    def on_stream(self, stream: int) -> "OwnKernel":
        other = copy(self)
        other._stream = other._second_stream = stream
        return other

    def instances(self, case: Case, operands: Operands) -> int:
        return len(self._instances)

    def bind(self, case: Case, operands: Operands) -> Call:
        # The function may import modules while it runs.
        self._code.activate()
        if "C" in case.transpose and "transpose" not in self._parameters:
            raise Unsupported(f"{self._name} cannot conjugate: it has no `transpose` parameter")
        index = instance_index(case, len(self._instances)) or 0
        is_contraction = kind_of(case) is CONTRACTION
        arguments_of = self._contraction_arguments if is_contraction else self._gemm_arguments
        (a, b, c), offered = arguments_of(case, operands)
        (_, alpha), (_, beta) = case.packed_scalars()
        offered = _ABSENT | {field: getattr(case, field) for field in CASE_FIELDS} | offered
        offered |= {"alpha": alpha, "beta": beta, "stream": self._stream, "b_dtype": case.type_of_b}
        offered["instance"] = self._instances[index]
        if "workspace" in self._parameters | self._pack_parameters:
            offered["workspace"] = self._arrays.workspace(operands.workspace, case.workspace)
        keywords = {name: offered[name] for name in self._parameters}
        packed, offsets = None, keywords.get("group_offsets")
        if self._pack:
            pack = partial(self._pack, b, **{name: offered[name] for name in self._pack_parameters})
            # With a hot cache, the calls of a graph share B, and so must share its packed form.
            key = case, operands.b.pointer
            packed = self._packed.setdefault(key, PackedWeights(self._arrays, pack))

        def launch() -> None:
            returned = self._function(a, packed.value if packed else b, c, **keywords)
            if self._arrays.is_array(returned) and not self._arrays.share_memory(returned, c):
                raise _Misuse("returned a new array; it must write into c")
            if self._compiles:
                self._compiled.add(case)

        def check_inputs() -> None:
            """Check the inputs that are not operands, and so have no guards."""
            if packed and packed.has_changed():
                raise _Misuse("changed its packed weights")
            if offsets is not None and offsets.tolist() != _ends_of_groups(case, operands):
                raise _Misuse("changed group_offsets")

        call = Call(
            self._wrapped(launch),
            self._name,
            must_compile=lambda: self._compiles and case not in self._compiled,
        )
        call = on_torch_stream(call, self._second_stream)
        if packed:
            update = self._wrapped(packed.update)
            call = replace(call, ingest=update, before_capture=update)
        if packed or offsets is not None:
            call = replace(call, finish=self._wrapped(check_inputs))
        if len(self._instances) == 1:
            return call
        return replace(call, symbol=f"{self._name}[{index}]", algorithm=Algorithm(index))

    def _gemm_arguments(self, case: Case, operands: Operands) -> tuple[list[Any], dict[str, Any]]:
        """Return a, b and c for a GEMM, and the arguments that depend on the kind of case."""
        rank = 3 if "batch" in self._parameters else 2
        if case.batch > 1 and rank == 2:
            raise Unsupported(f"{self._name} cannot set batch")
        if case.has_block_scales and "scale_b" not in self._parameters | self._pack_parameters:
            raise Unsupported(f"{self._name} cannot apply scales: it has no `scale_b` parameter")
        offered: dict[str, Any] = {"einsum": GEMM_SUBSCRIPTS[rank], "d": []}
        for role, view in extra_views(case, operands.matrices, rank).items():
            offered[_ARRAY_PARAMETERS[role]] = self._arrays.view(*view)
        if ends := _ends_of_groups(case, operands):
            offered["group_sizes"] = case.sizes_of_groups
            offered["group_offsets"] = self._arrays.integers(ends)
        return [self._arrays.view(*x) for x in gemm_views(case, operands.matrices, rank)], offered

    def _contraction_arguments(
        self, case: Case, operands: Operands
    ) -> tuple[list[Any], dict[str, Any]]:
        """Return a, b and e for a contraction, and the arguments that depend on the kind."""
        if case.d_operations and "d" not in self._parameters:
            raise Unsupported(f"{self._name} cannot apply D tensors: it has no `d` parameter")
        subscripts, views = contraction_views(case, operands.matrices)
        a, b, e, *ds = (self._arrays.view(*each) for each in views)
        d = list(zip(case.d_operations, ds, strict=True))
        return [a, b, e], {"einsum": subscripts, "d": d}

    def _wrapped(self, step: Callable[[], None]) -> Callable[[], None]:
        """Wrap a call of the user's code, and convert its exceptions to those of a backend."""

        def call() -> None:
            try:
                step()
            except (Unsupported, MemoryError):
                raise
            except _Misuse as error:
                raise LibraryError(f"{self._name} {error}") from None
            except Exception as error:  # noqa: BLE001 (any exception fails the case)
                # PyTorch's error is not a MemoryError.
                if type(error).__name__ == "OutOfMemoryError":
                    raise MemoryError(str(error)) from None
                raise LibraryError(f"{self._name} raised {self._describe_error(error)}") from None

        return partial(self._on_gpu, call) if self._xp.__name__ == "cupy" else call

    def _on_gpu(self, launch: Callable[[], None]) -> None:
        """Call the function, and then restore the current stream in case it changed it.

        gemm-farm's own kernels run next, on the current stream.
        """
        ours, default = self._xp.cuda.get_current_stream(), self._xp.cuda.Stream.null
        # Without a graph, there is no way to see which stream the function uses. Synchronize with
        # CUDA's default stream, so that work there is also timed.
        if not self.capturable:
            default.wait_event(ours.record())
        try:
            launch()
        finally:
            ours.use()
        if not self.capturable:
            ours.wait_event(default.record())

    def _import(self) -> tuple[Any, Any]:
        """Import and return the module and the function, or raise UserError."""
        try:
            module = self._code.import_module()
            return module, reduce(getattr, self._code.source.function.split("."), module)
        except Exception as error:  # noqa: BLE001 (a module may raise anything)
            file_error = isinstance(error, OSError)
            advice = (
                "; list any other files that it needs under `ship` in the job" if file_error else ""
            )
            message = f"{self._name} cannot be loaded: {self._describe_error(error)}{advice}"
            raise UserError(message) from None

    def _requested_arrays(self, device_kind: DeviceKind) -> NativeArrays:
        wanted = getattr(self._function, "arrays", None)
        if not isinstance(wanted, str):
            return NativeArrays(device_kind)
        if wanted != "torch":
            raise UserError(f'{self._name}: `arrays` can only be "torch", not {quoted(wanted)}')
        try:
            return TorchTensors(device_kind)
        except ImportError as error:
            raise UserError(
                f"{self._name} needs PyTorch, which cannot be loaded: {error}"
            ) from None

    def _describe_error(self, error: Exception) -> str:
        """Describe an exception, with its innermost location in the user's files."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if self._code.is_users_file(each.filename)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        return f"{type(error).__name__}: {error}{place}"


class _Misuse(Exception):
    """The function broke a rule for its arrays. The message continues after its name."""


def _ends_of_groups(case: Case, operands: Operands) -> list[int]:
    return [group["mnk".index(case.ragged)].stop for group in operands.c.groups]
