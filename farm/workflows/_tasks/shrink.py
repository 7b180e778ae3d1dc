"""The second task of a hunt for faults: confirms failures in new processes, and shrinks them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from farm.model.case import Case
from farm.model.protocol.messages import QuickCheck
from farm.model.run.hunt import HuntFailure
from farm.spec.fuzzing.shrinking import shrink
from farm.worker.process import MeasuringProcess
from farm.worker.sequences import MAX_SEQUENCE_SEARCHES, failing_sequence
from farm.worker.worker import Worker
from farm.workflows._tasks.requests import ask_all, hunt_failure

__all__ = ["ShrinkTask", "ShrunkFailure"]

# A case with a race condition may pass many times before it fails again.
_CONFIRMATION_ATTEMPTS = 10

# The time limits for shrinking one finding, and for shrinking all the findings of one device.
_SHRINKING_SECONDS = 15.0
_TOTAL_SHRINKING_SECONDS = 120.0


class ShrunkFailure(NamedTuple):
    """A failure that recurred in a new process, and its shrunk form."""

    confirmed: HuntFailure
    shrunk: HuntFailure


@dataclass(frozen=True)
class ShrinkTask:
    """Confirms and shrinks one failure of each group, and yields it with the group's key.

    A group in which no failure recurs yields nothing.
    """

    groups: Mapping[int, Sequence[HuntFailure]]
    """Each group has a few failures with the same signature: the smallest, and then the first."""

    def __call__(self, worker: Worker) -> Iterator[tuple[int, ShrunkFailure]]:
        processes = {process.environment: process for process in worker.processes}
        seconds = min(_SHRINKING_SECONDS, _TOTAL_SHRINKING_SECONDS / len(self.groups))
        searches_left = MAX_SEQUENCE_SEARCHES
        for number, group in self.groups.items():
            process = processes[group[0].fingerprint.environment]
            confirmed = _confirm_alone(process, group)
            if not confirmed and searches_left:
                searches_left -= 1
                confirmed = _confirm_after_calls(process, group[-1])
            if confirmed:
                yield number, ShrunkFailure(confirmed, _shrink_failure(process, confirmed, seconds))


def _confirm_alone(process: MeasuringProcess, group: Sequence[HuntFailure]) -> HuntFailure | None:
    """Return the first failure of the group that recurs in a new process, or None."""
    for case in dict.fromkeys(failure.case for failure in group):
        process.stop()
        for _ in range(_CONFIRMATION_ATTEMPTS):
            if again := _run_again(process, case):
                return again
    return None


def _confirm_after_calls(process: MeasuringProcess, failure: HuntFailure) -> HuntFailure | None:
    """Return the failure with the earlier calls that it needs, or None if they do not cause it."""
    seen: dict[Case | None, HuntFailure | None] = {}

    def fails(case: Case) -> bool:
        process.stop()
        again = seen[case] = _run_again(process, case)
        return again is not None and again.failure.status == failure.failure.status

    return seen.get(failing_sequence(failure.case, failure.recent_calls, fails))


def _shrink_failure(process: MeasuringProcess, failure: HuntFailure, seconds: float) -> HuntFailure:
    """Return the failure of the smallest case found within `seconds` that fails in the same way.

    The smaller case must keep the failed check and the kernel. Otherwise shrinking might end at a
    different fault.
    """
    deadline, found = time.monotonic() + seconds, {failure.case: failure}

    def still_fails(case: Case) -> bool:
        again = _run_again(process, case) if time.monotonic() < deadline else None
        if again and again.signature == failure.signature:
            found[case] = again
        return case in found

    return found[shrink(failure.case, still_fails)]


def _run_again(process: MeasuringProcess, case: Case) -> HuntFailure | None:
    """Run a quick check of the case, and return its failure, or None if it does not fail."""
    failure = hunt_failure(process, case, *ask_all(process, [QuickCheck(case)]))
    return failure and replace(failure, recent_calls=())
