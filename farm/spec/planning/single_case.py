"""Converts between a single case and the axis values that describe it."""

from collections.abc import Mapping
from typing import Any

from farm.model.case import Case
from farm.model.kinds import kind_of
from farm.model.number_formats import USUAL_B, USUAL_COMPUTE, USUAL_OUTPUT
from farm.model.scaling import WRITTEN_TYPES, stored_type
from farm.spec.planning.cartesian_product import build_case
from farm.spec.planning.case_template import make_template

__all__ = ["axes_of", "case_of"]


def case_of(axes: Mapping[str, Any]) -> Case:
    """Return the case that a suite with exactly these values would have.

    Raises ValueError with the reason if a plan would drop the case.
    """
    rest = dict(axes)
    dtype, has_output = rest.pop("dtype"), "out_dtype" in rest
    output = rest.pop("out_dtype", USUAL_OUTPUT[stored_type(dtype)])
    types = dtype, output, rest.pop("compute", USUAL_COMPUTE[stored_type(dtype)])
    if types not in WRITTEN_TYPES:
        raise ValueError("no GEMM takes {} to {} with {} compute".format(*types))
    shape = tuple(rest.pop(size) for size in "mnk")
    case, drop_reason = build_case(shape, make_template(types, rest, False, has_output))
    if drop_reason:
        raise ValueError(drop_reason)
    return case


def axes_of(case: Case) -> dict[str, Any]:
    """Return the smallest set of axis values from which `case_of` builds this GEMM."""
    axes = {"backend": case.backend, "dtype": case.dtype, "m": case.m, "n": case.n, "k": case.k}
    axes |= case.departures()
    for name, scalar in zip(("alpha", "beta"), case.scalars, strict=True):
        if axes.pop(f"{name}_imag", None):
            axes[name] = scalar
    if case.dtype in USUAL_B:
        axes["b_dtype"] = case.type_of_b
    if kind_of(case).has_groups:
        axes["layout"] = case.layout
        if case.group_sizes == "none":
            axes["groups"] = case.groups
        else:
            axes.pop("groups", None)
    return axes
