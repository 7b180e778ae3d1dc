"""One case, from one value of each axis and back."""

from collections.abc import Mapping
from typing import Any

from farm.model.case import Case
from farm.model.formats import TYPE_COMBINATIONS, USUAL_COMPUTE, USUAL_OUTPUT
from farm.spec.planning.case_template import make_template
from farm.spec.planning.product import build_case

__all__ = ["axes_of", "case_of"]


def case_of(axes: Mapping[str, Any]) -> Case:
    """The case of a suite with just these values. Raises ValueError if it would drop out."""
    rest = dict(axes)
    dtype = rest.pop("dtype")
    output = rest.pop("out_dtype", USUAL_OUTPUT[dtype])
    types = dtype, output, rest.pop("compute", USUAL_COMPUTE[dtype])
    if types not in TYPE_COMBINATIONS:
        raise ValueError("no GEMM takes {} to {} with {} compute".format(*types))
    shape = tuple(rest.pop(size) for size in "mnk")
    case, flaw = build_case(shape, make_template(types, rest, device_faults=False))
    if flaw:
        raise ValueError(flaw)
    return case


def axes_of(case: Case) -> dict[str, Any]:
    """The fewest that give this GEMM."""
    axes = {"backend": case.backend, "dtype": case.dtype, "m": case.m, "n": case.n, "k": case.k}
    axes |= case.departures()
    for name, scalar in zip(("alpha", "beta"), case.scalars, strict=True):
        if axes.pop(f"{name}_imag", None):
            axes[name] = scalar
    if case.dtype == "e5m2":
        axes["b_dtype"] = case.type_of_b
    return axes
