"""The result of running one case in one environment on one device."""

import re
from dataclasses import dataclass
from enum import StrEnum
from math import sqrt
from statistics import fmean, median
from typing import Any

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


class _FastPickle:
    """Pickles a dataclass as a constructor call, which takes a third of the default time."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__slots__])


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Failure:
    """The reason that a case did not pass."""

    status: Status
    message: str
    check: Check | None = None
    wrong_count: int | None = None
    wrong_elements: tuple[WrongElement, ...] = ()


@dataclass(frozen=True, slots=True)
class Kernel(_FastPickle):
    """One kernel that a call launches, with its launch dimensions if they are known."""

    name: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Algorithm(_FastPickle):
    """The algorithm that the library reports for a call."""

    algo_id: int
    algo_tile: str | None = None
    algo_split_k: int | None = None
    algo_config: str | None = None
    """A value of `algo` that selects exactly this algorithm."""


@dataclass(frozen=True, slots=True)
class Accuracy(_FastPickle):
    """The errors of the accuracy pass, relative to the size of the terms, and their bounds."""

    max_error: float
    max_error_bound: float
    frobenius_error: float
    frobenius_error_bound: float


@dataclass(frozen=True, slots=True)
class Verification(_FastPickle):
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


@dataclass(frozen=True, slots=True)
class Telemetry(_FastPickle):
    """The state of a GPU just after a replicate was timed, or during one under sustained load."""

    sm_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle_reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Calibration(_FastPickle):
    """The times of two fixed kernels of gemm-farm, which do not use the library under test."""

    arithmetic_us: float
    memory_us: float


@dataclass(frozen=True, slots=True)
class Replicate(_FastPickle):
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


@dataclass(frozen=True)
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


@dataclass(frozen=True, slots=True)
class Instance(_FastPickle):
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


@dataclass(frozen=True, slots=True)
class Sweep(_FastPickle):
    """The results of trying every instance of a case."""

    instances: tuple[Instance, ...]
    """The default algorithm comes first."""
    challenger: str | None = None
    """The `algo` of the fastest instance that passed, or None if that was the default."""
    default_us: tuple[float, ...] = ()
    """The default's times in new replicates, which alternate with those of the challenger and are
    measured after it was chosen."""
    challenger_us: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Result(_FastPickle):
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
        times = [replicate.time_us for replicate in self.replicates]
        readings = [replicate.telemetry for replicate in self.replicates]
        calibrations = [
            replicate.calibration for replicate in self.replicates if replicate.calibration
        ]
        ratios = [each.dense_us / each.time_us for each in self.replicates if each.dense_us]
        energies = [each.energy_mj for each in self.replicates if each.energy_mj]
        time_us = median(times)
        return Timing(
            time_us=time_us,
            tflops=self.entry.case.flops / time_us / 1e6,
            gbps=self.entry.case.traffic / time_us / 1e3,
            noise=_relative_stdev(times) if len(times) > 1 else None,
            host_us=median(replicate.host_us for replicate in self.replicates),
            sm_clock_mhz=min((r.sm_clock_mhz for r in readings if r.sm_clock_mhz), default=None),
            temperature_c=max((r.temperature_c for r in readings if r.temperature_c), default=None),
            throttle_reasons=tuple(
                sorted({reason for r in readings for reason in r.throttle_reasons})
            ),
            calibration_arithmetic_us=median(c.arithmetic_us for c in calibrations)
            if calibrations
            else None,
            calibration_memory_us=median(c.memory_us for c in calibrations)
            if calibrations
            else None,
            speedup=median(ratios) if ratios else None,
            energy_mj=median(energies) if energies else None,
        )


def _relative_stdev(times: list[float]) -> float:
    """Return the standard deviation divided by the mean.

    `statistics.stdev` computes with exact fractions, and would take a third of the time per row.
    """
    mean = fmean(times)
    return sqrt(sum((time - mean) ** 2 for time in times) / (len(times) - 1)) / mean


def without_elements(message: str) -> str:
    """Remove the wrong elements that a failure's message quotes."""
    return re.sub(r"[.;] \S+ -?\d+\] got \S+, expected [\w.+-]+", "", message)
