"""What a hunt sees."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.model.case import Case
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.result import Failure

__all__ = ["CoverageKey", "HuntCounts", "HuntFailure", "HuntFinding"]


class CoverageKey(NamedTuple):
    environment: str
    backend: str
    dtype: str


@dataclass(frozen=True)
class HuntFailure:
    """One failure."""

    case: Case
    fingerprint: Fingerprint
    failure: Failure
    kernel: str | None
    """None if the case did not get so far that it could be named."""

    @property
    def setback(self) -> Failure:
        """The same as `failure`. Programs that use this released name keep working."""
        return self.failure

    @property
    def cause(self) -> str:
        return str(self.failure.check or self.failure.status)

    @property
    def signature(self) -> tuple[str, str, str, str]:
        """Those that share it are taken for one fault."""
        stack, case = self.fingerprint, self.case
        # A remark in brackets says how we reached the kernel, such as by widening the operands.
        kernel = self.kernel.partition(" (")[0] if self.kernel else f"{case.backend} {case.dtype}"
        return stack.environment, stack.device.device_name, self.cause, kernel

    @property
    def size(self) -> int:
        return self.case.traffic + self.case.flops // 100


@dataclass(frozen=True)
class HuntFinding:
    """The failures of one signature."""

    drawn: HuntFailure
    shrunk: HuntFailure
    count: int
    confirmed: bool
    """`drawn` failed again in a new process."""

    @property
    def environment(self) -> str:
        return self.drawn.fingerprint.environment


@dataclass
class HuntCounts:
    drawn: int = 0
    checked: Counter[CoverageKey] = field(default_factory=Counter)
    """Those that passed or failed."""
    not_run: Counter[CoverageKey] = field(default_factory=Counter)
    """Unsupported, or too large for the memory."""
    kernels: Counter[tuple[CoverageKey, str]] = field(default_factory=Counter)
    """The cases that launched each."""

    @property
    def kernel_names(self) -> set[str]:
        return {name for _, name in self.kernels}

    def add(self, other: "HuntCounts") -> None:
        self.drawn += other.drawn
        self.checked.update(other.checked)
        self.not_run.update(other.not_run)
        self.kernels.update(other.kernels)
