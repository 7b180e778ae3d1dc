"""Describes the Python script that reproduces a case of the `torch` backend.

The script has to be short enough for an issue report, so it draws its operands with PyTorch's own
generator. They have the same layout and distribution as gemm-farm's, but other values.
"""

from math import ceil
from typing import Any

from farm.backends._torch.call import COMPILE_MODES, DTYPES, torch_call
from farm.backends._views import View
from farm.measure.oracle.error_bounds import bounds_for
from farm.measure.oracle.exact import ExactPlan, plan_exact
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.case import Case
from farm.model.memory.matrices import matrices_of
from farm.model.number_formats import FORMATS, FP8
from farm.model.platforms import Platform
from farm.model.run.result import Check, Status
from farm.model.run.settings import Settings

__all__ = ["script_context"]

# A sum of random signs stays within this many standard deviations of 0.
_MAX_DEVIATIONS = 8
# An 8-bit result is rounded only once, so its sums need not be exact. They only must not overflow.
_FP8_TERMS = 4

# The script runs until each product has had this many chances of being nonzero, up to a limit.
_CHANCES = 10
_MAX_ROUNDS = 100
# Nondeterministic output bits may not differ in every call.
_REPEATS = 50

# To show these, the tensors need the memory around them too.
_NEEDS_GUARDS = (Check.OUT_OF_BOUNDS, Check.PADDING, Check.OVERREAD, Check.INPUT_CHANGED)


def script_context(
    case: Case, settings: Settings, cause: str | None, platform: Platform
) -> dict[str, Any]:
    """Return the variables of the script's template. `program_for` describes the arguments."""
    kind = platform.kind
    name, plan, bounds = case.name, plan_exact(case, kind), bounds_for(case, platform)
    exact = cause not in (None, Check.ACCURACY, Check.REPEAT)
    contents = plan.contents(settings.seed, 0) if exact else accuracy_contents(settings.seed, case)
    case, density = (plan.case, _density(plan)) if exact else (case, 1.0)
    call = torch_call(case, matrices_of(case), kind)
    patterns = contents.a, contents.b, contents.c, *contents.extras
    # PyTorch computes the transpose of a column-major case.
    order = 1 if case.layout == "row" else -1
    guarded = cause in _NEEDS_GUARDS
    (_, alpha), (_, beta) = case.packed_scalars()
    return {
        "name": name,
        "case": case,
        "call": call,
        "device": "cuda" if kind == "gpu" else "cpu",
        "mode": COMPILE_MODES.get(case.compile),
        "tensors": {
            each: _tensor(view, guarded) | {"scale": pattern.scale}
            for (each, view), pattern in zip(call.views.items(), patterns, strict=True)
        },
        "blocks": {
            each: view.matrix.block[::order]
            for each, view in call.views.items()
            if each.startswith("scale_")
        },
        "ragged": call.offsets and ("mnk" if order > 0 else "nmk")["mnk".index(case.ragged)],
        "wide": "torch.complex128" if FORMATS[case.dtype].parts == 2 else "torch.float64",
        "integer": FORMATS[case.dtype].integer,
        "factor": alpha * case.scale_a * case.scale_b,
        "beta": beta,
        "exact": exact,
        "density": density,
        "rounds": min(ceil(_CHANCES / density), _MAX_ROUNDS),
        "floor": 1.0 if exact else bounds.floor,
        "limit": plan.limit if exact else bounds.element,
        "norm_limit": None if exact else bounds.frobenius,
        "watched": ["a", "b"] if cause == Check.INPUT_CHANGED else [],
        "guards_output": cause in (Check.OUT_OF_BOUNDS, Check.PADDING),
        "repeats": _REPEATS if cause == Check.REPEAT else 0,
        "timed": cause is None,
        "alarm": max(1, round(settings.timeout_s)) if cause == Status.TIMEOUT else None,
    }


def _density(plan: ExactPlan) -> float:
    """Return the fraction of `a` that may be nonzero, for the result to have no rounding error."""
    if plan.groups == 1:
        return 1.0
    terms = _FP8_TERMS if plan.case.out_dtype in FP8 else (plan.terms / _MAX_DEVIATIONS) ** 2
    return float(f"{min(1.0, terms / plan.case.k):.2g}")


def _tensor(view: View, guarded: bool) -> dict[str, Any]:
    """Describe a tensor. If a batch shares one matrix, `stored` has a first size of 1."""
    x, sides = view.matrix, list(zip(view.shape, view.strides, strict=True))
    span = 1 + sum((size - 1) * stride for size, stride in sides)
    return {
        "dtype": f"torch.{DTYPES[x.format.name]}",
        "shape": view.shape,
        "stored": tuple(size if stride else 1 for size, stride in sides),
        "strides": view.strides,
        "offset": x.lead if guarded else x.offset,
        "length": x.length if guarded else x.offset + span,
        "conjugated": x.conjugated,
    }
