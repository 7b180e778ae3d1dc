"""The search for cases that are slower in an environment than in the first one."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from farm.analysis.search.failure_groups import slowdown_waiver
from farm.model.case import Case
from farm.model.protocol.messages import Identify, Screen
from farm.model.run.hunt import Slowdown
from farm.spec.fuzzing.case_source import CaseSource, RandomCase
from farm.spec.fuzzing.regions import RegionSearch, SlowRegion
from farm.worker.process import MeasuringProcess
from farm.worker.worker import Worker
from farm.workflows._tasks.requests import (
    REPORT_SECONDS,
    SearchReport,
    ask_all,
    kernel_text,
    was_refused,
)
from farm.workflows._tasks.screening import Contender, screen_pair
from farm.workflows._tasks.search_space import SearchSpace

__all__ = ["SlowdownSearch"]

# A batch is timed in one environment and then in the next. All but one of its cases have different
# kernels, if enough such cases are known. The rest find slowdowns of unchanged kernels.
_BATCH_SIZE = 8
# Looking for different kernels gets at most this share of the time, in batches of this size.
_IDENTIFYING_SHARE, _IDENTIFIED_AT_ONCE = 0.5, 32

# The limits for examining the suspects: in all, and for the climb from one.
_EXAMINING_SECONDS, _CLIMBING_SECONDS = 30.0, 3.0
_MAX_REGIONS, _MAX_GAINS = 8, 3


class _Suspect(NamedTuple):
    draw: RandomCase
    process: MeasuringProcess
    screened: Slowdown


@dataclass(frozen=True)
class SlowdownSearch:
    """Screens random cases, and then finds the region of each of the worst.

    Its slowdowns are only suspects: the search selects for noise, so they need a confirmation.
    """

    space: SearchSpace
    least_ratio: float
    """A smaller ratio of screening times, or its inverse, is ignored."""

    def __call__(self, worker: Worker) -> Iterator[SearchReport]:
        source = self.space.source(worker, timed=True)
        screener = _Screener(worker, source, self.space, self.least_ratio)
        yield from screener.run()
        if suspects := sorted(screener.suspects, key=lambda each: -each.screened.ratio):
            yield SearchReport(examining=True)
            # A process can be a little faster or slower than another for its whole life.
            worker.start()
            deadline, base = time.monotonic() + _EXAMINING_SECONDS, worker.processes[0]
            slower = [each for each in suspects if each.screened.ratio > 1]
            faster = [each for each in reversed(suspects) if each.screened.ratio < 1]
            yield SearchReport(slowdowns=self._gains(faster, base), examining=True)
            yield from self._slow_regions(slower, source, base, deadline)

    def _gains(self, suspects: list[_Suspect], base: MeasuringProcess) -> list[Slowdown]:
        """Return the largest gains, each with other kernels or another dtype."""
        largest: dict[object, _Suspect] = {}
        for each in suspects:
            largest.setdefault((_kernels_of(each.screened), each.draw.case.dtype), each)
        again = (_pair(x.process, base, x.draw.case) for x in list(largest.values())[:_MAX_GAINS])
        return [each for each in again if each and each.ratio < 1 / self.least_ratio]

    def _slow_regions(
        self, suspects: list[_Suspect], source: CaseSource, base: MeasuringProcess, deadline: float
    ) -> Iterator[SearchReport]:
        """Examine the suspects, worst first. Each region removes the suspects that it explains."""
        regions = 0
        while suspects and regions < _MAX_REGIONS and time.monotonic() < deadline:
            (draw, process, screened), *suspects = suspects
            pair = partial(_pair, process, base)
            if not (first := pair(draw.case)) or first.ratio < self.least_ratio:
                continue
            search = RegionSearch(
                source, draw, partial(self._ratio, process, base), self.least_ratio
            )
            worst = search.climb(draw.case, time.monotonic() + _CLIMBING_SECONDS)
            region, found = search.region(worst), pair(worst) or first
            others = [each for each in suspects if not _explains(region, screened, each.screened)]
            count, suspects, regions = 1 + len(suspects) - len(others), others, regions + 1
            found = replace(found, count=count, region=region.text, drawn=draw.case)
            yield SearchReport(slowdowns=[found], examining=True)
        yield SearchReport(unexamined=len(suspects), examining=True)

    def _ratio(self, process: MeasuringProcess, base: MeasuringProcess, case: Case) -> float | None:
        """Return the case's ratio. A waived slowdown counts as none, so searches avoid it."""
        if not (pair := _pair(process, base, case)):
            return None
        return 1.0 if slowdown_waiver(self.space.issues, pair) else pair.ratio


