"""Translates a case into a PyTorch call, as Python source.

The `torch` backend runs this source, and `farm replay --repro` prints it, so the two cannot differ.
This module does not import PyTorch.
"""

from collections.abc import Sequence
from typing import NamedTuple

from farm.backends._views import GEMM_SUBSCRIPTS, View, contraction_views, extra_views, gemm_views
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.kinds import CONTRACTION, kind_of
from farm.model.matrix import Matrix, Role
from farm.model.number_formats import FP8
from farm.model.platforms import DeviceKind

__all__ = ["COMPILE_MODES", "DTYPES", "TorchCall", "torch_call"]

DTYPES = {
    **{"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"},
    **{"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "i8": "int8", "i32": "int32"},
    **{"e4m3fnuz": "float8_e4m3fnuz", "e5m2fnuz": "float8_e5m2fnuz"},
    **{"c64": "complex64", "c128": "complex128", "u8": "uint8"},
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
    groups: bool = False


_APIS = {
    "matmul": _Api("torch.matmul", ranks=(2, 3)),
    "addmm": _Api("torch.addmm", scalars=True, bias=True),
    "baddbmm": _Api("torch.baddbmm", ranks=(3,), scalars=True, bias=True),
    "int_mm": _Api("torch._int_mm", "integer"),
    "scaled_mm": _Api("torch._scaled_mm", "fp8", bias=True),
    "bmm": _Api("torch.bmm", ranks=(3,)),
    "linear": _Api("torch.nn.functional.linear", ranks=(2, 3), bias=True),
    "einsum": _Api("torch.einsum", ranks=(2, 3)),
    "grouped_mm": _Api("torch._grouped_mm", groups=True),
    "scaled_grouped_mm": _Api("torch._scaled_grouped_mm", "fp8", groups=True),
}


class TorchCall(NamedTuple):
    """A PyTorch call and its arguments."""

    function: str
    expression: str
    """It evaluates to the result. If the case sets `out`, it also writes the result into `c`."""
    views: dict[str, View]
    """The tensors that the expression names: `a`, `b`, `c`, and any bias, scales or D tensors."""
    scales: dict[str, float]
    """The f32 tensors of one element that the expression names."""
    passes_out: bool = False
    """Whether the function gets `c` as its `out` argument."""
    offsets: tuple[int, ...] = ()
    """For a grouped call, the values of the int32 tensor that the expression names `offs`."""

    @property
    def parameters(self) -> str:
        return ", ".join([*self.views, *self.scales, *["offs"] * bool(self.offsets)])


def torch_call(case: Case, matrices: Sequence[Matrix], kind: DeviceKind) -> TorchCall:
    """Return the call for a case. Raises Unsupported if its `api` cannot express the case."""
    if case.weight_only or case.scaling in ("mx", "nv") or "e2m1" in (case.dtype, case.b_dtype):
        raise Unsupported("this backend has no weight-only, 4-bit, mx or nv calls")
    if case.out_dtype == "i8" or (case.out_dtype != case.dtype and _inputs(case) == "float"):
        raise Unsupported(f"this backend cannot give {case.out_dtype} output for {case.dtype}")
    if kind_of(case) is CONTRACTION:
        return _contraction(case, matrices)
    name = _choose_api(case)
    rank = 3 if case.batch > 1 or case.strided_call else _APIS[name].ranks[0]
    views, scales = _views(case, matrices, rank), {}
    if name == "linear" and rank == 3 and views["b"].strides[0]:
        raise Unsupported("linear needs one weight for the whole batch; set its stride to 0")
    if name == "scaled_mm" and not case.has_block_scales:
        values = (case.scale_a, case.scale_b)[:: -1 if case.layout == "col" else 1]
        scales = dict(zip(("scale_a", "scale_b"), values, strict=True))
        if case.scale_d != 1:
            # cuBLASLt multiplies the result by this argument, but the CPU's kernel divides by it.
            scales["scale_result"] = case.scale_d if kind == "gpu" else 1 / case.scale_d
    arguments = _arguments(case, name, rank, scales)
    has_out = name != "einsum" and not _APIS[name].groups
    takes_out = case.out and has_out and (case.compile, case.activation) == ("off", "none")
    function = _APIS[name].function
    product = f"{function}({', '.join([*arguments, *['out=c'] * takes_out])})"
    result = _ACTIVATIONS[case.activation].format(product)
    expression = result if takes_out else _with_copy_to_c(case, result)
    return TorchCall(function, expression, views, scales, takes_out, _offsets(case, matrices[2]))


def _views(case: Case, matrices: Sequence[Matrix], rank: int) -> dict[str, View]:
    """Return the tensors of a GEMM by name."""
    names = {Role.D: "bias", Role.SCALE_A: "scale_a", Role.SCALE_B: "scale_b"}
    views = dict(zip("abc", gemm_views(case, matrices, rank), strict=True))
    views |= {
        names.get(role, str(role)): x for role, x in extra_views(case, matrices, rank).items()
    }
    if case.layout == "row":
        return views
    # PyTorch's results are row-major, so it computes the transpose of a column-major C.
    partners = {"a": "b", "b": "a", "scale_a": "scale_b", "scale_b": "scale_a"}
    exchanged = {name: views[partners.get(name, name)] for name in views}
    return {name: x.transposed if x.shape[1:] else x for name, x in exchanged.items()}


def _offsets(case: Case, c: Matrix) -> tuple[int, ...]:
    """Return where each group ends. PyTorch multiplies a group's padding too."""
    ranges = [group["mnk".index(case.ragged)] for group in c.groups]
    if case.group_layout == "padded":
        return (*(each.start for each in ranges[1:]), c.rows)
    return tuple(each.stop for each in ranges)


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
    if case.group_layout == "masked":
        raise Unsupported("PyTorch has no call for the masked layout")
    wanted = _inputs(case), kind_of(case).has_groups
    fitting = [name for name, api in _APIS.items() if (api.inputs, api.groups) == wanted]
    if not fitting:
        raise Unsupported(f"PyTorch has no grouped call for {case.dtype}")
    names = fitting if case.api == "auto" else [case.api]
    if chosen := next((name for name in names if not _missing(case, _APIS[name])), None):
        return chosen
    api = _APIS[names[0]]
    raise Unsupported(f"{api.function} does not take {_missing(case, api)}")


def _missing(case: Case, api: _Api) -> str | None:
    """Return what the case has that the API does not take, or None."""
    needs = {
        f"{case.dtype} inputs": api.inputs != _inputs(case),
        "groups": kind_of(case).has_groups and not api.groups,
        "a case without groups": api.groups and not kind_of(case).has_groups,
        "a batch": (case.batch > 1 or case.strided_call) and 3 not in api.ranks,
        "another scaling than row": api.groups and api.inputs == "fp8" and case.scaling != "row",
        "a separate C": case.c_input != "in_place" and (not api.scalars or case.has_bias),
        "alpha or beta": case.scalars != (1, 0) and not api.scalars,
        "a bias": case.has_bias and not api.bias,
    }
    return next((need for need, missing in needs.items() if missing), None)


def _arguments(case: Case, name: str, rank: int, scales: dict[str, float]) -> list[str]:
    """Return the source of each argument, except `out`."""
    scaled_options = [f"out_dtype=torch.{DTYPES[case.out_dtype]}"]
    scaled_options += ["use_fast_accum=True"] * case.fast_accum
    match name:
        case "addmm" | "baddbmm":
            (_, alpha), (_, beta) = case.packed_scalars()
            addend, beta = (
                ("bias", 1)
                if case.has_bias
                else ("c" if case.c_input == "in_place" else "c_input", beta)
            )
            return [addend, "a", "b", f"beta={beta!r}", f"alpha={alpha!r}"]
        case "linear":
            return ["a", "b[0].T" if rank == 3 else "b.T", *["bias"] * case.has_bias]
        case "einsum":
            return [f'"{GEMM_SUBSCRIPTS[rank]}"', "a", "b"]
        case "scaled_mm":
            names = [*(scales or ("scale_a", "scale_b")), *["bias"] * case.has_bias]
            return ["a", "b", *(f"{each}={each}" for each in names), *scaled_options]
        case "grouped_mm":
            return ["a", "b", "offs=offs"]
        case "scaled_grouped_mm":
            flat = ["scale_a.flatten()", "scale_b.flatten()"]
            vectors = flat if case.ragged == "k" else ["scale_a[..., 0]", "scale_b[..., 0, :]"]
            return ["a", "b", *vectors, "offs=offs", *scaled_options]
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
