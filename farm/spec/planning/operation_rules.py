"""The rules for scalings, groups, training epilogues and the invariance check.

Do not change the text of a reason for dropping a case. Manifests store it, and `--resume` compares
it with a new plan.
"""

from collections.abc import Mapping
from typing import Any

from farm.model.case import Case, row_major_operands
from farm.model.epilogues import EPILOGUES, TRAINING_EPILOGUES
from farm.model.groups import stored_rows
from farm.model.kinds import GEMM, KINDS
from farm.model.memory.matrices import matrices_of
from farm.model.number_formats import FNUZ, FORMATS, FP8, WEIGHT_TYPES
from farm.model.scaling import SCALED_TYPES
from farm.spec.values import LARGEST_DIMENSION

__all__ = ["can_mix", "expand_types", "has_shape_rules", "normalize", "problem", "shape_problem"]

_Types = tuple[str, str, str]

_NARROW_FLOATS = (*FP8, "e2m1")
_WEIGHT_ONLY_SCALINGS = ("group", "row", "mx", "nv")


def can_mix(dtype: str, b_dtype: str) -> bool:
    """Return whether A and B can have these two different types."""
    if dtype in ("f16", "bf16"):
        return b_dtype in WEIGHT_TYPES
    are_narrow = dtype in _NARROW_FLOATS and b_dtype in _NARROW_FLOATS
    return are_narrow and (dtype in FNUZ) == (b_dtype in FNUZ)


def expand_types(
    types: _Types, axes: dict[str, Any], has_output: bool
) -> tuple[_Types, str | None]:
    """Replace names such as nvfp4 with a type and a scaling, and apply the defaults that follow.

    It modifies `axes`, and returns the types and the reason to drop the case or None.
    """
    dtype, output, compute = types
    scalings = {axes["scaling"]} if "scaling" in axes else set()
    if dtype in SCALED_TYPES:
        dtype, implied = SCALED_TYPES[dtype]
        scalings.add(implied)
    if axes.get("b_dtype") in SCALED_TYPES:
        axes["b_dtype"], implied = SCALED_TYPES[axes["b_dtype"]]
        scalings.add(implied)
    if not scalings and FORMATS[dtype].size == 2 and axes.get("b_dtype") in WEIGHT_TYPES:
        scalings = {"group"}
    if scalings:
        axes["scaling"] = min(scalings)
    if not has_output and output in FP8 and scalings - {"tensor"}:
        output = "bf16"
    conflict = "the types and the scaling name different scalings" if len(scalings) > 1 else None
    return (dtype, output, compute), conflict


def normalize(fields: dict[str, Any]) -> None:
    """Complete the groups, and reset the axes that have no effect, so that a call has one id."""
    if fields["group_sizes"] != "none":
        fields["groups"], fields["routing"] = fields["group_sizes"].count(",") + 1, "none"
    elif KINDS[fields["kind"]].has_groups and fields["routing"] == "none":
        fields["routing"] = "even"
    epilogue = EPILOGUES[fields["epilogue"]]
    has_effect = {
        "scale_group": fields["scaling"] == "group",
        **dict.fromkeys(("offset_scale_a", "offset_scale_b"), fields["scaling"] != "tensor"),
        "offset_bias": epilogue.bias or epilogue.gradient_of,
        "strided_call": fields["batch"] == 1 and fields["batch_mode"] == "strided",
    }
    fields |= {axis: Case._field_defaults[axis] for axis in has_effect if not has_effect[axis]}


def problem(types: _Types, fields: Mapping[str, Any]) -> str | None:
    """Return why the axes do not fit together, whatever the shape is, or None."""
    broken = _scaling_rules(types, fields) | _call_rules(types, fields)
    return next((reason for reason, is_broken in broken.items() if is_broken), None)


