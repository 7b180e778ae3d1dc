"""The calls that contract cases make: each spoils a valid call in one way."""

from enum import StrEnum
from typing import NamedTuple

from farm.model.axes import (
    LEADING_DIMENSIONS,
)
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
    REFUSE = "refuse the call"
    DO_NOTHING = "do nothing"
    SCALE = "scale C by beta"


class Probe(NamedTuple):
    expectation: Expectation
    axis: str | None = None
    value: int | None = None
    """None: one less than the shortest valid leading dimension."""
    nulls: tuple[str, ...] = ()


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
    """With the sizes and scalars that the library is given."""
    _, axis, value, _ = PROBES[case.probe]
    if axis is None:
        return case
    if value is None:
        tight = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
        value = tight[LEADING_DIMENSIONS.index(axis)] - 1
    changes = {"alpha": 0.0, "alpha_imag": 0.0} if axis == "alpha" else {axis: value}
    return Case(**case._asdict() | changes)


def null_arguments(case: Case) -> tuple[str, ...]:
    return PROBES[case.probe].nulls if case.probe in PROBES else ()


def may_fault_device(probe: str, pointer_mode: str) -> bool:
    """Whether a library that does not check would have a kernel follow a null pointer."""
    expectation, _, _, nulls = PROBES[probe]
    on_device = {*_MATRICES, *(("alpha", "beta") if pointer_mode == "device" else ())}
    return expectation == Expectation.REFUSE and not on_device.isdisjoint(nulls)
