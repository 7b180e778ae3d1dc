"""The parameters that an own kernel may have, and the cases that they let it serve."""

import inspect
from collections.abc import Sequence
from typing import Any

from farm.model.axes import AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, STRIDE_AXES
from farm.model.epilogues import EPILOGUES, TRAINING_EPILOGUES
from farm.model.errors import UserError
from farm.model.kinds import CONTRACTION, GEMM, GROUPED, kind_names
from farm.model.scaling import SCALINGS
from farm.model.text import unknown

__all__ = ["CASE_FIELDS", "axes_of", "epilogues_of", "kinds_of", "requested_parameters"]

# Every function supports these axes without a parameter. The types and strides of its arrays convey
# them, except for `algo`, which selects one of its `instances`, and for `concurrent`.
_IMPLICIT_AXES = (PLACEMENT_AXES | STRIDE_AXES).union(
    ("out_dtype", "b_dtype", "algo", "offset_bias", "concurrent")
)

# A function that has a parameter for an axis must implement that axis.
CASE_FIELDS = (
    *axes_in(AxisGroup.SIZES, AxisGroup.LEADING_DIMENSIONS, AxisGroup.LAYOUT, AxisGroup.SCALES),
    *("batch", "compute", "epilogue", "scaling", "scale_group", "fast_accum", "sm_count"),
    *axes_in(AxisGroup.GROUP_STORAGE),
)

# The parameters that a function may have after a, b and c.
_PARAMETERS = (
    *(*CASE_FIELDS, "alpha", "beta", "bias", "workspace", "stream", "instance", "einsum"),
    *("group_sizes", "c_input", "aux", "bias_grad", "b_dtype", "d", "group_offsets"),
)
# These mean something only beside another parameter.
_NEEDS = {
    **{"d": "einsum", "scale_group": "scaling", "b_dtype": "scaling"},
    **dict.fromkeys(("group_offsets", "ragged", "group_layout"), "group_sizes"),
}
# A function may use one of these names for a purpose of its own. It shows that with a default
# that is none of these values, and then keeps that default.
_EXPECTED_DEFAULTS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("c_input", "aux", "bias_grad"), (None,)),
    "scaling": (None, "tensor", *SCALINGS),
    "fast_accum": (None, False, True),
    "group_sizes": (None, ()),
    "sm_count": (0,),
}
# The further axes that a parameter conveys. A contraction's `batch` is the size of its G modes.
_CONVEYED_AXES = {
    **{"alpha": ("alpha_imag",), "beta": ("beta_imag",), "einsum": ("batch",)},
    "scaling": ("offset_scale_a", "offset_scale_b"),
}


def requested_parameters(function: Any, name: str, arrays: Sequence[str]) -> frozenset[str]:
    """Check a function's signature, and return the optional parameters that follow its arrays."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise UserError(f"{name} is not a Python function") from None
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if len(named) < len(arrays):
        wanted = "the arrays a, b and c as its first parameters" if arrays[1:] else "a parameter b"
        raise UserError(f"{name} must have {wanted}")
    optional = {each.name: each for each in named[len(arrays) :] if not _is_private(each)}
    known = [each for each in _PARAMETERS if each not in _NEEDS or _NEEDS[each] in optional]
    for each in optional.values():
        if each.name not in known and each.default is each.empty:
            if each.name in _NEEDS and each.name != "d":
                raise UserError(f"{name} has {each.name}, but no parameter {_NEEDS[each.name]}")
            raise UserError(f"{name}: {unknown('parameter', each.name, known)}")
    return frozenset(optional).intersection(known)


def _is_private(parameter: inspect.Parameter) -> bool:
    default, expected = parameter.default, _EXPECTED_DEFAULTS.get(parameter.name)
    if expected is None or default is parameter.empty:
        return False
    return not any(type(default) is type(each) and default == each for each in expected)


def axes_of(parameters: frozenset[str]) -> frozenset[str]:
    """Return the axes that a function with these parameters supports."""
    return _IMPLICIT_AXES.union(parameters, *(_CONVEYED_AXES.get(each, ()) for each in parameters))


def kinds_of(function: Any, parameters: frozenset[str]) -> frozenset[str]:
    """Return the kinds of case that the function serves."""
    groups = "group_sizes" in parameters and inspect.signature(function).parameters["group_sizes"]
    if groups and groups.default is groups.empty:
        return kind_names(GROUPED)
    return kind_names(GEMM, *[CONTRACTION] * ("einsum" in parameters), *[GROUPED] * bool(groups))


def epilogues_of(parameters: frozenset[str]) -> frozenset[str]:
    """Return the training epilogues for which a function has the arrays."""
    return frozenset(
        name
        for name in TRAINING_EPILOGUES
        if ("bias_grad" in parameters or not EPILOGUES[name].gradient_of)
        and ("aux" in parameters or EPILOGUES[name].activation == "none")
    )
