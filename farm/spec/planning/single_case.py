"""Converts between a single case and the axis values that describe it."""

from collections.abc import Mapping
from typing import Any

from farm.model.case import Case
from farm.model.number_formats import TYPE_COMBINATIONS, USUAL_COMPUTE, USUAL_OUTPUT
from farm.spec.planning.cartesian_product import build_case
from farm.spec.planning.case_template import make_template

__all__ = ["axes_of", "case_of"]


def case_of(axes: Mapping[str, Any]) -> Case:
    """Return the case that a suite with exactly these values would have.

    Raises ValueError with the reason if a plan would drop the case.
    """
    rest = dict(axes)
    dtype = rest.pop("dtype")
    output = rest.pop("out_dtype", USUAL_OUTPUT[dtype])
    types = dtype, output, rest.pop("compute", USUAL_COMPUTE[dtype])
    if types not in TYPE_COMBINATIONS:
        raise ValueError("no GEMM takes {} to {} with {} compute".format(*types))
    shape = tuple(rest.pop(size) for size in "mnk")
    case, drop_reason = build_case(shape, make_template(types, rest, device_faults=False))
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
    if case.dtype == "e5m2":
        axes["b_dtype"] = case.type_of_b
    return axes
