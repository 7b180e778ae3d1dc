"""What became of one case in one environment on one device."""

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
]

# Enough to show a pattern, such as one column or one tile's edge.
LISTED_ELEMENTS = 8


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    NO_MEMORY = "no_memory"
    SKIPPED = "skipped"


FAILING = (Status.FAIL, Status.CRASH, Status.TIMEOUT)


class Check(StrEnum):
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
    SEVERAL = "several"


class _FastPickle:
    """Pickled as a call of its class, in a third of the time that a dataclass takes by itself."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__slots__])


@dataclass(frozen=True, slots=True)
class WrongElement:
    matrix: str
    row: int
    col: int
    got: float
    expected: float
    member: int | None = None
    """Its place in a batch."""

    @property
    def place(self) -> str:
        member = "" if self.member is None else f"[{self.member:.0f}]"
        return f"{self.matrix}{member}[{self.row}, {self.col}]"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a case did not pass."""

    status: Status
    message: str
    check: Check | None = None
    wrong_count: int | None = None
    wrong_elements: tuple[WrongElement, ...] = ()


@dataclass(frozen=True, slots=True)
class Kernel(_FastPickle):
    name: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Algorithm(_FastPickle):
    """What the library says that it ran."""

    algo_id: int
    algo_tile: str | None = None
    algo_split_k: int | None = None
    algo_config: str | None = None
    """A value of `algo` that asks for just this one."""


@dataclass(frozen=True, slots=True)
class Accuracy(_FastPickle):
    """Errors relative to the size of the terms, beside their bounds."""

    max_error: float
    max_error_bound: float
    frobenius_error: float
    frobenius_error_bound: float


@dataclass(frozen=True, slots=True)
class Verification(_FastPickle):
    """What the oracle measured, as far as it came."""

    exact_coverage: float | None = None
    exact_launches: int | None = None
    accuracy: Accuracy | None = None
    digest: int | None = None
    answer: str | None = None
    """What the library said to a contract case."""


@dataclass(frozen=True, slots=True)
class Telemetry(_FastPickle):
    sm_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle_reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Calibration(_FastPickle):
    """The times of two fixed kernels of our own, which no library under test has a part in."""

    arithmetic_us: float
    memory_us: float


@dataclass(frozen=True, slots=True)
class Replicate(_FastPickle):
    """The timing of one set-up: one placement of the operands and one graph."""

    samples_us: tuple[float, ...]
    """Time a call, one sample a replay."""
    launches: int
    host_us: float
    telemetry: Telemetry
    unix_time: float
    calibration: Calibration | None = None
    dense_us: float | None = None
    """For a sparse case: the time of the dense product of the same operands."""

    @property
    def time_us(self) -> float:
        return median(self.samples_us)


@dataclass(frozen=True)
class Timing:
    """A case's set-ups summed up: medians, and the worst that the device was seen at."""

    time_us: float
    tflops: float
    gbps: float
    noise: float | None
    """The standard deviation between set-ups, relative to their mean."""
    host_us: float
    sm_clock_mhz: int | None
    temperature_c: int | None
    throttle_reasons: tuple[str, ...]
    calibration_arithmetic_us: float | None
    calibration_memory_us: float | None
    speedup: float | None


@dataclass(frozen=True, slots=True)
class Instance(_FastPickle):
    """One of those that a sweep went through."""

    algo: str
    status: Status
    failed_check: Check | None
    message: str | None
    kernel: str | None
    algorithm: Algorithm | None
    time_us: float | None
    same_as: str | None
    """The `algo` that was timed in its place, as the two launch the same kernels."""


@dataclass(frozen=True, slots=True)
class Sweep(_FastPickle):
    instances: tuple[Instance, ...]
    """The default first."""
    challenger: str | None = None
    """The fastest of those that passed, unless that was the default."""
    default_us: tuple[float, ...] = ()
    """Fresh set-ups, taken in turn with the challenger's once that was chosen."""
    challenger_us: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Result(_FastPickle):
    entry: Entry
    environment: str
    fingerprint: Fingerprint | None
    """None for a case that never reached a device."""
    failure: Failure | None = None
    verification: Verification | None = None
    kernels: tuple[Kernel, ...] = ()
    replicates: tuple[Replicate, ...] = ()
    wall_s: float = 0.0
    target: Target | None = None
    """That of its row, which a retry on another card keeps."""
    purpose: Purpose = Purpose.FIRST
    attempts: tuple[Attempt, ...] = ()
    """Those that were lost before this one."""
    other_processes: int | None = None
    """The most that were seen on the GPU besides the run's own."""
    algorithm: Algorithm | None = None
    sweep: Sweep | None = None

    @property
    def setback(self) -> Failure | None:
        """The same as `failure`. Programs that use this released name keep working."""
        return self.failure

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.PASS

    @property
    def kernel(self) -> str | None:
        """The names of what one call launches."""
        return " + ".join(kernel.name for kernel in self.kernels) or None

    @property
    def timing(self) -> Timing | None:
        """A case that did not pass has no time, however fast it was."""
        if self.failure or not self.replicates:
            return None
        times = [replicate.time_us for replicate in self.replicates]
        readings = [replicate.telemetry for replicate in self.replicates]
        fixed = [replicate.calibration for replicate in self.replicates if replicate.calibration]
        ratios = [each.dense_us / each.time_us for each in self.replicates if each.dense_us]
        time_us = median(times)
        return Timing(
            time_us=time_us,
            tflops=self.entry.case.flops / time_us / 1e6,
            gbps=self.entry.case.traffic / time_us / 1e3,
            noise=_spread(times) if len(times) > 1 else None,
            host_us=median(replicate.host_us for replicate in self.replicates),
            sm_clock_mhz=min((r.sm_clock_mhz for r in readings if r.sm_clock_mhz), default=None),
            temperature_c=max((r.temperature_c for r in readings if r.temperature_c), default=None),
            throttle_reasons=tuple(sorted({why for r in readings for why in r.throttle_reasons})),
            calibration_arithmetic_us=median(c.arithmetic_us for c in fixed) if fixed else None,
            calibration_memory_us=median(c.memory_us for c in fixed) if fixed else None,
            speedup=median(ratios) if ratios else None,
        )


def _spread(times: list[float]) -> float:
    """`statistics.stdev` works in exact fractions, and would take a third of a row's time."""
    mean = fmean(times)
    return sqrt(sum((time - mean) ** 2 for time in times) / (len(times) - 1)) / mean
