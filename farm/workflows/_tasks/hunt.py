"""A hunt's two errands on a card: searching, and pursuing what was seen."""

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
from farm.spec.axis_values import AxisValues
from farm.spec.fuzzing.random_cases import CaseGenerator, RandomCase
from farm.spec.fuzzing.shrinking import shrink
from farm.worker.process import MeasuringProcess, ProcessKilled
from farm.worker.worker import Worker

__all__ = ["SearchReport", "SearchTask", "ShrinkTask", "ShrunkFailure"]

# Cases in one request. What they reach steers the batch after next, which is drawn meanwhile.
_BATCH = {"gpu": 32, "cpu": 8}
_REPORT_SECONDS = 1.0

# A race may spare a case many times over.
_CONFIRMING_TRIES = 10

# For one finding, and for all of a card's.
_SHRINKING_SECONDS = 15.0
_ALL_SHRINKING_SECONDS = 120.0

# Graphs hold these besides kernels.
_NO_KERNELS = {"memset", "memcpy", "mem_alloc", "mem_free", "empty"}


class SearchReport(NamedTuple):
    """Since the last report."""

    tally: HuntCounts
    sightings: list[HuntFailure]


class ShrunkFailure(NamedTuple):
    """A failure that came again as the first case of a new process, and what it shrank to."""

    confirmed: HuntFailure
    shrunk: HuntFailure


@dataclass(frozen=True)
class SearchTask:
    seed: str
    kind: DeviceKind
    pinned: Mapping[str, AxisValues]
    seconds: float
    cases: int | None

    def __call__(self, worker: Worker) -> Iterator[SearchReport]:
        draws = CaseGenerator(self.seed, self.kind, self.pinned, worker.processes[0].axes)
        reported = time.monotonic()
        deadline, left = reported + self.seconds, self.cases or math.inf
        coming: list[RandomCase] = []

        def draw_ahead() -> None:
            coming.extend(draws.draw() for _ in range(_BATCH[self.kind] - len(coming)))

        draw_ahead()
        seen = SearchReport(HuntCounts(), [])
        while left and time.monotonic() < deadline:
            batch, coming[:] = coming[: int(min(left, len(coming)))], []
            left -= len(batch)
            seen.tally.drawn += len(batch)
            for process in worker.processes:
                cases = [draw.case for draw in batch]
                replies = _screen(process, cases, draw_ahead, deadline)
                for draw, reply in zip(batch, replies, strict=False):
                    _note(seen, process, draw.case, reply)
                    if reply.kernels:
                        draws.reached(draw, _kernel(reply))
            if time.monotonic() - reported >= _REPORT_SECONDS:
                yield seen
                seen, reported = SearchReport(HuntCounts(), []), time.monotonic()
        yield seen


@dataclass(frozen=True)
class ShrinkTask:
    groups: Mapping[int, Sequence[HuntFailure]]
    """Each has a few of one signature, the smallest first."""

    def __call__(self, worker: Worker) -> Iterator[tuple[int, ShrunkFailure]]:
        processes = {process.environment: process for process in worker.processes}
        seconds = min(_SHRINKING_SECONDS, _ALL_SHRINKING_SECONDS / len(self.groups))
        for number, group in self.groups.items():
            process = processes[group[0].fingerprint.environment]
            if confirmed := _confirm(process, group):
                yield number, ShrunkFailure(confirmed, _shrunk(process, confirmed, seconds))


def _confirm(process: MeasuringProcess, group: Sequence[HuntFailure]) -> HuntFailure | None:
    for sighting in group:
        process.stop()
        for _ in range(_CONFIRMING_TRIES):
            if again := _failure_of(process, sighting.case):
                return again
    return None


def _shrunk(process: MeasuringProcess, sighting: HuntFailure, seconds: float) -> HuntFailure:
    """It keeps its check and its kernel, or it might turn into another fault."""
    deadline, found = time.monotonic() + seconds, {sighting.case: sighting}

    def still_fails(case: Case) -> bool:
        again = _failure_of(process, case) if time.monotonic() < deadline else None
        if again and again.signature == sighting.signature:
            found[case] = again
        return case in found

    return found[shrink(sighting.case, still_fails)]


def _failure_of(process: MeasuringProcess, case: Case) -> HuntFailure | None:
    return _sighting(process, case, _screen(process, [case])[0])


def _screen(
    process: MeasuringProcess,
    cases: Sequence[Case],
    meanwhile: Callable[[], object] = lambda: None,
    deadline: float = math.inf,
) -> list[Reply]:
    """A reply for each case, unless the deadline passes between two that fail."""
    replies: list[Reply] = []
    while len(replies) < len(cases) and not (replies and time.monotonic() > deadline):
        rest = cases[len(replies) :]
        try:
            answers = process.ask(RequestBatch(tuple(map(QuickCheck, rest))), meanwhile)
        except ProcessKilled as killed:
            answers = ReplyBatch((Reply(Failure(Status.CRASH, str(killed))),), killed.position)
        replies += [*_screen(process, rest[: answers.first]), *answers.replies]
    return replies


def _note(seen: SearchReport, process: MeasuringProcess, case: Case, reply: Reply) -> None:
    ground = CoverageKey(process.environment, case.backend, case.dtype)
    sighting = _sighting(process, case, reply)
    (seen.tally.checked if sighting or not reply.failure else seen.tally.not_run)[ground] += 1
    names = {kernel.name for kernel in reply.kernels} - _NO_KERNELS
    seen.tally.kernels.update((ground, name) for name in names)
    if sighting:
        seen.sightings.append(sighting)


def _sighting(process: MeasuringProcess, case: Case, reply: Reply) -> HuntFailure | None:
    if not reply.failure or reply.failure.status not in FAILING:
        return None
    return HuntFailure(
        case, process.fingerprints[case.backend], reply.failure, _kernel(reply) or None
    )


def _kernel(reply: Reply) -> str:
    return " + ".join(kernel.name for kernel in reply.kernels)
