"""Builds the part of a case that does not depend on its shape, and checks that it is valid.

Do not change the text of a reason for dropping a case. Manifests store it, and `--resume` compares
it with a new plan.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from farm.model.axes import OFFSETS, STRIDES, VIEWS
from farm.model.case import PACKED, Case, row_major_operands
from farm.model.invalid_calls import may_fault_device
from farm.model.kinds import (
    KINDS,
)
from farm.model.number_formats import FNUZ, FORMATS, FP8, USUAL_B, accumulator
from farm.spec.planning import operation_rules
from farm.spec.planning.training_passes import pass_geometry

__all__ = ["CaseTemplate", "make_template"]


# With a larger alpha or beta, an i8 product could overflow i32 regardless of its operands.
_LARGEST_INTEGER_SCALAR = 1024
# If alpha times the scales is larger, the 8-bit operands that keep the result in range are zero.
_LARGEST_FP8_FACTOR = 256


class CaseTemplate(NamedTuple):
    """One combination of a suite's axes, without the shape. `build_case` adds the shape."""

    before: tuple[Any, ...]
    """The fields of `Case` that come before m, n and k."""
    after: tuple[Any, ...]
    """The fields of `Case` that come after the leading dimensions."""
    row_major: tuple[bool, bool, bool]
    """Whether op(A), op(B) and C are row-major."""
    pad: int
    leading: tuple[int | None, int | None, int | None]
    """lda, ldb and ldc. None means the minimum plus `pad`."""
    order: tuple[int, ...] | None
    """For a training pass, the positions of its m, n and k in the shape as written."""
    has_strides: bool
    """Whether a stride is set, so that the matrices of a batch may overlap for some shapes."""
    has_shape_rules: bool
    """Whether `operation_rules.shape_problem` may reject some shapes."""
    viewed: tuple[int, ...]
    """The positions among A, B and C of the operands that are views."""
    drop_reason: str | None
    """Why the case is invalid for every shape, or None."""


def make_template(
    types: tuple[str, str, str], axes: dict[str, Any], device_faults: bool, has_output: bool = True
) -> CaseTemplate:
    """Return the template for one combination of axis values.

    `types` is (dtype, out_dtype, compute). `axes` has one value for each other axis of the suite,
    and this function modifies it. `has_output` says whether the suite gives `out_dtype`.
    """
    types, conflict = operation_rules.expand_types(types, axes, has_output)
    before = axes.pop("backend"), *types
    pad, order = axes.pop("pad", 0), None
    leading = axes.pop("lda", None), axes.pop("ldb", None), axes.pop("ldc", None)
    if "offset" in axes:
        axes |= dict.fromkeys(OFFSETS, axes.pop("offset"))
    if "view" in axes:
        axes |= dict.fromkeys(VIEWS, axes.pop("view"))
    for name in ("alpha", "beta"):
        if isinstance(scalar := axes.get(name), complex):
            axes[name], axes[f"{name}_imag"] = scalar.real, scalar.imag
    if "passes" in axes:
        forward = axes.get("transpose", "NN") if "batch" in axes else None
        axes["transpose"], order = pass_geometry(axes.pop("passes"), forward)
    if axes.setdefault("b_dtype", USUAL_B.get(types[0], "same")) == types[0]:
        del axes["b_dtype"]
    has_strides = "batch" in axes and _normalize_strides(axes)
    fields = Case._field_defaults | axes
    operation_rules.normalize(fields)
    for view, stride in zip(VIEWS, STRIDES, strict=True):
        # A single matrix has no batch dimension to put innermost.
        if fields[view] == "batch_innermost" and (fields["batch"] == 1 or not fields[stride]):
            fields[view] = "dense"
    row_major = row_major_operands(fields["transpose"], fields["layout"])
    drop_reason = _type_problem(types, fields) or _scalar_problem(types, fields)
    drop_reason = conflict or drop_reason or _view_problem(fields)
    drop_reason = drop_reason or operation_rules.problem(types, fields)
    if KINDS[fields["kind"]].is_probe and not device_faults:
        drop_reason = _probe_problem(fields) or drop_reason
    viewed = tuple(position for position, view in enumerate(VIEWS) if fields[view] != "dense")
    after = tuple(fields.values())
    checks = has_strides, operation_rules.has_shape_rules(types[0], fields)
    return CaseTemplate(before, after, row_major, pad, leading, order, *checks, viewed, drop_reason)


