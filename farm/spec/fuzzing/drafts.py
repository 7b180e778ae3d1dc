"""Turns a hunt's independent random values into a case whose axes fit together."""

from collections.abc import Set
from typing import Any

from farm.model.axes import LEADING_DIMENSIONS, OFFSETS, VIEWS, AxisGroup, axes_in
from farm.model.case import Case, tight_dimensions
from farm.model.groups import group_sizes
from farm.model.kinds import GEMM, GROUPED, KINDS, Kind
from farm.model.number_formats import FNUZ, FORMATS, FP8
from farm.model.scaling import SCALED_TYPES, stored_type
from farm.spec.fuzzing.variations import rounded_up
from farm.spec.planning.single_case import case_of

__all__ = ["Draft", "case_from"]

Draft = dict[str, Any]

_GROUP_AXES = frozenset(axes_in(AxisGroup.GROUPS, AxisGroup.GROUP_STORAGE))
_EXTRA_OFFSETS = ("offset_scale_a", "offset_scale_b", "offset_bias")

# Libraries need this alignment, in bytes, for block-scaled and grouped calls.
_TYPICAL_ALIGNMENT = 16
_TYPICAL_BLOCK_K = 512
# Few of those calls have these axes.
_UNTYPICAL = frozenset(
    {"alpha", "beta", "c_input", "api", "algo", "strided_call", "epilogue", *VIEWS}
    | {*axes_in(AxisGroup.BATCH, AxisGroup.GAP)}
)


def case_from(draft: Draft, supported: Set[str], pinned: Set[str]) -> Case:
    """Build the case of a draft. Raises ValueError if the case is invalid.

    An axis that does not apply to the types or the backend is omitted, unless it is pinned.
    """
    supported = supported | pinned
    dtype, out_dtype, compute = draft["types"]
    kind = _kind(draft, supported, pinned)
    axes = {axis: draft[axis] for axis in supported & draft.keys()}
    axes |= _quantization(draft, supported, pinned)
    inapplicable = _inapplicable(kind, stored_type(dtype), out_dtype, axes) - pinned
    axes = {axis: value for axis, value in axes.items() if axis not in inapplicable}
    axes |= {"backend": draft["backend"], "kind": kind.name}
    axes |= {"dtype": dtype, "out_dtype": out_dtype, "compute": compute}
    typical = draft["typical"] and (kind.has_groups or axes.get("scaling", "tensor") != "tensor")
    if typical:
        axes = {axis: value for axis, value in axes.items() if axis not in _UNTYPICAL - pinned}
    _set_geometry(axes, draft, pinned, typical)
    if "batch" in axes and draft["shared"] in supported - inapplicable:
        axes[draft["shared"]] = 0
    return case_of(axes)


def _kind(draft: Draft, supported: Set[str], pinned: Set[str]) -> Kind:
    if "kind" in pinned:
        kind = KINDS[draft["kind"]]
        if unusable := pinned - kind.job_keys:
            raise ValueError(f"{min(unusable)} does not apply to {kind.name} cases")
        return kind
    may_be_grouped = "groups" in supported and pinned <= GROUPED.job_keys
    return GROUPED if may_be_grouped and (draft["grouped"] or pinned & _GROUP_AXES) else GEMM


def _quantization(draft: Draft, supported: Set[str], pinned: Set[str]) -> dict[str, Any]:
    """Return the type of B and the scaling that suit the draft's type of A."""
    written = draft["types"][0]
    dtype, scaling = stored_type(written), draft.get("scaling", "tensor")
    b_dtype = draft["b_dtype"] if dtype in FP8 or "b_dtype" in pinned else dtype
    if dtype in FNUZ and "b_dtype" not in pinned and b_dtype not in FNUZ:
        b_dtype += "fnuz"
    if "scaling" not in supported:
        return {"b_dtype": b_dtype} if "b_dtype" in supported else {}
    if FORMATS[dtype].size == 2 and draft["weights"] and "b_dtype" not in pinned:
        b_dtype = draft["weights"]
    if "scaling" not in pinned:
        if named := SCALED_TYPES.get(written) or SCALED_TYPES.get(b_dtype):
            scaling = named[1]
        elif dtype not in (*FP8, "e2m1"):
            scaling = "tensor" if b_dtype == dtype else draft["weight_scaling"]
        elif draft["types"][1] in FP8:
            scaling = "tensor"
    return {"b_dtype": b_dtype, "scaling": scaling}


