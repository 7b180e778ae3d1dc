"""One case in one environment: the requests that it takes, gathered into a result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm.devices.cuda.health import HealthMonitor
from farm.model.case import Case
from farm.model.protocol.messages import Reply, ReplyBatch, Request, RequestBatch, TimeReplicate
from farm.model.run.attempt import LOST, Attempt, Purpose
from farm.model.run.result import Failure, Result, Status
from farm.worker.process import MOST_KILLS, MeasuringProcess, ProcessKilled

__all__ = ["CaseRun", "PendingRequest", "RequestSender"]

# Long beside a message's millisecond, and shorter than another process takes to start on the GPU.
_SERIES_SECONDS = 0.2


@dataclass
class CaseRun:
    process: MeasuringProcess
    result: Result
    sender: "RequestSender"
    library_s: float = 0.0
    """What it has used of its timeout."""
    last: Reply = Reply()  # noqa: RUF009 (frozen)

    def set_up(self, case: Case, number: int) -> TimeReplicate:
        verification, earlier = self.result.verification, self.result.replicates
        digest = verification.digest if verification else None
        return TimeReplicate(case, number, digest, earlier[-1].time_us if earlier else 0.0)

    def advance(self, request: Request) -> None:
        """Once a case has had a setback, nothing more is asked about it."""
        if not self.result.failure:
            self.sender.deliver([(self, request)])

    def record(self, reply: Reply, wall_s: float, others: int | None) -> None:
        self.last, self.library_s, result = reply, reply.library_s, self.result
        seen = [each for each in (result.other_processes, others) if each is not None]
        self.result = replace(
            result,
            failure=reply.failure,
            verification=reply.verification or result.verification,
            kernels=reply.kernels or result.kernels,
            replicates=result.replicates + ((reply.replicate,) if reply.replicate else ()),
            wall_s=result.wall_s + wall_s,
            other_processes=max(seen, default=None),
            algorithm=reply.algorithm or result.algorithm,
        )

    def lose(self, killed: ProcessKilled) -> Reply | None:
        """A reply, if its process has been killed too often for that to be chance."""
        lost, stack = self.result.attempts, self.result.fingerprint
        if len(lost) + 1 == MOST_KILLS:
            words = f"{killed}, {MOST_KILLS} times over; is the host out of memory?"
            return Reply(Failure(Status.CRASH, words))
        assert stack
        attempt = Attempt(Purpose.FIRST, LOST, stack.host, stack.device.device_uuid, str(killed))
        self.result = replace(self.result, attempts=(*lost, attempt))
        return None


PendingRequest = tuple[CaseRun, Request]


@dataclass
class RequestSender:
    """Takes requests to the processes of one device, and keeps what those have in common."""

    processes: Sequence[MeasuringProcess]
    monitor: HealthMonitor | None = None
    cooled_at: float = 0.0

    def deliver(self, steps: Sequence[PendingRequest]) -> range:
        """Steps of different trials in one process. Returns the positions of those now done."""
        began = time.monotonic()
        answers = self._ask(steps)
        self.cooled_at = max(self.cooled_at, answers.cooled_at)
        replies, ours = answers.replies, sum(process.is_running for process in self.processes)
        others = self.monitor.others(ours) if self.monitor else None
        share = (time.monotonic() - began - sum(each.wall_s for each in replies)) / len(replies)
        for position, reply in enumerate(replies, answers.first):
            steps[position][0].record(reply, reply.wall_s + share, others)
        return range(answers.first, answers.first + len(replies))

    def _ask(self, steps: Sequence[PendingRequest]) -> ReplyBatch:
        runs, requests = zip(*steps, strict=True)
        spent = tuple(run.library_s for run in runs)
        process: MeasuringProcess = runs[0].process
        while True:
            try:
                return process.ask(RequestBatch(requests, spent, self.cooled_at, _SERIES_SECONDS))
            except ProcessKilled as killed:
                if reply := runs[killed.position].lose(killed):
                    return ReplyBatch((reply,), killed.position)
