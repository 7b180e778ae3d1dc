"""The result of running one case in one environment on one device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import dist, sqrt
from operator import attrgetter
from statistics import median
from typing import Any, TypeVar, cast, dataclass_transform

from farm.model.case import Entry
from farm.model.run.attempt import Attempt, Purpose
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Target

__all__ = [
    "FAILING",
    "LISTED_ELEMENTS",
    "UNNAMED_KERNEL",
    "Accuracy",
    "Algorithm",
    "Calibration",
    "Check",
    "Failure",
    "Instance",
    "Kernel",
    "Replicate",
    "Result",
    "Status",
    "Sweep",
    "Telemetry",
    "Timing",
    "Verification",
    "WrongElement",
    "is_unnamed",
    "without_elements",
]

# The number of wrong elements that a failure lists. This is enough to show a pattern, such as one
# column or the edge of a tile.
LISTED_ELEMENTS = 8

_Record = TypeVar("_Record")


class Status(StrEnum):
    """The outcome of a case. docs/results.md describes each value."""

    PASS = "pass"
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    NO_MEMORY = "no_memory"
    SKIPPED = "skipped"


FAILING = (Status.FAIL, Status.CRASH, Status.TIMEOUT)

UNNAMED_KERNEL = "unnamed"
"""The name of every kernel under a driver that cannot report names."""


def is_unnamed(kernels: str | None) -> bool:
    """Return whether a row's `kernel` comes from a driver that cannot report names."""
    return UNNAMED_KERNEL in str(kernels).split(" + ")


class Check(StrEnum):
    """The check that a case failed. docs/oracle.md describes each value."""

    EXACT = "exact"
    ACCURACY = "accuracy"
    UNWRITTEN = "guard_unwritten"
    BETA_ZERO = "guard_beta_zero"
    ALPHA_ZERO = "guard_alpha_zero"
    OVERREAD = "guard_overread"
    OUT_OF_BOUNDS = "guard_out_of_bounds"
    PADDING = "guard_padding"
    INPUT_CHANGED = "guard_input_changed"
    REPEAT = "repeat"
    LIBRARY_STATUS = "library_status"
    PRUNE = "prune"
    CONTRACT = "contract"
    INVARIANCE = "invariance"
    SPECIAL_VALUES = "special_values"
    GUARD_PAGE = "guard_page"
    MEMCHECK = "memcheck"
    SEVERAL = "several"


@dataclass_transform(frozen_default=True)
def _record(cls: type[_Record]) -> type[_Record]:
    """Make a dataclass that is quick to create and to pickle, because a result has dozens of them.

    Only the type checker treats it as frozen. A frozen one takes three times as long to create.
    """
    made: Any = dataclass(slots=True, unsafe_hash=True)(cls)
    values = attrgetter(*made.__slots__)
    made.__reduce__ = lambda self: (made, values(self))
    return cast(type[_Record], made)


@_record
class WrongElement:
    """One element that has the wrong value."""

    matrix: str
    row: int
    col: int
    got: float
    expected: float
    member: int | None = None
    """The index of the element's matrix in a batch."""

    @property
    def place(self) -> str:
        """The element's location as text, such as `C[3, 7]`, or `C[1][3, 7]` in a batch."""
        member = "" if self.member is None else f"[{self.member:.0f}]"
        return f"{self.matrix}{member}[{self.row}, {self.col}]"


@_record
class Failure:
    """The reason that a case did not pass."""

    status: Status
    message: str
    check: Check | None = None
    wrong_count: int | None = None
    wrong_elements: tuple[WrongElement, ...] = ()


@_record
class Kernel:
    """One kernel that a call launches, with its launch dimensions if they are known."""

    name: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


@_record
class Algorithm:
    """The algorithm that the library reports for a call."""

    algo_id: int
    algo_tile: str | None = None
    algo_split_k: int | None = None
    algo_config: str | None = None
    """A value of `algo` that selects exactly this algorithm."""


@_record
class Accuracy:
    """The errors of the accuracy pass, relative to the size of the terms, and their bounds."""

    max_error: float
    max_error_bound: float
    frobenius_error: float
    frobenius_error_bound: float


@_record
class Verification:
    """The oracle's measurements. A field is None if the oracle stopped before measuring it."""

    exact_coverage: float | None = None
    """The fraction of k that the exact pass covers."""
    exact_launches: int | None = None
    accuracy: Accuracy | None = None
    digest: int | None = None
    """A hash of the output bits of the accuracy pass."""
    answer: str | None = None
    """The library's response to a contract case."""
    k_phase: int | None = None
    """The phase of the exact pass, if k is too long for every element to get every term."""
    special_values: str | None = None
    """How the library treats the special values for which it has a choice."""


@_record
class Telemetry:
    """The state of a GPU just after a replicate was timed, or during one under sustained load."""

    sm_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle_reasons: tuple[str, ...] = ()


@_record
class Calibration:
    """The times of two fixed kernels of gemm-farm, which do not use the library under test."""

    arithmetic_us: float
    memory_us: float


