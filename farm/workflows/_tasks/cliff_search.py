"""The search for cliffs: cases that are much slower than a padded case, or another algorithm."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from farm.analysis.compare.times.speed import FALSE_ALARMS
from farm.analysis.run.tuning import confirmed_gain
from farm.analysis.search.failure_groups import slowdown_waiver
from farm.model.case import Case, Entry
from farm.model.protocol.messages import CountInstances, Reply, Screen, Verify
from farm.model.run.hunt import HuntFailure, Slowdown
from farm.model.run.result import FAILING, Result
from farm.spec.fuzzing.remedies import remedies
from farm.worker.case_run import CaseRun, RequestSender
from farm.worker.process import MeasuringProcess
from farm.worker.sweep import time_rivals
from farm.worker.worker import Worker
from farm.workflows._tasks.requests import REPORT_SECONDS, SearchReport, ask_all, was_refused
from farm.workflows._tasks.screening import Contender, screen_pair
from farm.workflows._tasks.search_space import SearchSpace

__all__ = ["CliffSearch"]

# A case is on a cliff if it takes this many times as long as its remedy.
_CLIFF_RATIO = 1.5
# A less intrusive remedy is preferred to the fastest unless it takes this many times as long.
_ALMOST_AS_FAST = 1.1
_MAX_CLIFFS = 10


@dataclass(frozen=True)
class CliffSearch:
    """Screens random cases and their remedies in one environment, and confirms the worst cliffs."""

    space: SearchSpace

    def __call__(self, worker: Worker) -> Iterator[SearchReport]:
        source, (process,) = self.space.source(worker, timed=True), worker.processes
        report, reported_at = SearchReport(), time.monotonic()
        deadline, remaining = reported_at + self.space.seconds, self.space.cases
        worst: dict[object, Slowdown] = {}
        while remaining and time.monotonic() < deadline:
            case, remaining = source.draw().case, remaining - 1
            (reply,) = ask_all(process, [Screen(case)])
            report.tally.drawn += 1
            report.record(process, case, reply)
            source.refusals.record(case, was_refused(reply))
            cliff = _cliff_at(process, case, reply, deadline)
            if reason := cliff and slowdown_waiver(self.space.issues, cliff):
                report.waived[reason] += 1
            elif cliff and cliff.remedy:
                key = case.backend, case.dtype, cliff.remedy.change
                other = worst.get(key, replace(cliff, count=0))
                worst[key] = replace(max(cliff, other, key=_ratio_of), count=other.count + 1)
            if time.monotonic() - reported_at >= REPORT_SECONDS:
                yield report
                report, reported_at = SearchReport(), time.monotonic()
        yield report
        if suspects := sorted(worst.values(), key=_ratio_of, reverse=True)[:_MAX_CLIFFS]:
            yield SearchReport(unexamined=len(worst) - len(suspects), examining=True)
            worker.start()
            yield from (_confirm(worker, each, FALSE_ALARMS / len(suspects)) for each in suspects)


def _ratio_of(cliff: Slowdown) -> float:
    return cliff.ratio


def _cliff_at(
    process: MeasuringProcess, case: Case, reply: Reply, deadline: float
) -> Slowdown | None:
    """Return the case with its best remedy if that is much faster twice in a row, or else None."""
    if not reply.screened_us:
        return None
    (count,) = ask_all(process, [CountInstances(case)])
    options = remedies(case, count.instances)
    replies = ask_all(process, [Screen(each.case) for each in options], deadline)
    times = {
        x: each.screened_us for x, each in zip(options, replies, strict=False) if each.screened_us
    }
    fastest = min(times.values(), default=reply.screened_us)
    if reply.screened_us < _CLIFF_RATIO * fastest:
        return None
    remedy = next(each for each, time_us in times.items() if time_us <= _ALMOST_AS_FAST * fastest)
    again = screen_pair(Contender(process, case), Contender(process, remedy.case))
    return replace(again, remedy=remedy) if again and again.ratio >= _CLIFF_RATIO else None


def _confirm(worker: Worker, cliff: Slowdown, alpha: float) -> SearchReport:
    """Verify the case and its remedy, and time new replicates of both, as a sweep does."""
    assert cliff.remedy
    (process,), sender = worker.processes, RequestSender(worker.processes)
    rivals = [
        (CaseRun(process, Result(Entry("", x), process.environment, cliff.fingerprint), sender), x)
        for x in (cliff.case, cliff.remedy.case)
    ]
    for run, case in rivals:
        run.send(Verify(case))
    slow, fast = time_rivals(rivals, worker.settings)
    report = SearchReport(examining=True)
    for run, case in rivals:
        if (failure := run.result.failure) and failure.status in FAILING:
            report.sightings.append(
                HuntFailure(case, cliff.fingerprint, failure, run.result.kernel)
            )
    both_pass = not any(run.result.failure for run, _ in rivals)
    if both_pass and confirmed_gain(slow, fast, alpha, _CLIFF_RATIO - 1):
        report.slowdowns.append(replace(cliff, time_us=median(slow), base_us=median(fast)))
    return report
