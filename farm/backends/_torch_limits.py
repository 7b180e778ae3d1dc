"""The calls that PyTorch refuses by design.

The limits are those that `_int_mm` and `_scaled_mm` check in aten/src/ATen/native, and those that
the cuBLAS manual gives for 8-bit floats. Any other exception is a failure.
"""

from farm.backends._torch_call import TorchCall
from farm.backends._views import View
from farm.model.case import Case

__all__ = ["refusal"]

_FP8_CAPABILITY = (8, 9)
_FP8_ALIGNMENT = 16


def refusal(case: Case, call: TorchCall, capability: tuple[int, int] | None) -> str | None:
    """Return why the call cannot run, or None. `capability` is the GPU's, or None on a CPU."""
    a, b, c = (call.views[name] for name in "abc")
    needs = {}
    if call.function == "torch._int_mm":
        needs["a contiguous `out`"] = not call.passes_out or _is_contiguous(c)
        if capability:
            needs["more than 16 rows"] = a.shape[0] > 16
            needs["k and n to be multiples of 8"] = not any(size % 8 for size in b.shape)
    elif call.function == "torch._scaled_mm" and capability:
        needs = {
            "compute capability 8.9 or higher": capability >= _FP8_CAPABILITY,
            "k and n to be multiples of 16": not any(size % 16 for size in b.shape),
            "a row-major a and a column-major b": a.strides[1] == b.strides[0] == 1,
            "an e4m3 input": "e4m3" in (case.dtype, case.type_of_b),
            "a 16-bit or 8-bit result for a bias": not case.has_bias or case.out_dtype != "f32",
            f"lines aligned to {_FP8_ALIGNMENT} bytes": all(map(_is_aligned, (a, b, c))),
        }
    return next((f"{call.function} needs {need}" for need, met in needs.items() if not met), None)


def _is_contiguous(view: View) -> bool:
    (rows, cols), (row_stride, col_stride) = view.shape, view.strides
    return (rows == 1 or row_stride == cols) and (cols == 1 or col_stride == 1)


def _is_aligned(view: View) -> bool:
    x = view.matrix
    return x.alignment >= _FP8_ALIGNMENT and not x.ld * x.format.size % _FP8_ALIGNMENT
