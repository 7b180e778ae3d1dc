"""Pass, fail or incomplete: the one rule behind every exit code, headline and dashboard state."""

from collections.abc import Iterable
from enum import StrEnum

from farm.model.errors import ExitCode

__all__ = ["Decision", "combine", "decide"]


class Decision(StrEnum):
    """The overall result of a run, a comparison, a release gate, a hunt, a replay or a bisection.

    The result for a single case of a comparison is a `Verdict`.
    """

    FAIL = "fail"
    INCOMPLETE = "incomplete"
    PASS = "pass"

    @property
    def exit_code(self) -> ExitCode:
        return _EXIT_CODES[self]

    @property
    def word(self) -> str:
        """The first word of a headline with this decision."""
        return _WORDS[self]


_EXIT_CODES = {
    Decision.FAIL: ExitCode.FAILED,
    Decision.INCOMPLETE: ExitCode.INCOMPLETE,
    Decision.PASS: ExitCode.OK,
}
_WORDS = {Decision.FAIL: "Failed", Decision.INCOMPLETE: "Incomplete", Decision.PASS: "Passed"}


def decide(*, failed: bool, complete: bool) -> Decision:
    """Fail if anything failed. Otherwise, pass only if everything was checked."""
    if failed:
        return Decision.FAIL
    return Decision.PASS if complete else Decision.INCOMPLETE


def combine(parts: Iterable[Decision]) -> Decision:
    """Return the decision for the whole. With no parts, nothing was checked, so it cannot pass."""
    found = set(parts)
    return decide(failed=Decision.FAIL in found, complete=found == {Decision.PASS})
