"""The calls that PyTorch refuses by design.

The limits are those that its functions check in aten/src/ATen/native, and those that the cuBLAS
manual gives for 8-bit floats. Any other exception is a failure.
"""

from itertools import pairwise

from farm.backends._amd import fp8_types, has_tf32
from farm.backends._torch.call import TorchCall
from farm.backends._views import View
from farm.model.case import Case
from farm.model.number_formats import FNUZ, USUAL_B

__all__ = ["refusal", "rocm_refusal"]

_FP8_CAPABILITY = (8, 9)
_HOPPER = (9, 0)
_ALIGNMENT = 16
_MAX_GROUPS = 1023
_FP8_TO_BF16 = ("e4m3", "same", "bf16")

_Capability = tuple[int, int] | None


def refusal(case: Case, call: TorchCall, capability: _Capability) -> str | None:
    """Return why the call cannot run, or None. `capability` is the GPU's, or None on a CPU."""
    rules = _RULES.get(call.function)
    return _first_unmet(call, rules(case, call, capability) if rules else {})


def rocm_refusal(case: Case, call: TorchCall, architecture: str) -> str | None:
    """Return why the call cannot run on an AMD GPU of this architecture, or None."""
    needs = {
        "a GPU with tf32": case.compute != "tf32" or has_tf32(architecture),
        "an NVIDIA GPU for f16 sums and fast_accum": case.compute != "f16" and not case.fast_accum,
        "an NVIDIA GPU": call.function != "torch._scaled_grouped_mm",
    }
    if call.function == "torch._scaled_mm":
        types = fp8_types(architecture)
        needs |= {
            f"8-bit floats that a {architecture} has": case.dtype in types,
            "an NVIDIA GPU for scales per block": not case.scaling.startswith("block"),
            "e4m3 inputs and a bf16 result for row scales": case.scaling != "row"
            or (case.out_dtype == "bf16" and not USUAL_B.keys() & {case.dtype, case.type_of_b}),
            **_fp8_layout(case, call),
        }
    elif rules := _RULES.get(call.function):
        # These rules ask only whether there is a GPU.
        needs |= rules(case, call, (0, 0))
    return _first_unmet(call, needs)


def _first_unmet(call: TorchCall, needs: dict[str, bool]) -> str | None:
    return next((f"{call.function} needs {need}" for need, met in needs.items() if not met), None)


def _int_mm(case: Case, call: TorchCall, capability: _Capability) -> dict[str, bool]:
    a, b, c = (call.views[name] for name in "abc")
    needs = {"a contiguous `out`": not call.passes_out or _is_contiguous(c)}
    if capability:
        needs["more than 16 rows"] = a.shape[0] > 16
        needs["k and n to be multiples of 8"] = not any(size % 8 for size in b.shape)
    return needs


def _scaled_mm(case: Case, call: TorchCall, capability: _Capability) -> dict[str, bool]:
    has_blocks = case.scaling.startswith("block")
    if not capability:
        return {"a GPU for scales per block": not has_blocks}
    scales = [call.views[name] for name in ("scale_a", "scale_b") if case.has_block_scales]
    return {
        "compute capability 8.9 or higher": capability >= _FP8_CAPABILITY,
        "an AMD GPU for the FNUZ types": case.dtype not in FNUZ,
        **_fp8_layout(case, call),
        f"scales aligned to {_ALIGNMENT} bytes": all(
            x.matrix.alignment >= _ALIGNMENT for x in scales
        ),
        "compute capability 9.0 for scales per block": not has_blocks or capability == _HOPPER,
        # cuBLAS reads the scales as if their lines were padded, and PyTorch does not pad them.
        "a multiple of 4 scales in each line: of 4 rows, or of 512 values of k": (
            all(x.matrix.ld == x.matrix.inner for x in scales)
        ),
        "full accumulation for scales per block": not (has_blocks and case.fast_accum),
        "a 16-bit result for row scales": (
            case.scaling != "row" or case.out_dtype != "f32" or capability == _HOPPER
        ),
    }


def _fp8_layout(case: Case, call: TorchCall) -> dict[str, bool]:
    """Return the needs of `_scaled_mm` that are the same on all GPUs."""
    a, b, c = (call.views[name] for name in "abc")
    return {
        "k and n to be multiples of 16": not any(size % 16 for size in b.shape),
        "a row-major a and a column-major b": a.strides[1] == b.strides[0] == 1,
        "an e4m3 input": not USUAL_B.keys() >= {case.dtype, case.type_of_b},
        "a 16-bit or 8-bit result for a bias": not case.has_bias or case.out_dtype != "f32",
        f"lines aligned to {_ALIGNMENT} bytes": all(map(_is_aligned, (a, b, c))),
    }


def _grouped_mm(case: Case, call: TorchCall, capability: _Capability) -> dict[str, bool]:
    a, b = call.views["a"], call.views["b"]
    needs = {
        "bf16, f16 or f32 inputs": case.dtype != "f64",
        f"lines aligned to {_ALIGNMENT} bytes": _is_aligned(a) and _is_aligned(b),
    }
    if not capability:
        return needs
    # PyTorch's kernel faults the device if a group does not start at an aligned address.
    sizes = [end - start for start, end in pairwise((0, *call.offsets))]
    unit = _ALIGNMENT // a.matrix.format.size
    if len(b.shape) == 3:
        along_lines = a.strides[1] != 1
    else:
        along_lines = len(a.shape) == 3 or a.strides[1] == 1 or b.strides[0] == 1
    return needs | {
        f"at most {_MAX_GROUPS:,} groups": len(sizes) <= _MAX_GROUPS,
        f"group sizes that are multiples of {unit} in this layout": (
            not (along_lines or case.has_block_scales) or not any(x % unit for x in sizes[:-1])
        ),
        # Some releases never finish such a call.
        "a k above 0 in each group, on a GPU": case.ragged != "k" or 0 not in sizes,
    }


def _scaled_grouped_mm(case: Case, call: TorchCall, capability: _Capability) -> dict[str, bool]:
    a, b = call.views["a"], call.views["b"]
    scales = call.views["scale_a"], call.views["scale_b"]
    return {
        "a GPU of compute capability 9.0": capability == _HOPPER,
        "e4m3 inputs and a bf16 result": (case.dtype, case.b_dtype, case.out_dtype) == _FP8_TO_BF16,
        "a row-major a and a column-major b": a.strides[-1] == b.strides[-2] == 1,
        "k and n to be multiples of 16": not any(size % 16 for size in b.shape[-2:]),
        f"scales aligned to {_ALIGNMENT} bytes": all(
            x.matrix.alignment >= _ALIGNMENT and not x.matrix.step % 4 for x in scales
        ),
    } | _grouped_mm(case, call, capability)


_RULES = {
    **{"torch._int_mm": _int_mm, "torch._scaled_mm": _scaled_mm},
    **{"torch._grouped_mm": _grouped_mm, "torch._scaled_grouped_mm": _scaled_grouped_mm},
}


def _is_contiguous(view: View) -> bool:
    (rows, cols), (row_stride, col_stride) = view.shape, view.strides
    return (rows == 1 or row_stride == cols) and (cols == 1 or col_stride == 1)


def _is_aligned(view: View) -> bool:
    x = view.matrix
    return x.alignment >= _ALIGNMENT and not x.ld * x.format.size % _ALIGNMENT
