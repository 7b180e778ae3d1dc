"""Sends the requests of one case in one environment, and collects the replies into a result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm.devices.health import HealthMonitor
from farm.model.case import Case
from farm.model.protocol.messages import Reply, ReplyBatch, Request, RequestBatch, TimeReplicate
from farm.model.run.attempt import LOST, Attempt, Purpose
from farm.model.run.result import Failure, Result, Status
from farm.worker.process import MAX_KILLS, MeasuringProcess, ProcessKilled

__all__ = ["CaseRun", "PendingRequest", "RequestSender"]

# A measuring process starts no more requests of a batch after this long. It is much longer than the
# millisecond that a message takes, and shorter than another process takes to start on the GPU.
_BATCH_SECONDS = 0.2


@dataclass
class CaseRun:
    """One case in one environment, with its result so far."""

    process: MeasuringProcess
    result: Result
    sender: "RequestSender"
    library_s: float = 0.0
    """The time that the case has spent in the library, which counts toward its timeout."""
    last_reply: Reply = Reply()  # noqa: RUF009 (frozen)

    def replicate_request(self, case: Case, number: int) -> TimeReplicate:
        """Return the request to time the replicate with this number."""
        verification, earlier = self.result.verification, self.result.replicates
        digest = verification.digest if verification else None
        return TimeReplicate(case, number, digest, earlier[-1].time_us if earlier else 0.0)

    def send(self, request: Request) -> None:
        """Send one request and record its reply. Does nothing if the case already has a failure."""
        if not self.result.failure:
            self.sender.send([(self, request)])

    def record(
        self, reply: Reply, wall_s: float, unix_time: float, other_processes: int | None
    ) -> None:
        """Merge a reply into the result. Its request took `wall_s`, and ended at `unix_time`."""
        self.last_reply, self.library_s, result = reply, reply.library_s, self.result
        counts = [each for each in (result.other_processes, other_processes) if each is not None]
        self.result = replace(
            result,
            failure=reply.failure,
            verification=reply.verification or result.verification,
            kernels=reply.kernels or result.kernels,
            replicates=result.replicates + ((reply.replicate,) if reply.replicate else ()),
            wall_s=result.wall_s + wall_s,
            compile_s=result.compile_s + reply.compile_s,
            other_processes=max(counts, default=None),
            algorithm=reply.algorithm or result.algorithm,
            unix_time=unix_time,
        )

    def record_kill(self, killed: ProcessKilled) -> Reply | None:
        """Record a lost attempt after the measuring process was killed from outside.

        Returns None if the request should be sent again, or a crash reply once the process has been
        killed `MAX_KILLS` times.
        """
        lost, fingerprint = self.result.attempts, self.result.fingerprint
        if len(lost) + 1 == MAX_KILLS:
            message = f"{killed}, {MAX_KILLS} times; is the host out of memory?"
            return Reply(Failure(Status.CRASH, message))
        assert fingerprint
        host, uuid = fingerprint.host, fingerprint.device.device_uuid
        attempt = Attempt(Purpose.FIRST, LOST, host, uuid, str(killed), time.time())
        self.result = replace(self.result, attempts=(*lost, attempt))
        return None


PendingRequest = tuple[CaseRun, Request]


@dataclass
class RequestSender:
    """Sends requests to the measuring processes of one device, and keeps their shared state."""

    processes: Sequence[MeasuringProcess]
    monitor: HealthMonitor | None = None
    cooled_at: float = 0.0
    """The monotonic time at which the device's cooldown ends."""

    def send(self, pending: Sequence[PendingRequest]) -> range:
        """Send requests in one batch, record the replies, and return the positions answered.

        The requests must belong to different cases in the same measuring process. The caller must
        send the unanswered requests again.
        """
        started = time.monotonic()
        batch = self._ask(pending)
        self.cooled_at = max(self.cooled_at, batch.cooled_at)
        replies = batch.replies
        own_processes = sum(process.is_running for process in self.processes)
        other_processes = self.monitor.others(own_processes) if self.monitor else None
        busy_s = sum(each.wall_s for each in replies)
        overhead_s = time.monotonic() - started - busy_s
        # The replies arrive together, but each request ended before the next one started.
        ended_at = time.time() - busy_s
        for position, reply in enumerate(replies, batch.first):
            wall_s = reply.wall_s + overhead_s / len(replies)
            ended_at += reply.wall_s
            pending[position][0].record(reply, wall_s, ended_at, other_processes)
        return range(batch.first, batch.first + len(replies))

    def _ask(self, pending: Sequence[PendingRequest]) -> ReplyBatch:
        """Send the batch, and send it again if the process is killed from outside."""
        runs, requests = zip(*pending, strict=True)
        spent = tuple(run.library_s for run in runs)
        process: MeasuringProcess = runs[0].process
        while True:
            try:
                return process.ask(RequestBatch(requests, spent, self.cooled_at, _BATCH_SECONDS))
            except ProcessKilled as killed:
                if reply := runs[killed.position].record_kill(killed):
                    return ReplyBatch((reply,), killed.position)
