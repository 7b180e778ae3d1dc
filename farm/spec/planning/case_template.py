"""All of a case that does not depend on its shape, and whether that means anything."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from farm.model.axes import (
    OFFSETS,
    STRIDES,
)
from farm.model.case import PACKED, Case, row_major_operands
from farm.model.formats import FORMATS, FP8, accumulator
from farm.model.invalid_calls import may_fault_device
from farm.model.kinds import (
    KINDS,
)
from farm.spec.planning.training_passes import turn

__all__ = ["CaseTemplate", "make_template"]


# Beyond this, an i8 product could leave the range of i32 whatever its operands.
_LARGEST_INTEGER_SCALAR = 1024
# Beyond this, the 8-bit operands that keep a result in range would be zeros.
_LARGEST_FP8_FACTOR = 256


class CaseTemplate(NamedTuple):
    before: tuple[Any, ...]
    """The fields of `Case` before the shape."""
    after: tuple[Any, ...]
    """Those after the leading dimensions."""
    by_rows: tuple[bool, bool, bool]
    pad: int
    leading: tuple[int | None, int | None, int | None]
    order: tuple[int, ...] | None
    """For a pass: the places in the written shape of m, n and k."""
    strided: bool
    """It has strides that may not suit a shape."""
    flaw: str | None


def make_template(
    types: tuple[str, str, str], axes: dict[str, Any], device_faults: bool
) -> CaseTemplate:
    """`axes` has one value of each that the suite has, and is used up."""
    before = axes.pop("backend"), *types
    pad, order = axes.pop("pad", 0), None
    leading = axes.pop("lda", None), axes.pop("ldb", None), axes.pop("ldc", None)
    if "offset" in axes:
        axes |= dict.fromkeys(OFFSETS, axes.pop("offset"))
    for name in ("alpha", "beta"):
        if isinstance(scalar := axes.get(name), complex):
            axes[name], axes[f"{name}_imag"] = scalar.real, scalar.imag
    if "passes" in axes:
        forward = axes.get("transpose", "NN") if "batch" in axes else None
        axes["transpose"], order = turn(axes.pop("passes"), forward)
    # No NVIDIA library multiplies two e5m2 matrices: a gradient meets e4m3 weights.
    if axes.setdefault("b_dtype", "e4m3" if types[0] == "e5m2" else "same") == types[0]:
        del axes["b_dtype"]
    strided = "batch" in axes and _settle_strides(axes)
    fields = Case._field_defaults | axes
    by_rows = row_major_operands(fields["transpose"], fields["layout"])
    flaw = _type_flaw(types, fields) or _scalar_flaw(types, fields)
    if KINDS[fields["kind"]].is_probe and not device_faults:
        faults = may_fault_device(fields["probe"], fields["pointer_mode"])
        flaw = "it may fault the device, and device_faults is not set" if faults else flaw
    return CaseTemplate(before, tuple(fields.values()), by_rows, pad, leading, order, strided, flaw)


def _settle_strides(axes: dict[str, Any]) -> bool:
    """Forget those that have no effect, so that one call has one id. Whether any is left."""
    for key in STRIDES:
        if axes["batch"] == 1 or (axes.get("batch_mode") == "pointers" and axes.get(key)):
            axes.pop(key, None)
    written = [axes.get(key, PACKED) != PACKED for key in STRIDES]
    if axes["batch"] == 1 or all(written):
        axes.pop("gap", None)
    return any(written)


def _type_flaw(types: tuple[str, str, str], fields: Mapping[str, Any]) -> str | None:
    dtype, out_dtype, _ = types
    operand, kind = FORMATS[dtype], fields["kind"]
    if operand.parts == 1 and "C" in fields["transpose"]:
        return "the transpose C needs a complex type"
    if fields["b_dtype"] != "same" and not (dtype in FP8 and fields["b_dtype"] in FP8):
        return "only the 8-bit floats mix"
    if dtype not in FP8 and (fields["scale_a"], fields["scale_b"]) != (1, 1):
        return "only an 8-bit float has a scale"
    if out_dtype not in FP8 and fields["scale_d"] != 1:
        return "only an 8-bit float has a scale"
    if fields["epilogue"] != "none" and (operand.integer or operand.parts == 2):
        return "an epilogue needs real floats"
    if not KINDS[kind].accepts_dtype(operand):
        return f"no {kind} case takes {dtype}"
    return None


def _scalar_flaw(types: tuple[str, str, str], fields: Mapping[str, Any]) -> str | None:
    dtype, out_dtype, compute = types
    alpha, beta = fields["alpha"], fields["beta"]
    if (fields["alpha_imag"] or fields["beta_imag"]) and FORMATS[dtype].parts == 1:
        return "a complex scalar needs a complex type"
    if out_dtype in FP8 and beta:
        return "an 8-bit output cannot be read, so beta must be 0"
    if dtype in FP8 and abs(alpha) * fields["scale_a"] * fields["scale_b"] > _LARGEST_FP8_FACTOR:
        return f"alpha and the scales together are above {_LARGEST_FP8_FACTOR}"
    for axis, scalar in (("alpha", alpha), ("beta", beta)):
        if dtype == "i8" and (scalar % 1 or abs(scalar) > _LARGEST_INTEGER_SCALAR):
            return f"with i8, {axis} is a whole number within {_LARGEST_INTEGER_SCALAR:,} of 0"
        if out_dtype == "f16" and scalar:
            smallest = accumulator(compute).smallest_normal
            if not smallest <= abs(scalar) <= FORMATS["f16"].largest:
                return f"{axis} is outside the range of f16"
    return None