def _scaling_rules(types: _Types, fields: Mapping[str, Any]) -> dict[str, bool]:
    """Return whether each rule for quantized operands is broken."""
    dtype, output, compute = types
    scaling, b_dtype = fields["scaling"], fields["b_dtype"]
    scaled, weight_only = scaling != "tensor", b_dtype != "same" and dtype not in _NARROW_FLOATS
    kind = KINDS[fields["kind"]]
    has_views = any(fields[f"view_{name}"] != "dense" for name in "abc")
    return {
        "only a gemm or grouped case has a scaling": scaled and "scaling" not in kind.job_keys,
        "only a gemm case has an i8 output": output == "i8" and kind is not GEMM,
        "only quantized operands have a scaling": (
            scaled and not weight_only and dtype not in _NARROW_FLOATS
        ),
        "weight-only cases take the scaling group, row, mx or nv": (
            weight_only and scaling not in _WEIGHT_ONLY_SCALINGS
        ),
        "integer weights have no nv scaling": scaling == "nv" and b_dtype in ("i8", "i4"),
        "weight-only cases need f32 compute": weight_only and compute != "f32",
        "the scaling group is for weight-only cases": scaling == "group" and not weight_only,
        "e2m1 needs a scaling, as in mxfp4 and nvfp4": "e2m1" in (dtype, b_dtype) and not scaled,
        "only the scaling tensor has an 8-bit output": scaled and output in FP8,
        "only the scaling tensor has scale_a and scale_b": (
            scaled and (fields["scale_a"], fields["scale_b"]) != (1, 1)
        ),
        "only the scaling tensor has views and pointer arrays": (
            scaled and (has_views or fields["batch_mode"] != "strided")
        ),
        "only 8-bit floats have fast_accum": fields["fast_accum"] and dtype not in FP8,
    }


def _call_rules(types: _Types, fields: Mapping[str, Any]) -> dict[str, bool]:
    """Return whether each rule for the other optional features is broken."""
    dtype = types[0]
    a_by_rows, _, c_by_rows = row_major_operands(fields["transpose"], fields["layout"])
    is_single = fields["batch"] == 1 and fields["batch_mode"] == "strided"
    is_single &= all(fields[f"view_{name}"] == "dense" for name in "abc")
    is_training = fields["epilogue"] in TRAINING_EPILOGUES
    return {
        "a padded or masked layout needs a ragged m, and a row-major A and C": (
            fields["group_layout"] != "packed"
            and not (fields["ragged"] == "m" and a_by_rows and c_by_rows)
        ),
        "a training epilogue needs a single GEMM of unquantized floats": (
            is_training
            and not (is_single and FORMATS[dtype].size > 1 and fields["b_dtype"] == "same")
        ),
        "a bias gradient needs an alpha of 1": (
            EPILOGUES[fields["epilogue"]].gradient_of is not None and fields["alpha"] != 1
        ),
        "a broadcast C needs a single GEMM": fields["c_input"] == "broadcast" and not is_single,
        "the invariance check needs a single, deterministic GEMM without a training epilogue": (
            fields["invariant"] != "none"
            and not (is_single and fields["deterministic"] and not is_training)
        ),
    }


def has_shape_rules(dtype: str, fields: Mapping[str, Any]) -> bool:
    """Return whether `shape_problem` can reject a case with these axes."""
    packed = any(FORMATS[each].packing > 1 for each in (dtype, fields["b_dtype"]) if each != "same")
    return packed or KINDS[fields["kind"]].has_groups


def shape_problem(case: Case) -> str | None:
    """Return why the shape does not fit the groups or a 4-bit type, or None."""
    if sizes := case.sizes_of_groups:
        if sum(sizes) != getattr(case, case.ragged):
            return f"the group sizes do not add up to {case.ragged}"
        if stored_rows(sizes, case.group_layout) > LARGEST_DIMENSION:
            return f"the padded m is above {LARGEST_DIMENSION:,}"
    if any(each % x.format.packing for x in matrices_of(case) for each in (x.ld, x.offset, x.step)):
        return "a 4-bit matrix needs an even leading dimension, offset and stride"
    return None
