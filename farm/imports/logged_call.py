"""One logged call as a case, or the reason why it is none."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from farm.model.axes import STRIDES
from farm.model.case import Case
from farm.model.formats import FORMATS, FP8
from farm.model.memory.matrices import matrices_of
from farm.spec import values
from farm.spec.planning.single_case import case_of

__all__ = ["USUAL_BACKEND", "Axes", "LoggedCall", "call_of", "check_output"]

USUAL_BACKEND = "cublas"

Axes = dict[str, Any]

# No kernel asks more of a pointer, and finer classes would split one call into many cases.
_WIDEST_ALIGNMENT = 16

_CHECKS: Mapping[str, Callable[[Any], object]] = {
    **dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc", "batch"), values.integer),
    **dict.fromkeys(STRIDES, lambda value: values.integer(value, 0, values.LARGEST_STRIDE)),
    **dict.fromkeys(("alpha", "beta"), values.complex_scalar),
    **values.SPELLINGS,
}


class LoggedCall(NamedTuple):
    source: str
    """The kind of log."""
    case: Case | None
    flaw: str = ""
    """Why there is no case."""
    assumed: tuple[str, ...] = ()
    """What the case has that the log does not say."""
    times: float = 1


def call_of(source: str, describe: Callable[[list[str]], Axes]) -> LoggedCall:
    """`describe` gives the axes, and adds to its argument what it has assumed.

    It raises ValueError for what no case can say, and KeyError for what the record lacks.
    Besides axes there may be a `count`, `bias_type`, and `addresses` of A, B and C.
    """
    assumed: list[str] = []
    try:
        axes = {axis: value for axis, value in describe(assumed).items() if value is not None}
        times = _checked("count", axes.pop("count", 1), values.weight)
        return LoggedCall(source, _case(axes), assumed=tuple(assumed), times=times)
    except KeyError as lacking:
        return LoggedCall(source, None, f"the record is cut short, or has no {lacking.args[0]}")
    except ValueError as flaw:
        return LoggedCall(source, None, str(flaw))


def check_output(beta: object, c: object, d: object, assumed: list[str]) -> None:
    """Where C and D are two matrices, with these descriptions. A case has one."""
    if beta and c != d:
        raise ValueError("C is read, and its type or placement is not that of D")
    if beta:
        assumed.append("C and D may be two matrices; the case works in place")


def _case(given: Axes) -> Case:
    addresses, bias_type = given.pop("addresses", ()), given.pop("bias_type", None)
    axes: Axes = {axis: _checked(axis, value, _CHECKS.get(axis)) for axis, value in given.items()}
    needs_lt = axes["dtype"] in FP8 or axes.get("epilogue", "none") != "none"
    axes.setdefault("backend", "cublaslt" if needs_lt else USUAL_BACKEND)
    axes.setdefault("batch", 1)
    if FORMATS[axes["dtype"]].parts == 1 and "transpose" in axes:
        axes["transpose"] = axes["transpose"].replace("C", "T")
    strides = {axis: axes.pop(axis) for axis in STRIDES if axis in axes}
    matrices = matrices_of(case := case_of(axes))
    if case.has_bias and bias_type not in (None, matrices[3].format.name):
        raise ValueError(f"its bias is {bias_type}, beside an output of {case.out_dtype}")
    for axis, matrix in zip(STRIDES, matrices, strict=False):
        if strides.get(axis, matrix.step) != matrix.step:
            axes[axis] = strides[axis]
    for name, address, matrix in zip("abc", addresses, matrices, strict=False):
        if case.batch_mode == "strided" and (past := address % _WIDEST_ALIGNMENT):
            axes[f"offset_{name}"] = (past & -past) // matrix.format.size
    return case_of(axes)


def _checked(axis: str, value: object, check: Callable[[Any], object] | None) -> Any:
    try:
        return check(value) if check else value
    except ValueError as error:
        raise ValueError(f"{axis}: {error}") from None
