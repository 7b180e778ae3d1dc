"""Generates one file for a GEMM case: CUDA or HIP for a GPU, C++ for BLAS, or a PyTorch script."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from farm.measure.oracle.error_bounds import bounds_for
from farm.measure.oracle.exact import plan_exact
from farm.measure.oracle.operands import Contents
from farm.measure.oracle.realistic import accuracy_contents, timed_contents
from farm.measure.oracle.special_plan import SpecialLaunch, special_launches
from farm.model.blas_symbols import (
    GEMM_LETTERS,
    INTERFACE_VARIABLE,
    INTERFACES,
    gemm_symbol,
    spellings,
)
from farm.model.case import Case
from farm.model.epilogues import TRAINING_EPILOGUES
from farm.model.errors import UserError
from farm.model.kinds import GEMM, GROUPED, kind_of
from farm.model.memory.layout import graph_launches, place
from farm.model.number_formats import FORMATS, FP8, accumulator
from farm.model.platforms import CPU, CUDA, HIP, platform_named, vendor_of
from farm.model.run.result import Check, Status
from farm.model.run.settings import Settings
from farm.repro.toolkits import LIBRARIES, types_on
from farm.repro.torch_script import script_context

__all__ = ["Program", "check_reproducible", "has_program", "program_for"]

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)

_BACKENDS = (*LIBRARIES, "blas", "torch")
_FILE_NAMES = {CPU: "repro.cpp", CUDA: "repro.cu", HIP: "repro.hip"}
# The C++ programs do not implement these axes.
_ONLY_IN_SCRIPTS = ("scaling", "fast_accum", "strided_call", "c_input")
_ONLY_IN_PROGRAMS = (Check.SPECIAL_VALUES, Check.GUARD_PAGE)


_COMPUTE = {"f16": "16F", "f32": "32F", "f64": "64F", "i32": "32I", "tf32": "32F_FAST_TF32"}
_ALGO_ATTRIBUTES = {
    **{"tile": "TILE_ID", "stages": "STAGES_ID", "split_k": "SPLITK_NUM"},
    **{"reduction": "REDUCTION_SCHEME", "swizzle": "CTA_SWIZZLING", "custom": "CUSTOM_OPTION"},
    **{"inner": "INNER_SHAPE_ID", "cluster": "CLUSTER_SHAPE_ID"},
}
_EPILOGUES = {"none": "DEFAULT", "bias_relu": "RELU_BIAS", "bias_gelu": "GELU_BIAS"}

# Nondeterministic output bits may not differ in every call, so the call is repeated many times.
_REPEATS = 50

# With special values, an element may be off by this share of its value, or of 1.
_SPECIAL_LIMIT = 2.0**-7


class Program(NamedTuple):
    """The source of a standalone program."""

    file_name: str
    text: str


@dataclass(frozen=True)
class _Trial:
    """One set of operands that the program runs, with the limits for checking the result."""

    title: str
    case: Case
    contents: Contents
    floor: float = 1.0
    limit: float = 0.0
    norm_limit: float | None = None
    rounds: int = 1
    phase_step: int = 0
    repeats: int = 0
    special: SpecialLaunch | None = None


def has_program(case: Case, cause: str | None = None) -> bool:
    """Return whether a standalone program can show this failed check of the case."""
    return _obstacle(case, cause) is None


def check_reproducible(case: Case, cause: str | None = None) -> None:
    """Raise UserError unless a standalone program can show this failed check of the case."""
    if obstacle := _obstacle(case, cause):
        advice = "" if kind_of(case).is_probe else "; use --dump to write the operands instead"
        raise UserError(f"--repro {obstacle}{advice}")


def _obstacle(case: Case, cause: str | None = None) -> str | None:
    """Return why the case has no standalone program, or None."""
    is_script = case.backend == "torch"
    if case.backend not in _BACKENDS or kind_of(case) not in (GEMM, *[GROUPED] * is_script):
        return (
            f"cannot write a program for a {case.kind} case of {case.backend}. It supports the "
            f"GEMM cases of {', '.join(_BACKENDS)}, and the grouped cases of torch"
        )
    if is_script and (case.after != "none" or cause in _ONLY_IN_PROGRAMS):
        what = f"the check {cause}" if case.after == "none" else "earlier calls"
        return f"cannot write a program for torch with {what}"
    if (case.backend, case.pointer_mode, cause) == ("rocblas", "device", None):
        return "cannot time rocblas with pointer_mode = device, which no graph can capture"
    missing = ("invariant", "concurrent", "load", *(() if is_script else _ONLY_IN_SCRIPTS))
    for axis, value in case.departures().items():
        if axis in missing or value in TRAINING_EPILOGUES or (axis, value) == ("out_dtype", "i8"):
            return f"cannot write a program for {case.backend} with {axis} = {value}"
    return next(filter(None, map(_obstacle, case.earlier_calls)), None)


def program_for(case: Case, settings: Settings, cause: str | None, device: str = "gpu") -> Program:
    """Return a program that reproduces the case.

    `cause` is the failed check or the status to reproduce, and the program makes the launches that
    can show it. If `cause` is None, the program checks the case and then times it. `device` names a
    platform, and matters only for a backend that runs on any.
    """
    if case.backend == "torch":
        variables = script_context(case, settings, cause, platform_named(device))
        return Program("repro.py", _TEMPLATES.get_template("script.py.jinja").render(variables))
    context = _context(case, settings, cause)
    earlier = [_context(each, settings, Check.EXACT) for each in case.earlier_calls]
    headers = sorted({name for each in (context, *earlier) for name in each["headers"]})
    call = _TEMPLATES.get_template("earlier.cu.jinja")
    context |= {"headers": headers, "earlier": list(map(call.render, earlier))}
    text = _TEMPLATES.get_template("program.cu.jinja").render(context)
    return Program(_FILE_NAMES[vendor_of(case.backend) or CPU], text)


def _context(case: Case, settings: Settings, cause: str | None) -> dict[str, Any]:
    """Return the variables of the C++ templates for one case."""
    platform = vendor_of(case.backend) or CPU
    kind, types = platform.kind, types_on(platform)
    called = _as_called(case)
    operands = place(called, kind, 0)
    trials = [replace(each, case=_as_called(each.case)) for each in _trials(case, settings, cause)]
    timed = _Trial("timing", called, timed_contents(settings.seed, case))
    scalar = called.dtype if FORMATS[called.dtype].parts == 2 else accumulator(called.compute).name
    used_formats = [x.format.name for x in operands.matrices] + [scalar]
    return {
        "name": case.name,
        "case": called,
        "gpu": kind == "gpu",
        "operands": dict(zip(("A", "B", "C", "BIAS"), operands.matrices, strict=False)),
        "sides": "BA" if called.layout == "row" else "AB",
        "types": types,
        "runtime": platform.runtime.lower(),
        "library": LIBRARIES.get(case.backend),
        "scalar_name": scalar,
        "headers": sorted({header for name in used_formats if (header := types[name].header)}),
        "scalar": types[scalar],
        "compute": f"{'HIP' if platform is HIP else 'CU'}BLAS_COMPUTE_{_COMPUTE[called.compute]}",
        "symbols": {
            interface: spellings(gemm_symbol(interface, called.dtype))
            for interface in INTERFACES
            if kind == "cpu"
        },
        "interface_variable": INTERFACE_VARIABLE,
        "fp8_in": called.dtype in FP8,
        "fp8_out": called.out_dtype in FP8,
        "epilogue": _EPILOGUES.get(called.epilogue, called.epilogue.upper()),
        "configured": dict(pair.split("=") for pair in case.algo.split() if "=" in pair),
        "attributes": _ALGO_ATTRIBUTES,
        "trials": trials,
        "timed": timed if cause is None else None,
        "launches": graph_launches(called, kind),
        "cold": settings.cache == "cold",
        "alarm": max(1, round(settings.timeout_s)) if cause == Status.TIMEOUT else None,
        "special": cause == Check.SPECIAL_VALUES,
        "isolated": cause in (Check.GUARD_PAGE, Check.MEMCHECK),
    }


def _trials(case: Case, settings: Settings, cause: str | None) -> list[_Trial]:
    """Return the trials that can show `cause`: from the exact pass, the accuracy pass or both."""
    platform = vendor_of(case.backend) or CPU
    kind, bounds, seed = platform.kind, bounds_for(case, platform), settings.seed
    plan = plan_exact(case, kind, settings.k_phase)
    if cause == Check.SPECIAL_VALUES:
        return [
            _Trial(
                f"special values in {'AB'[each.operand]}",
                *(plan.case, each.contents, 1.0, _SPECIAL_LIMIT),
                special=each._replace(lines=[x for x in each.lines if not x.probe.may_overflow]),
            )
            for each in special_launches(seed, plan.case, place(plan.case, kind, 0))
        ]
    exact = [
        _Trial(
            "operands of 0 and +-1, whose product has no rounding error",
            *(plan.case, plan.contents(seed, 0), 1.0, plan.limit),
            rounds=plan.rounds,
            phase_step=plan.lines,
        )
    ]
    if plan.launches > plan.rounds:
        title = "operands of 0 and +-1 again, with nonzero terms at both ends of k"
        exact.append(_Trial(title, plan.case, plan.contents(seed, plan.rounds), 1.0, plan.limit))
    accuracy = _Trial(
        "random operands, compared with a double-precision reference",
        *(case, accuracy_contents(seed, case), bounds.floor, bounds.element, bounds.frobenius),
        repeats=_REPEATS if cause == Check.REPEAT else 1,
    )
    if cause in (Check.ACCURACY, Check.REPEAT):
        return [accuracy]
    return exact if cause == Check.EXACT else [*exact, accuracy]


def _as_called(case: Case) -> Case:
    """Return the case as the library sees it, which differs only for the `blas` backend.

    That backend widens the types and folds the scales into alpha. It applies the epilogue and the
    output scale itself after the call, so the program omits them.
    """
    if case.backend != "blas":
        return case
    wide = case.dtype if case.dtype in GEMM_LETTERS else "f64" if case.dtype == "i8" else "f32"
    return case._replace(
        scale_a=1.0,
        scale_b=1.0,
        scale_d=1.0,
        dtype=wide,
        b_dtype="same",
        out_dtype=wide,
        compute=FORMATS[wide].part.name,
        alpha=case.alpha * case.scale_a * case.scale_b,
        epilogue="none",
    )
