"""The search of a hunt for faults: quick checks of random cases in every environment."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from farm.model.protocol.messages import QuickCheck, Reply
from farm.model.run.hunt import CoverageKey
from farm.spec.fuzzing.case_source import CaseSource, RandomCase
from farm.worker.lanes import default_lane_count, open_lanes
from farm.worker.process import MeasuringProcess
from farm.worker.worker import Worker
from farm.workflows._tasks.requests import REPORT_SECONDS, SearchReport, ask_all, was_refused
from farm.workflows._tasks.search_space import SearchSpace

__all__ = ["FaultSearch"]

_BATCH_SIZE = {"gpu": 16, "cpu": 8}
# This many batches are drawn ahead. Their replies are used in order, so the draws depend neither on
# the number of lanes nor on which lane is faster. One slow case must not leave the others idle.
_BATCHES_AHEAD = {"gpu": 96, "cpu": 2}

# The pass with special values doubles the cost of a check, so one in this many cases gets it.
_SPECIAL_VALUES_PERIOD = {"gpu": 8, "cpu": 1}

# For each environment, the replies to a batch.
_Replies = list[list[Reply]]


@dataclass(frozen=True)
class FaultSearch:
    """Checks random cases, and reports every second."""

    space: SearchSpace
    lanes: int | None
    """The number of measuring processes per environment, or None to choose it for the device."""

    def __call__(self, worker: Worker) -> Iterator[SearchReport]:
        source, kind, remaining = self.space.source(worker), self.space.kind, self.space.cases
        report, reported_at = SearchReport(), time.monotonic()
        deadline = reported_at + self.space.seconds
        running: deque[tuple[list[RandomCase], Future[_Replies]]] = deque()
        with open_lanes(worker, self.lanes or default_lane_count(worker)) as lanes:
            while running or (remaining and time.monotonic() < deadline):
                if (
                    remaining
                    and len(running) < _BATCHES_AHEAD[kind]
                    and time.monotonic() < deadline
                ):
                    draws = [source.draw() for _ in range(int(min(remaining, _BATCH_SIZE[kind])))]
                    remaining -= len(draws)
                    requests = [
                        QuickCheck(draw.case, not number % _SPECIAL_VALUES_PERIOD[kind])
                        for number, draw in enumerate(draws)
                    ]
                    running.append((draws, lanes.submit(partial(_check, requests, deadline))))
                    continue
                draws, replies = running.popleft()
                _record(report, source, worker.processes, draws, replies.result())
                if time.monotonic() - reported_at >= REPORT_SECONDS:
                    yield report
                    report, reported_at = SearchReport(), time.monotonic()
            # This is reported first, so that the time to end the processes is not search time.
            yield report


def _check(
    requests: Sequence[QuickCheck], deadline: float, processes: Sequence[MeasuringProcess]
) -> _Replies:
    """Send the requests to each environment. All get those that the first one had time for."""
    first = ask_all(processes[0], requests, deadline)
    return [first, *(ask_all(process, requests[: len(first)]) for process in processes[1:])]


def _record(
    report: SearchReport,
    source: CaseSource,
    processes: Sequence[MeasuringProcess],
    draws: Sequence[RandomCase],
    replies: _Replies,
) -> None:
    """Add the replies to the report, and let them steer later draws."""
    for draw, *of_case in zip(draws, *replies, strict=False):
        case = draw.case
        report.tally.drawn += 1
        source.refusals.record(case, all(map(was_refused, of_case)))
        for process, reply in zip(processes, of_case, strict=True):
            drafts = source.record_kernels(draw, report.record(process, case, reply))
            key = CoverageKey(process.environment, case.backend, case.dtype)
            report.drafts |= {(key, kernel): text for kernel, text in drafts.items()}