class _Screener:
    """Draws cases and times each once per environment. It keeps those that differ again."""

    def __init__(
        self, worker: Worker, source: CaseSource, space: SearchSpace, least_ratio: float
    ) -> None:
        self._processes, self._source, self._least_ratio = worker.processes, source, least_ratio
        self._remaining, self._started_at = space.cases, time.monotonic()
        self._issues, self._deadline = space.issues, self._started_at + space.seconds
        self._identifying_s, self._report = 0.0, SearchReport()
        self._different: deque[RandomCase] = deque()
        self._same: deque[RandomCase] = deque(maxlen=_IDENTIFIED_AT_ONCE)
        self.suspects: list[_Suspect] = []

    def run(self) -> Iterator[SearchReport]:
        reported_at = self._started_at
        while (self._remaining or self._different or self._same) and (
            now := time.monotonic()
        ) < self._deadline:
            has_time = self._identifying_s <= _IDENTIFYING_SHARE * (now - self._started_at)
            needs_cases = self._remaining and len(self._different) < _BATCH_SIZE
            if self._source.kind == "gpu" and has_time and needs_cases:
                self._identify(self._draw(_IDENTIFIED_AT_ONCE))
                self._identifying_s += time.monotonic() - now
            else:
                self._screen(self._next_batch())
            if time.monotonic() - reported_at >= REPORT_SECONDS:
                yield self._report
                self._report, reported_at = SearchReport(), time.monotonic()
        yield self._report

    def _draw(self, most: int) -> list[RandomCase]:
        count = int(min(most, self._remaining))
        self._remaining -= count
        self._report.tally.drawn += count
        return [self._source.draw() for _ in range(count)]

    def _next_batch(self) -> list[RandomCase]:
        batch = [
            self._different.popleft() for _ in range(min(len(self._different), _BATCH_SIZE - 1))
        ]
        batch += [self._same.pop() for _ in range(min(len(self._same), _BATCH_SIZE - len(batch)))]
        return batch + self._draw(_BATCH_SIZE - len(batch))

    def _identify(self, draws: list[RandomCase]) -> None:
        """Queue the cases for which the environments choose different kernels."""
        requests = [Identify(draw.case) for draw in draws]
        replies = (ask_all(process, requests, self._deadline) for process in self._processes)
        for draw, *of_case in zip(draws, *replies, strict=False):
            self._source.refusals.record(draw.case, refused := any(map(was_refused, of_case)))
            choices = {(each.algorithm, each.kernels, bool(each.failure)) for each in of_case}
            if not refused:
                (self._different if len(choices) > 1 else self._same).append(draw)
                self._report.identified += 1
                self._report.different += len(choices) > 1

    def _screen(self, draws: list[RandomCase]) -> None:
        base, *candidates = self._processes
        requests = [Screen(draw.case) for draw in draws]
        first = ask_all(base, requests, self._deadline)
        others = (ask_all(process, requests[: len(first)]) for process in candidates)
        for draw, old, *news in zip(draws, first, *others, strict=False):
            self._source.refusals.record(draw.case, all(map(was_refused, news)) or was_refused(old))
            self._report.record(base, draw.case, old)
            for process, new in zip(candidates, news, strict=True):
                self._report.record(process, draw.case, new)
                if not (new.screened_us and old.screened_us):
                    continue
                # Slowdowns cluster where the choice of kernel has changed, so draw more of those.
                if new.kernels != old.kernels:
                    self._source.record_kernels(draw, [f"{kernel_text(old)} {kernel_text(new)}"])
                if self._stands_out(new.screened_us / old.screened_us):
                    again = _pair(process, base, draw.case)
                    if again and self._stands_out(again.ratio):
                        self._keep(_Suspect(draw, process, again))

    def _keep(self, suspect: _Suspect) -> None:
        if reason := slowdown_waiver(self._issues, suspect.screened):
            self._report.waived[reason] += 1
        else:
            self.suspects.append(suspect)

    def _stands_out(self, ratio: float) -> bool:
        return max(ratio, 1 / ratio) > self._least_ratio


def _pair(process: MeasuringProcess, base: MeasuringProcess, case: Case) -> Slowdown | None:
    return screen_pair(Contender(process, case), Contender(base, case))


def _kernels_of(slowdown: Slowdown) -> tuple[str | None, str | None]:
    return slowdown.base_kernel, slowdown.kernel


def _explains(region: SlowRegion, examined: Slowdown, other: Slowdown) -> bool:
    """Return whether another suspect is in the region, or has the same change of kernel."""
    same_change = _kernels_of(other) == _kernels_of(examined) and other.kernel != other.base_kernel
    return other.fingerprint == examined.fingerprint and (same_change or region.has(other.case))
