"""The failures, findings and counts that a hunt produces."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.model.case import Case
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.result import Failure

__all__ = [
    "CoverageKey",
    "HuntCounts",
    "HuntFailure",
    "HuntFinding",
    "KnownKernel",
    "Remedy",
    "Slowdown",
]


class CoverageKey(NamedTuple):
    """The group under which a hunt counts a case."""

    environment: str
    backend: str
    dtype: str


@dataclass(frozen=True)
class HuntFailure:
    """One failure of one case in a hunt."""

    case: Case
    fingerprint: Fingerprint
    failure: Failure
    kernel: str | None
    """The kernels that the case launched, or None if it failed before they could be identified."""
    recent_calls: tuple[Case, ...] = field(default=(), compare=False, repr=False)
    """The cases that its process ran before it, oldest first."""

    @property
    def setback(self) -> Failure:
        """The same as `failure`. Programs that use this released name keep working."""
        return self.failure

    @property
    def cause(self) -> str:
        """The check that failed or, for a crash or a timeout, the status."""
        return str(self.failure.check or self.failure.status)

    @property
    def signature(self) -> tuple[str, str, str, str]:
        """The environment, SKU, cause and kernel. Failures with equal signatures are one fault."""
        fingerprint, case = self.fingerprint, self.case
        # Drop any note in parentheses, such as "(widened from f16)". It says how the kernel was
        # called, and not which kernel it is.
        kernel = self.kernel.partition(" (")[0] if self.kernel else f"{case.backend} {case.dtype}"
        return fingerprint.environment, fingerprint.device.device_name, self.cause, kernel

    @property
    def size(self) -> int:
        """A rough measure of the case's cost, for ordering failures from small to large."""
        return self.case.traffic + self.case.flops // 100


@dataclass(frozen=True)
class HuntFinding:
    """All the failures that have the same signature."""

    drawn: HuntFailure
    """A failure of a case as it was randomly drawn."""
    shrunk: HuntFailure
    """The smallest case that shrinking found to fail in the same way."""
    count: int
    confirmed: bool
    """Whether the drawn case failed again in a new process."""

    @property
    def environment(self) -> str:
        return self.drawn.fingerprint.environment


class Remedy(NamedTuple):
    """A faster way to get the result of a slow case."""

    change: str
    """What kind of change it is, such as `k` for a padded k, or `algo`."""
    case: Case
    text: str
    """The advice, such as `pad k to 4104`."""


@dataclass(frozen=True)
class Slowdown:
    """A case that is slower than in the first environment, or else than its `remedy`.

    With a ratio below 1, it is a gain.
    """

    case: Case
    fingerprint: Fingerprint
    time_us: float
    base_us: float
    """The time in the first environment, or that of the remedy."""
    kernel: str | None
    base_kernel: str | None
    count: int = 1
    """The number of drawn cases that seemed to have the same cause."""
    region: str | None = None
    """The cases around this one that are slower too, such as `bf16, TN, 96 ≤ m ≤ 112`."""
    drawn: Case | None = None
    """The drawn case from which the search reached this one."""
    remedy: Remedy | None = None

    @property
    def ratio(self) -> float:
        return self.time_us / self.base_us

    @property
    def cases(self) -> list[Case]:
        """The cases that show the change."""
        return list(dict.fromkeys(filter(None, (self.case, self.drawn))))


class KnownKernel(NamedTuple):
    """A kernel that an earlier hunt reached."""

    backend: str
    dtype: str
    kernel: str
    cases: int
    """The number of cases that have checked it with the current software."""
    draft: str
    """The random values of one case that launched it, as JSON."""


@dataclass
class HuntCounts:
    """The numbers of cases that a hunt drew and ran."""

    drawn: int = 0
    checked: Counter[CoverageKey] = field(default_factory=Counter)
    """The cases that passed or failed."""
    not_run: Counter[CoverageKey] = field(default_factory=Counter)
    """The cases that were unsupported, or did not fit in memory."""
    kernels: Counter[tuple[CoverageKey, str]] = field(default_factory=Counter)
    """The number of cases that launched each kernel."""

    @property
    def kernel_names(self) -> set[str]:
        return {name for _, name in self.kernels}

    def add(self, other: "HuntCounts") -> None:
        """Add another set of counts to this one, in place."""
        self.drawn += other.drawn
        self.checked.update(other.checked)
        self.not_run.update(other.not_run)
        self.kernels.update(other.kernels)
