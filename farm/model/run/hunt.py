"""The failures, findings and counts that a hunt produces."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.model.case import Case
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.result import Failure

__all__ = ["CoverageKey", "HuntCounts", "HuntFailure", "HuntFinding"]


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