@_record
class Replicate:
    """The timed samples from one placement of the operands and one graph."""

    samples_us: tuple[float, ...]
    """The time per call in each replay of the graph."""
    launches: int
    """The number of calls in the graph."""
    host_us: float
    """How long a direct call blocks its caller."""
    telemetry: Telemetry
    unix_time: float
    calibration: Calibration | None = None
    dense_us: float | None = None
    """For a sparse case, the time of the dense product of the same operands."""
    energy_mj: float | None = None
    """Under sustained load, the GPU's mean power multiplied by the time per call."""

    @property
    def time_us(self) -> float:
        return median(self.samples_us)


# Like a `_record`, it is not frozen, for speed. It has no slots, because a row uses its `vars`.
@dataclass(unsafe_hash=True)
class Timing:
    """A summary of a case's replicates: median times, and the worst telemetry readings."""

    time_us: float
    tflops: float
    gbps: float
    noise: float | None
    """The standard deviation of the replicates' times, divided by their mean."""
    host_us: float
    sm_clock_mhz: int | None
    temperature_c: int | None
    throttle_reasons: tuple[str, ...]
    calibration_arithmetic_us: float | None
    calibration_memory_us: float | None
    speedup: float | None
    """For a sparse case, the time of the dense product divided by the sparse time."""
    energy_mj: float | None = None


@_record
class Instance:
    """The result of one algorithm in a sweep."""

    algo: str
    status: Status
    failed_check: Check | None
    message: str | None
    kernel: str | None
    algorithm: Algorithm | None
    time_us: float | None
    same_as: str | None
    """The `algo` of an instance that launches the same kernels and was timed instead."""


@_record
class Sweep:
    """The results of trying every instance of a case."""

    instances: tuple[Instance, ...]
    """The default algorithm comes first."""
    challenger: str | None = None
    """The `algo` of the fastest instance that passed, or None if that was the default."""
    default_us: tuple[float, ...] = ()
    """The default's times in new replicates, which alternate with those of the challenger and are
    measured after it was chosen."""
    challenger_us: tuple[float, ...] = ()


@_record
class Result:
    """The result of one case in one environment on one device. It is stored as a row."""

    entry: Entry
    environment: str
    fingerprint: Fingerprint | None
    """None if the case never reached a device."""
    failure: Failure | None = None
    verification: Verification | None = None
    kernels: tuple[Kernel, ...] = ()
    replicates: tuple[Replicate, ...] = ()
    wall_s: float = 0.0
    target: Target | None = None
    """The target of the row. A retry on another device keeps the same target."""
    purpose: Purpose = Purpose.FIRST
    attempts: tuple[Attempt, ...] = ()
    """The earlier attempts that were lost."""
    other_processes: int | None = None
    """The largest number of processes seen on the GPU that do not belong to this run."""
    algorithm: Algorithm | None = None
    sweep: Sweep | None = None
    compile_s: float = 0.0
    """The seconds spent in launches that had to compile first."""
    unix_time: float | None = None
    """When the case's last request ended, by the clock of its node."""
    earlier_calls: str | None = None
    """For a retry that passed: a value of `after` with which the case fails again."""

    @property
    def setback(self) -> Failure | None:
        """The same as `failure`. Programs that use this released name keep working."""
        return self.failure

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.PASS

    @property
    def kernel(self) -> str | None:
        """The names of the kernels that one call launches, joined by ` + `."""
        return " + ".join(kernel.name for kernel in self.kernels) or None

    @property
    def timing(self) -> Timing | None:
        """The summary of the replicates, or None if the case was not timed or did not pass."""
        if self.failure or not self.replicates:
            return None
        times, host_times, clocks, temperatures, reasons, calibrations, dense_times, energies = zip(
            *map(_SUMMARIZED, self.replicates), strict=True
        )
        calibrated = list(filter(None, calibrations))
        time_us, case = median(times), self.entry.case
        return Timing(
            time_us=time_us,
            tflops=case.flops / time_us / 1e6,
            gbps=case.traffic / time_us / 1e3,
            noise=_relative_stdev(times) if len(times) > 1 else None,
            host_us=median(host_times),
            sm_clock_mhz=min(filter(None, clocks), default=None),
            temperature_c=max(filter(None, temperatures), default=None),
            throttle_reasons=tuple(sorted(set().union(*reasons))),
            calibration_arithmetic_us=_median([each.arithmetic_us for each in calibrated]),
            calibration_memory_us=_median([each.memory_us for each in calibrated]),
            speedup=_median([x / us for x, us in zip(dense_times, times, strict=True) if x]),
            energy_mj=_median(list(filter(None, energies))),
        )


# The values of a replicate, in the order in which `Result.timing` unpacks them.
_SUMMARIZED = attrgetter(
    *("time_us", "host_us", "telemetry.sm_clock_mhz", "telemetry.temperature_c"),
    *("telemetry.throttle_reasons", "calibration", "dense_us", "energy_mj"),
)


def _median(values: list[float]) -> float | None:
    return median(values) if values else None


def _relative_stdev(times: Sequence[float]) -> float:
    """Return the standard deviation divided by the mean.

    `statistics.stdev` computes with exact fractions, and would take a third of the time per row.
    """
    mean = sum(times) / len(times)
    return dist(times, [mean] * len(times)) / sqrt(len(times) - 1) / mean


def without_elements(message: str) -> str:
    """Remove the wrong elements that a failure's message quotes."""
    return re.sub(r"[.;] \S+ -?\d+\] got \S+, expected [\w.+-]+", "", message)
