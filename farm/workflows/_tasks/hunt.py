"""The two tasks of a hunt: searching for failures, and confirming and shrinking them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from farm.model.case import Case
from farm.model.protocol.messages import QuickCheck, Reply, ReplyBatch, RequestBatch
from farm.model.run.hunt import CoverageKey, HuntCounts, HuntFailure
from farm.model.run.result import FAILING, Failure, Status
from farm.model.run.settings import DeviceKind
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.random_cases import CaseGenerator, RandomCase
from farm.spec.fuzzing.shrinking import shrink
from farm.worker.process import MeasuringProcess, ProcessKilled
from farm.worker.worker import Worker

__all__ = ["SearchReport", "SearchTask", "ShrinkTask", "ShrunkFailure"]

# The number of cases in one batch of requests. The next batch is drawn while this one runs, so the
# kernels that this one reaches steer the batch after the next.
_BATCH_SIZE = {"gpu": 32, "cpu": 8}
_REPORT_SECONDS = 1.0

# A case with a race condition may pass many times before it fails again.
_CONFIRMATION_ATTEMPTS = 10

# The time limits for shrinking one finding, and for shrinking all the findings of one device.
_SHRINKING_SECONDS = 15.0
_TOTAL_SHRINKING_SECONDS = 120.0

# The names of graph nodes that are not kernels.
_NON_KERNEL_NODES = {"memset", "memcpy", "mem_alloc", "mem_free", "empty"}


class SearchReport(NamedTuple):
    """The counts and the failures of a search since its previous report."""

    tally: HuntCounts
    sightings: list[HuntFailure]


class ShrunkFailure(NamedTuple):
    """A failure that recurred when its case ran first in a new process, and its shrunk form."""

    confirmed: HuntFailure
    shrunk: HuntFailure


@dataclass(frozen=True)
class SearchTask:
    """Runs quick checks of random cases in every environment, and reports every second.

    It ends after `seconds`, or after `cases` cases if that is given.
    """

    seed: str
    kind: DeviceKind
    pinned: Mapping[str, AxisValues]
    seconds: float
    cases: int | None

    def __call__(self, worker: Worker) -> Iterator[SearchReport]:
        generator = CaseGenerator(self.seed, self.kind, self.pinned, worker.processes[0].axes)
        reported_at = time.monotonic()
        deadline, remaining = reported_at + self.seconds, self.cases or math.inf
        upcoming: list[RandomCase] = []

        def draw_ahead() -> None:
            upcoming.extend(generator.draw() for _ in range(_BATCH_SIZE[self.kind] - len(upcoming)))

        draw_ahead()
        report = SearchReport(HuntCounts(), [])
        while remaining and time.monotonic() < deadline:
            batch, upcoming[:] = upcoming[: int(min(remaining, len(upcoming)))], []
            remaining -= len(batch)
            report.tally.drawn += len(batch)
            for process in worker.processes:
                cases = [draw.case for draw in batch]
                replies = _quick_check(process, cases, draw_ahead, deadline)
                for draw, reply in zip(batch, replies, strict=False):
                    _record(report, process, draw.case, reply)
                    if reply.kernels:
                        generator.record_kernel(draw, _kernel_names(reply))
            if time.monotonic() - reported_at >= _REPORT_SECONDS:
                yield report
                report, reported_at = SearchReport(HuntCounts(), []), time.monotonic()
        yield report


@dataclass(frozen=True)
class ShrinkTask:
    """Confirms and shrinks one failure of each group, and yields it with the group's key.

    A group in which no failure recurs yields nothing.
    """

    groups: Mapping[int, Sequence[HuntFailure]]
    """Each group has a few failures with the same signature, smallest first."""

    def __call__(self, worker: Worker) -> Iterator[tuple[int, ShrunkFailure]]:
        processes = {process.environment: process for process in worker.processes}
        seconds = min(_SHRINKING_SECONDS, _TOTAL_SHRINKING_SECONDS / len(self.groups))
        for number, group in self.groups.items():
            process = processes[group[0].fingerprint.environment]
            if confirmed := _confirm(process, group):
                yield number, ShrunkFailure(confirmed, _shrink_failure(process, confirmed, seconds))


def _confirm(process: MeasuringProcess, group: Sequence[HuntFailure]) -> HuntFailure | None:
    """Return the first failure of the group that recurs in a new process, or None."""
    for failure in group:
        process.stop()
        for _ in range(_CONFIRMATION_ATTEMPTS):
            if again := _run_again(process, failure.case):
                return again
    return None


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
    return _hunt_failure(process, case, _quick_check(process, [case])[0])


def _quick_check(
    process: MeasuringProcess,
    cases: Sequence[Case],
    while_waiting: Callable[[], object] = lambda: None,
    deadline: float = math.inf,
) -> list[Reply]:
    """Run a quick check of each case, and return the replies in order.

    A failure ends a batch, and the remaining cases are sent again unless `deadline` has passed.
    Only then are there fewer replies than cases.
    """
    replies: list[Reply] = []
    while len(replies) < len(cases) and not (replies and time.monotonic() > deadline):
        unanswered = cases[len(replies) :]
        try:
            reply_batch = process.ask(
                RequestBatch(tuple(map(QuickCheck, unanswered))), while_waiting
            )
        except ProcessKilled as killed:
            reply_batch = ReplyBatch((Reply(Failure(Status.CRASH, str(killed))),), killed.position)
        # A process that crashes loses its replies to the earlier cases, so those are run again.
        replies += [*_quick_check(process, unanswered[: reply_batch.first]), *reply_batch.replies]
    return replies


def _record(report: SearchReport, process: MeasuringProcess, case: Case, reply: Reply) -> None:
    """Add the outcome of one quick check to the report."""
    key = CoverageKey(process.environment, case.backend, case.dtype)
    failure = _hunt_failure(process, case, reply)
    (report.tally.checked if failure or not reply.failure else report.tally.not_run)[key] += 1
    names = {kernel.name for kernel in reply.kernels} - _NON_KERNEL_NODES
    report.tally.kernels.update((key, name) for name in names)
    if failure:
        report.sightings.append(failure)


def _hunt_failure(process: MeasuringProcess, case: Case, reply: Reply) -> HuntFailure | None:
    """Return the reply as a hunt failure, or None if the case passed or could not run."""
    if not reply.failure or reply.failure.status not in FAILING:
        return None
    return HuntFailure(
        case, process.fingerprints[case.backend], reply.failure, _kernel_names(reply) or None
    )


def _kernel_names(reply: Reply) -> str:
    """Return the names of the reply's kernels as one string, which is empty if there are none."""
    return " + ".join(kernel.name for kernel in reply.kernels)