def _normalize_strides(axes: dict[str, Any]) -> bool:
    """Remove the strides and the gap that have no effect, and return whether a stride remains.

    Without this, the same call could have several case ids.
    """
    is_plain_call = axes["batch"] == 1 and not axes.get("strided_call")
    for key in STRIDES:
        if is_plain_call or (axes.get("batch_mode") == "pointers" and axes.get(key)):
            axes.pop(key, None)
    written = [axes.get(key, PACKED) != PACKED for key in STRIDES]
    if axes["batch"] == 1 or all(written):
        axes.pop("gap", None)
    return any(written)


def _view_problem(fields: Mapping[str, Any]) -> str | None:
    """Return why a view does not fit the batch, or None. The text is stored and must not change."""
    for view, stride in zip(VIEWS, STRIDES, strict=True):
        spaced = fields["gap"] or fields["batch_mode"] != "strided" or fields[stride] != PACKED
        if fields[view] != "dense" and fields[stride] and spaced:
            return "a view has no gap, batch stride or pointer array of its own"
    return None


def _probe_problem(fields: Mapping[str, Any]) -> str | None:
    """Return why a probe is unsafe to run, or None. The text is stored and must not change."""
    if may_fault_device(fields["probe"], fields["pointer_mode"]):
        return "it may fault the device, and device_faults is not set"
    return None


def _type_problem(types: tuple[str, str, str], fields: Mapping[str, Any]) -> str | None:
    """Return why the axes do not fit the types, or None. The text is stored and must not change."""
    dtype, out_dtype, _ = types
    operand, kind = FORMATS[dtype], fields["kind"]
    if operand.parts == 1 and "C" in fields["transpose"]:
        return "the transpose C needs a complex type"
    if fields["b_dtype"] != "same" and not operation_rules.can_mix(dtype, fields["b_dtype"]):
        if {dtype, fields["b_dtype"]} & {"e2m1", "i4", *FNUZ}:
            return f"{dtype} cannot be multiplied by {fields['b_dtype']}"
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


def _scalar_problem(types: tuple[str, str, str], fields: Mapping[str, Any]) -> str | None:
    """Return why alpha or beta is invalid, or None. The text is stored and must not change."""
    dtype, out_dtype, compute = types
    alpha, beta = fields["alpha"], fields["beta"]
    if (fields["alpha_imag"] or fields["beta_imag"]) and FORMATS[dtype].parts == 1:
        return "a complex scalar needs a complex type"
    if out_dtype in FP8 and beta:
        return "an 8-bit output cannot be read, so beta must be 0"
    if dtype in FP8 and abs(alpha) * fields["scale_a"] * fields["scale_b"] > _LARGEST_FP8_FACTOR:
        return f"alpha and the scales together are above {_LARGEST_FP8_FACTOR}"
    for axis, scalar in (("alpha", alpha), ("beta", beta)):
        if out_dtype == "i32" and (scalar % 1 or abs(scalar) > _LARGEST_INTEGER_SCALAR):
            return f"with i8, {axis} is a whole number within {_LARGEST_INTEGER_SCALAR:,} of 0"
        if out_dtype == "f16" and scalar:
            smallest = accumulator(compute).smallest_normal
            if not smallest <= abs(scalar) <= FORMATS["f16"].largest:
                return f"{axis} is outside the range of f16"
    return None
