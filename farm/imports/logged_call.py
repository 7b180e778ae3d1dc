"""Converts one logged call to a case, or to the reason why it cannot be imported."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from farm.model.axes import STRIDES
from farm.model.case import Case
from farm.model.memory.matrices import matrices_of
from farm.model.number_formats import FORMATS, FP8
from farm.spec import values
from farm.spec.planning.single_case import case_of

__all__ = ["DEFAULT_BACKEND", "Axes", "LoggedCall", "call_of", "check_output"]

DEFAULT_BACKEND = "cublas"

Axes = dict[str, Any]

# No kernel needs a larger alignment than this many bytes. Distinguishing larger alignments would
# split one call into many cases.
_MAX_ALIGNMENT = 16

_PARSERS: Mapping[str, Callable[[Any], object]] = {
    **dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc", "batch"), values.integer),
    **dict.fromkeys(STRIDES, lambda value: values.integer(value, 0, values.LARGEST_STRIDE)),
    **dict.fromkeys(("alpha", "beta"), values.complex_scalar),
    **values.SPELLINGS,
}


class LoggedCall(NamedTuple):
    """One record of a log, or one row of a table."""

    source: str
    """The kind of log."""
    case: Case | None
    reason: str = ""
    """Why the call cannot be imported, if `case` is None."""
    assumed: tuple[str, ...] = ()
    """The assumptions that were made for values that the log does not give."""
    times: float = 1
    """The number of calls that the record represents."""


def call_of(source: str, describe: Callable[[list[str]], Axes]) -> LoggedCall:
    """Return the call that `describe` reads from a record.

    `describe` returns the axes, and appends its assumptions to the list that it is given. The axes
    may also include `count`, `bias_type`, and the `addresses` of A, B and C. `describe` raises
    ValueError if no case can express the call, and KeyError if the record lacks a field.
    """
    assumed: list[str] = []
    try:
        axes = {axis: value for axis, value in describe(assumed).items() if value is not None}
        times = _parse("count", axes.pop("count", 1), values.weight)
        return LoggedCall(source, _case(axes), assumed=tuple(assumed), times=times)
    except KeyError as missing:
        return LoggedCall(source, None, f"the record is truncated or has no {missing.args[0]}")
    except ValueError as error:
        return LoggedCall(source, None, str(error))


def check_output(beta: object, c: object, d: object, assumed: list[str]) -> None:
    """Check that a call with separate C and D matrices can run in place, as a case does.

    `c` and `d` describe the type and placement of the two matrices. They matter only if beta is not
    0.
    """
    if beta and c != d:
        raise ValueError("C is read, and it differs from D in type or placement")
    if beta:
        assumed.append("C and D may be separate matrices; the case runs in place")


def _case(given: Axes) -> Case:
    """Build the case. It keeps only the strides and offsets that differ from the defaults."""
    addresses, bias_type = given.pop("addresses", ()), given.pop("bias_type", None)
    axes: Axes = {axis: _parse(axis, value, _PARSERS.get(axis)) for axis, value in given.items()}
    needs_lt = axes["dtype"] in FP8 or axes.get("epilogue", "none") != "none"
    axes.setdefault("backend", "cublaslt" if needs_lt else DEFAULT_BACKEND)
    axes.setdefault("batch", 1)
    if FORMATS[axes["dtype"]].parts == 1 and "transpose" in axes:
        axes["transpose"] = axes["transpose"].replace("C", "T")
    strides = {axis: axes.pop(axis) for axis in STRIDES if axis in axes}
    matrices = matrices_of(case := case_of(axes))
    if case.has_bias and bias_type not in (None, matrices[3].format.name):
        raise ValueError(f"a bias in {bias_type} is not supported with {case.out_dtype} output")
    for axis, matrix in zip(STRIDES, matrices, strict=False):
        if strides.get(axis, matrix.step) != matrix.step:
            axes[axis] = strides[axis]
    for name, address, matrix in zip("abc", addresses, matrices, strict=False):
        if case.batch_mode == "strided" and (remainder := address % _MAX_ALIGNMENT):
            # The lowest set bit is the pointer's alignment.
            axes[f"offset_{name}"] = (remainder & -remainder) // matrix.format.size
    return case_of(axes)


def _parse(axis: str, value: object, parser: Callable[[Any], object] | None) -> Any:
    """Parse one value, and name the axis in any error."""
    try:
        return parser(value) if parser else value
    except ValueError as error:
        raise ValueError(f"{axis}: {error}") from None
