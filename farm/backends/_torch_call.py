"""Translates a case into a PyTorch call, as Python source.

The `torch` backend runs this source, and `farm replay --repro` prints it, so the two cannot differ.
This module does not import PyTorch.
"""

from collections.abc import Sequence
from typing import NamedTuple

from farm.backends._views import GEMM_SUBSCRIPTS, View, contraction_views, gemm_views
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.kinds import CONTRACTION, kind_of
from farm.model.matrix import Matrix
from farm.model.number_formats import FP8
from farm.model.run.settings import DeviceKind

__all__ = ["COMPILE_MODES", "DTYPES", "TorchCall", "torch_call"]

DTYPES = {
    **{"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"},
    **{"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "i8": "int8", "i32": "int32"},
    **{"c64": "complex64", "c128": "complex128"},
}

# gemm-farm captures its own CUDA graph, which cannot contain another.
COMPILE_MODES = {"default": "default", "max-autotune": "max-autotune-no-cudagraphs"}

_ACTIVATIONS = {
    "none": "{}",
    "relu": "torch.relu({})",
    "gelu": 'torch.nn.functional.gelu({}, approximate="tanh")',
}
_OPERATORS = {"add": "+", "multiply": "*"}


class _Api(NamedTuple):
    """A PyTorch function, and what its arguments can express."""

    function: str
    inputs: str = "float"
    """`float`, `integer` or `fp8`."""
    ranks: tuple[int, ...] = (2,)
    """The numbers of dimensions that its result may have."""
    scalars: bool = False
    bias: bool = False


_APIS = {
    "matmul": _Api("torch.matmul", ranks=(2, 3)),
    "addmm": _Api("torch.addmm", scalars=True, bias=True),
    "baddbmm": _Api("torch.baddbmm", ranks=(3,), scalars=True, bias=True),
    "int_mm": _Api("torch._int_mm", "integer"),
    "scaled_mm": _Api("torch._scaled_mm", "fp8", bias=True),
    "bmm": _Api("torch.bmm", ranks=(3,)),
    "linear": _Api("torch.nn.functional.linear", ranks=(2, 3), bias=True),
    "einsum": _Api("torch.einsum", ranks=(2, 3)),
}


class TorchCall(NamedTuple):
    """A PyTorch call and its arguments."""

    function: str
    expression: str
    """It evaluates to the result. If the case sets `out`, it also writes the result into `c`."""
    views: dict[str, View]
    """The tensors that the expression names: `a`, `b`, `c`, and any bias or D tensors."""
    scales: dict[str, float]
    """The f32 tensors of one element that the expression names."""
    passes_out: bool = False
    """Whether the function gets `c` as its `out` argument."""

    @property
    def parameters(self) -> str:
        return ", ".join([*self.views, *self.scales])


def torch_call(case: Case, matrices: Sequence[Matrix], kind: DeviceKind) -> TorchCall:
    """Return the call for a case. Raises Unsupported if its `api` cannot express the case."""
    if case.out_dtype != case.dtype and _inputs(case) == "float":
        raise Unsupported(f"this backend cannot give {case.out_dtype} output for {case.dtype}")
    if kind_of(case) is CONTRACTION:
        return _contraction(case, matrices)
    name = _choose_api(case)
    rank = 3 if case.batch > 1 else _APIS[name].ranks[0]
    a, b, c, *bias = gemm_views(case, matrices, rank)
    scale_a, scale_b = case.scale_a, case.scale_b
    if case.layout == "col":
        # PyTorch's results are row-major, so it computes the transpose of a column-major C.
        a, b, c = b.transposed, a.transposed, c.transposed
        scale_a, scale_b = scale_b, scale_a
    views, scales = {"a": a, "b": b, "c": c}, {}
    if bias:
        views["bias"] = bias[0]
    if name == "linear" and rank == 3 and b.strides[0]:
        raise Unsupported("linear needs one weight for the whole batch; set its stride to 0")
    if name == "scaled_mm":
        scales = {"scale_a": scale_a, "scale_b": scale_b}
        if case.scale_d != 1:
            # cuBLASLt multiplies the result by this argument, but the CPU's kernel divides by it.
            scales["scale_result"] = case.scale_d if kind == "gpu" else 1 / case.scale_d
    arguments = _arguments(case, name, rank, scales)
    takes_out = case.out and name != "einsum" and (case.compile, case.activation) == ("off", "none")
    function = _APIS[name].function
    product = f"{function}({', '.join([*arguments, *['out=c'] * takes_out])})"
    result = _ACTIVATIONS[case.activation].format(product)
    expression = result if takes_out else _with_copy_to_c(case, result)
    return TorchCall(function, expression, views, scales, takes_out)


def _inputs(case: Case) -> str:
    return "fp8" if case.dtype in FP8 else "integer" if case.dtype == "i8" else "float"


def _choose_api(case: Case) -> str:
    """Return the case's API or, for `auto`, the first one that can express the case."""
    if not case.reads_inputs:
        raise Unsupported("PyTorch does not promise to leave A and B unread when alpha is 0")
    if case.has_bias and case.reads_output:
        raise Unsupported("no PyTorch call adds both a bias and beta C")
    if case.activation != "none" and case.out_dtype in FP8:
        raise Unsupported(f"PyTorch has no {case.activation} for {case.out_dtype}")
    fitting = [name for name, api in _APIS.items() if api.inputs == _inputs(case)]
    names = fitting if case.api == "auto" else [case.api]
    if chosen := next((name for name in names if not _missing(case, _APIS[name])), None):
        return chosen
    api = _APIS[names[0]]
    raise Unsupported(f"{api.function} does not take {_missing(case, api)}")


def _missing(case: Case, api: _Api) -> str | None:
    """Return what the case has that the API does not take, or None."""
    needs = {
        f"{case.dtype} inputs": api.inputs != _inputs(case),
        "a batch": case.batch > 1 and 3 not in api.ranks,
        "alpha or beta": case.scalars != (1, 0) and not api.scalars,
        "a bias": case.has_bias and not api.bias,
    }
    return next((need for need, missing in needs.items() if missing), None)


def _arguments(case: Case, name: str, rank: int, scales: dict[str, float]) -> list[str]:
    """Return the source of each argument, except `out`."""
    match name:
        case "addmm" | "baddbmm":
            (_, alpha), (_, beta) = case.packed_scalars()
            addend, beta = ("bias", 1) if case.has_bias else ("c", beta)
            return [addend, "a", "b", f"beta={beta!r}", f"alpha={alpha!r}"]
        case "linear":
            return ["a", "b[0].T" if rank == 3 else "b.T", *["bias"] * case.has_bias]
        case "einsum":
            return [f'"{GEMM_SUBSCRIPTS[rank]}"', "a", "b"]
        case "scaled_mm":
            keywords = (f"{each}={each}" for each in [*scales, *["bias"] * case.has_bias])
            return ["a", "b", *keywords, f"out_dtype=torch.{DTYPES[case.out_dtype]}"]
    return ["a", "b"]


def _contraction(case: Case, matrices: Sequence[Matrix]) -> TorchCall:
    if case.api not in ("auto", "einsum"):
        raise Unsupported(f"{_APIS[case.api].function} does not take a contraction")
    subscripts, tensors = contraction_views(case, matrices)
    operations = case.d_operations
    names = [*"abc", *(f"d{number}" for number in range(len(operations)))]
    views = dict(zip(names, tensors, strict=True))
    result = f'torch.einsum("{subscripts}", a, b)'
    for name, operation in zip(names[3:], operations, strict=True):
        result = f"({result} {_OPERATORS[operation]} {name})"
    return TorchCall("torch.einsum", _with_copy_to_c(case, result), views, {})


def _with_copy_to_c(case: Case, result: str) -> str:
    """If the case sets `out`, wrap the expression so that it copies its result into `c`."""
    return f"c.copy_({result})" if case.out else result
