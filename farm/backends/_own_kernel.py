"""Wraps a user's function as a backend. docs/kernels.md describes the function's parameters."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from farm.backends._arrays import array_at, array_of
from farm.backends._instances import instance_index
from farm.backends._kernel_imports import KernelCode
from farm.model.axes import AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.matrix import Operands
from farm.model.number_formats import FORMATS
from farm.model.protocol.messages import Start
from farm.model.run.result import Algorithm
from farm.model.run.settings import DeviceKind
from farm.model.text import unknown

__all__ = ["OwnKernel"]

# Every function supports these axes without a parameter. The types and strides of its arrays convey
# them, except for `algo`, which selects one of its `instances`.
_IMPLICIT_AXES = PLACEMENT_AXES | STRIDE_AXES | {"out_dtype", "b_dtype", "algo"}

# The parameters that a function may have after a, b and c. A function that has a parameter for an
# axis must implement that axis.
_CASE_FIELDS = (
    *axes_in(AxisGroup.SIZES, AxisGroup.LEADING_DIMENSIONS, AxisGroup.LAYOUT, AxisGroup.SCALES),
    *("batch", "compute", "epilogue"),
)
_PARAMETERS = (*_CASE_FIELDS, "alpha", "beta", "bias", "workspace", "stream", "instance")


class OwnKernel(Backend):
    """A backend that calls a Python function. The function's parameters determine its axes."""

    def __init__(self, name: str, start: Start, device_kind: DeviceKind, stream: int) -> None:
        self._name, self._stream = name, stream
        self._xp = importlib.import_module("cupy" if device_kind == "gpu" else "numpy")
        self._code = KernelCode(name, start)
        module, self._function = self._import()
        self._parameters = self._requested_parameters()
        imaginary = {f"{scalar}_imag" for scalar in self._parameters}
        self.axes = _IMPLICIT_AXES | self._parameters | imaginary
        self.capturable = bool(getattr(self._function, "capturable", True))
        self._instances = getattr(self._function, "instances", [None])
        if not isinstance(self._instances, list | tuple | range) or not self._instances:
            raise UserError(f"{name}: `instances` must be a list with at least one item")
        if hasattr(self._function, "instances") and "instance" not in self._parameters:
            raise UserError(
                f"{name} has `instances`, but no parameter instance; add that parameter"
            )
        version = str(getattr(module, "__version__", "unknown"))
        self.library = Library(
            *(name, version, (module.__file__,), name),
            build=self._code.digest(module),
            imports=(self._xp.__name__, *(e for e in self._code.source.imports if e != "farm")),
        )
        if device_kind == "gpu" and (torch := sys.modules.get("torch")):
            # Triton also launches on PyTorch's current stream.
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream))

    def instances(self, case: Case, operands: Operands) -> int:
        return len(self._instances)

    def bind(self, case: Case, operands: Operands) -> Call:
        # The function may import modules while it runs.
        self._code.activate()
        xp, requested = self._xp, self._parameters
        if "C" in case.transpose and "transpose" not in requested:
            raise Unsupported(f"{self._name} cannot conjugate: it has no `transpose` parameter")
        index = instance_index(case, len(self._instances)) or 0
        arrays = [array_of(xp, x, case.batch) for x in operands[:3]]
        a, b, c = arrays if "batch" in requested else (array[0] for array in arrays)
        (_, alpha), (_, beta) = case.packed_scalars()
        offered = {field: getattr(case, field) for field in _CASE_FIELDS} | {
            "alpha": alpha,
            "beta": beta,
            "bias": array_of(xp, operands.extras[0], 1)[0, :, 0] if case.has_bias else None,
            "stream": self._stream,
            "instance": self._instances[index],
        }
        if "workspace" in requested:
            offered["workspace"] = self._workspace(case, operands)
        keywords = {name: offered[name] for name in requested}

        def call() -> None:
            try:
                returned = self._function(a, b, c, **keywords)
            except (Unsupported, MemoryError):
                raise
            except Exception as error:  # noqa: BLE001 (any exception fails the case)
                raise LibraryError(f"{self._name} raised {self._describe_error(error)}") from None
            if isinstance(returned, xp.ndarray) and not xp.may_share_memory(returned, c):
                raise LibraryError(f"{self._name} returned a new array; it must write into c")

        launch = partial(self._on_gpu, call) if xp.__name__ == "cupy" else call
        if len(self._instances) == 1:
            return Call(launch, self._name)
        return Call(launch, f"{self._name}[{index}]", algorithm=Algorithm(index))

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

    def _workspace(self, case: Case, operands: Operands) -> Any:
        """Return the case's workspace as an array of bytes."""
        if self._xp.__name__ == "numpy" or not case.workspace:
            return self._xp.empty(case.workspace, "uint8")
        array = array_at(self._xp, operands.workspace, FORMATS["i8"], [case.workspace], [1])
        return array.view("uint8")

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

    def _requested_parameters(self) -> frozenset[str]:
        """Check the function's signature, and return the optional parameters that it has."""
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except (TypeError, ValueError):
            raise UserError(f"{self._name} is not a Python function") from None
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if len(named) < 3:
            raise UserError(f"{self._name} must have the arrays a, b and c as its first parameters")
        for each in named[3:]:
            if each.name not in _PARAMETERS and each.default is each.empty:
                raise UserError(f"{self._name}: {unknown('parameter', each.name, _PARAMETERS)}")
        return frozenset(each.name for each in named[3:]) & frozenset(_PARAMETERS)

    def _describe_error(self, error: Exception) -> str:
        """Describe an exception, with its innermost location in the user's files."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if self._code.is_users_file(each.filename)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        return f"{type(error).__name__}: {error}{place}"