def _inapplicable(kind: Kind, dtype: str, out_dtype: str, axes: Draft) -> set[str]:
    """Return the axes that do not apply to a case with these types and other axes."""
    operand, scaled = FORMATS[dtype], axes.get("scaling", "tensor") != "tensor"
    rules = {
        ("fast_accum",): dtype not in FP8,
        ("scale_a", "scale_b"): dtype not in FP8 or scaled,
        ("scale_d",): out_dtype not in FP8,
        ("beta",): out_dtype in FP8,
        ("c_input",): out_dtype in FP8 or not axes.get("beta"),
        ("alpha_imag", "beta_imag"): operand.parts == 1,
        ("epilogue",): operand.integer or operand.parts == 2,
        ("batch", "batch_mode", "gap", "stride_a", "stride_b"): (
            axes.get("batch", 1) == 1 or kind.has_groups
        ),
        ("group_layout",): axes.get("ragged", "m") != "m",
    }
    excluded = {axis for names, applies in rules.items() if applies for axis in names}
    return excluded | (axes.keys() - kind.job_keys - {"alpha_imag", "beta_imag"})


def _set_geometry(axes: Draft, draft: Draft, pinned: Set[str], typical: bool) -> None:
    """Set the sizes and leading dimensions, and convert distances to elements."""
    operand = FORMATS[stored_type(axes["dtype"])]
    of_b = FORMATS[stored_type(axes.get("b_dtype", operand.name))]
    is_grouped = KINDS[axes["kind"]].has_groups
    alignment = max(draft["alignment"], _TYPICAL_ALIGNMENT * typical)
    step = max(1, alignment // of_b.size) * max(operand.packing, of_b.packing)
    for size in "mnk":
        as_drawn = (draft["odd_sizes"] and not typical) or size in pinned
        axes[size] = draft[size] if as_drawn else rounded_up(draft[size], step)
    if typical and axes.get("scaling", "").startswith("block") and not draft["odd_sizes"]:
        axes["k"] = axes["k"] if "k" in pinned else rounded_up(axes["k"], _TYPICAL_BLOCK_K)
    if is_grouped:
        _set_groups(axes, pinned, step if typical else 1)
    if "transpose" in axes.keys() - pinned:
        if operand.parts == 1:
            axes["transpose"] = axes["transpose"].replace("C", "T")
        if typical and of_b.size == 1:
            axes["transpose"] = "NT" if axes.get("layout") == "row" else "TN"
    placement = axes.get("transpose", "NN"), axes.get("layout", "col")
    tight = tight_dimensions(axes["m"], axes["n"], axes["k"], *placement)
    for axis, view, minimum in zip(LEADING_DIMENSIONS, VIEWS, tight, strict=True):
        if axes.get(view, "dense") != "dense":
            axes.pop(axis, None)
            axes.pop("gap", None)
        elif axis in axes:
            axes[axis] = rounded_up(minimum, step) + axes[axis] * step
    for axis in axes.keys() & {*OFFSETS, *_EXTRA_OFFSETS, "gap"}:
        axes[axis] *= step
    # cuBLAS 13.1 can fault the device on a less aligned pointer in an array, although its manual
    # allows that for some k.
    for axis in axes.keys() & OFFSETS if axes.get("batch_mode") == "pointers" else ():
        axes[axis] *= _TYPICAL_ALIGNMENT


def _set_groups(axes: Draft, pinned: Set[str], step: int) -> None:
    """Give the groups sizes that are multiples of `step`, unless they are rows or are pinned."""
    if "layout" not in pinned:
        axes["layout"] = "row"
    ragged = axes.get("ragged", "m")
    if ragged != "m" and step > 1 and pinned.isdisjoint((ragged, "routing")):
        total, groups = axes[ragged] // step, axes.pop("groups")
        # Otherwise most cases would have a single group that is not empty.
        groups = groups if "groups" in pinned else min(groups, total + 1)
        units = group_sizes(total, groups, axes.pop("routing"), "none")
        axes["group_sizes"] = ",".join(str(each * step) for each in units)
