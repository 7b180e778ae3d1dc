"""The probes that contract cases run. Each makes a valid call invalid or empty in one way."""

from enum import StrEnum
from typing import NamedTuple

from farm.model.axes import LEADING_DIMENSIONS
from farm.model.case import Case, tight_dimensions

__all__ = [
    "PROBES",
    "Expectation",
    "Probe",
    "may_fault_device",
    "null_arguments",
    "with_invalid_argument",
]


class Expectation(StrEnum):
    """What the library must do in response to a probe."""

    REFUSE = "refuse the call"
    DO_NOTHING = "do nothing"
    SCALE = "scale C by beta"


class Probe(NamedTuple):
    """One change to a valid call, and the response that it must get."""

    expectation: Expectation
    axis: str | None = None
    """The axis that is set to `value`, if any."""
    value: int | None = None
    """None means one less than the smallest valid leading dimension."""
    nulls: tuple[str, ...] = ()
    """The arguments that are passed as null pointers."""


_MATRICES = ("a", "b", "c")

PROBES = {
    **{
        f"negative_{axis}": Probe(Expectation.REFUSE, axis, -1) for axis in ("m", "n", "k", "batch")
    },
    **{f"short_{axis}": Probe(Expectation.REFUSE, axis) for axis in LEADING_DIMENSIONS},
    **{
        f"null_{argument}": Probe(Expectation.REFUSE, nulls=(argument,))
        for argument in ("handle", "alpha", "beta", *_MATRICES)
    },
    **{f"zero_{axis}": Probe(Expectation.DO_NOTHING, axis, 0) for axis in ("m", "n", "batch")},
    **{
        f"zero_{axis}_null": Probe(Expectation.DO_NOTHING, axis, 0, _MATRICES)
        for axis in ("m", "n", "batch")
    },
    **{f"zero_{axis}": Probe(Expectation.SCALE, axis, 0) for axis in ("k", "alpha")},
}


def with_invalid_argument(case: Case) -> Case:
    """Return the case with the sizes and scalars that its probe passes to the library."""
    _, axis, value, _ = PROBES[case.probe]
    if axis is None:
        return case
    if value is None:
        tight = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
        value = tight[LEADING_DIMENSIONS.index(axis)] - 1
    changes = {"alpha": 0.0, "alpha_imag": 0.0} if axis == "alpha" else {axis: value}
    return Case(**case._asdict() | changes)


def null_arguments(case: Case) -> tuple[str, ...]:
    """Return the names of the arguments that the case passes as null pointers."""
    return PROBES[case.probe].nulls if case.probe in PROBES else ()


def may_fault_device(probe: str, pointer_mode: str) -> bool:
    """Return whether a kernel would dereference a null pointer if the library did not check."""
    expectation, _, _, nulls = PROBES[probe]
    on_device = {*_MATRICES, *(("alpha", "beta") if pointer_mode == "device" else ())}
    return expectation == Expectation.REFUSE and not on_device.isdisjoint(nulls)
