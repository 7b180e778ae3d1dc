"""Starts a measuring process, sends it requests, and recovers when it crashes or hangs."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from farm.model.case import MAX_EARLIER_CALLS, Case
from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.protocol.messages import (
    Aborted,
    Accepted,
    Activate,
    Ready,
    Refused,
    Reply,
    ReplyBatch,
    RequestBatch,
    Start,
    repeats_earlier_calls,
)
from farm.model.protocol.shared_progress import GUARD_PAGE_STAGE, SharedProgress
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.host import host_name
from farm.model.run.result import FAILING, Check, Failure, Status
from farm.model.run.software import Software, same_software
from farm.model.text import on_one_line, quoted
from farm.worker.child import Child
from farm.worker.install.environment import install_environment
from farm.worker.redaction import Redactor

__all__ = ["ENDS_PROCESS", "MAX_KILLS", "MeasuringProcess", "ProcessKilled"]

# After a case ends with one of these statuses, its measuring process is replaced.
ENDS_PROCESS = (Status.CRASH, Status.TIMEOUT)

# The limits for loading the libraries and for gemm-farm's own work, which the case's timeout does
# not cover. On a CPU, the reference of a large case can take an hour.
_START_SECONDS = 300
_OWN_WORK_SECONDS = 3600

_POLL_SECONDS = 0.1

# An idle process accepts a batch well within this time, even on a machine that is swapping.
_ACCEPT_SECONDS = 60

# This many kills in one case, or in one start, are not a coincidence. The library is probably
# exhausting the host's memory.
MAX_KILLS = 3

_PYTHON_ADVICE = " (its `python` must be 3.11 or newer, with numpy and ml-dtypes)"


class ProcessKilled(Exception):
    """The measuring process was killed from outside, which is not a failure of its case."""

    def __init__(self, cause: str, position: int = 0) -> None:
        super().__init__(cause)
        self.position = position
        """The position in its batch of the request that was running."""


class MeasuringProcess:
    """The worker's handle on the measuring process of one environment.

    After a crash or a hang, the next request starts a new process.
    """

    def __init__(self, start: Start, bundle: bytes | None = None) -> None:
        self.environment = start.environment.name
        self.fingerprints: dict[str, Fingerprint] = {}
        self.axes: dict[str, frozenset[str]] = {}
        """The axes that each backend supports."""
        self._start, self._bundle, self._progress = start, bundle, SharedProgress()
        self.keeps_spare = False
        """Whether the next process is started ahead of need. It waits without using the device."""
        self._child: Child | None = None
        self._spare: Child | None = None
        self._was_spare = False
        self._redactor = Redactor(start.environment.secrets)
        self._recent: deque[Case] = deque(maxlen=MAX_EARLIER_CALLS)

    def twin(self, fraction: float) -> "MeasuringProcess":
        """Return a handle for another process like this one, with a fraction of its memory."""
        other = MeasuringProcess(self._start, self._bundle)
        other.set_memory_share(self._start.memory_share * fraction)
        other.fingerprints, other.axes = self.fingerprints, self.axes
        return other

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.is_running

    def set_memory_share(self, share: float) -> None:
        """Set the fraction of the device's memory that the next process may allocate."""
        self._start = replace(self._start, memory_share=share)

    def install(self) -> None:
        """Install the environment's software and the job's own kernels, unless they are cached."""
        try:
            self._start = install_environment(self._start, self._bundle)
        except UserError as error:
            raise self._start_error(self._redactor.redact(str(error))) from None

    def spawn(self) -> None:
        """Start the process without waiting for it, so that several can load at the same time."""
        try:
            child = self._spare or Child(self._start, self._progress.descriptor)
        except UserError as error:
            raise self._start_error(str(error)) from None
        self._child, self._spare, self._was_spare = child, None, child is self._spare
        child.tell(Activate(self._start.memory_share))
        if self.keeps_spare:
            with suppress(UserError, OSError):  # The next start reports this, if there is one.
                self._spare = Child(self._start, self._progress.descriptor)

    def await_ready(self, kills: int = 0) -> None:
        """Wait until the process has loaded its environment, and record its fingerprints.

        A process that is killed from outside while it loads is started again, and `kills` counts
        those kills. If loading fails, this raises UserError on the first start and Unfit on a
        restart. It also raises Unfit if a restart loads different software.
        """
        try:
            answer = self._receive(_START_SECONDS)
        except (EOFError, OSError):
            child = self._active
            cause = f"its process {child.cause_of_death()} while loading"
            cause += child.last_output(self._redactor)
            if child.was_killed and kills + 1 < MAX_KILLS:
                self.close()
                self.spawn()
                return self.await_ready(kills + 1)
            answer = Refused(cause + _PYTHON_ADVICE * self._start.environment.has_own_python)
        if not isinstance(answer, Ready):
            self.close()
            # Whatever happened to a spare while it waited need not happen to a new process.
            if self._was_spare:
                self.spawn()
                return self.await_ready(kills)
            reason = answer.reason if isinstance(answer, Refused) else "loading it timed out"
            raise self._start_error(on_one_line(self._redactor.redact(reason)))
        if self.fingerprints and not same_software(
            _software(self.fingerprints), _software(answer.fingerprints)
        ):
            self.close()
            raise Unfit(f"environment {quoted(self.environment)} changed during the run")
        self.fingerprints, self.axes = answer.fingerprints, answer.axes

    def ask(self, batch: RequestBatch) -> ReplyBatch:
        """Send a batch of requests, and return the replies to at least one of them.

        It starts a new process if necessary. A crash or a timeout is returned as a reply. Raises
        ProcessKilled if the process is killed from outside.

        A request that starts with earlier calls gets a process of its own, so that those are its
        only earlier calls, and so that they cannot affect another case.
        """
        shared = tuple(takewhile(lambda each: not repeats_earlier_calls(each), batch.requests))
        batch = replace(batch, requests=shared or batch.requests[:1])
        if self._recent and not shared:
            self.stop()
        if self._child is None or not self._send_batch(batch):
            self.stop()
            self.spawn()
            self.await_ready()
            if not self._send_batch(batch):
                raise Unfit(f"environment {quoted(self.environment)} has stopped responding")
        try:
            received = self._await_replies()
            reply_batch = replace(received, replies=tuple(map(self._cleaned, received.replies)))
        except (EOFError, OSError):
            child = self._active
            cause = f"the process {child.cause_of_death()} during {self._progress.stage}"
            if child.was_killed:
                self.stop()
                raise ProcessKilled(cause, self._progress.position) from None
            check = Check.GUARD_PAGE if self._progress.stage.startswith(GUARD_PAGE_STAGE) else None
            crash = Failure(Status.CRASH, cause + child.last_output(self._redactor), check)
            reply_batch = ReplyBatch((Reply(crash),), self._progress.position)
        reply_batch = self._with_recent_calls(batch, reply_batch)
        failure = reply_batch.replies[-1].failure
        # The sanitizer stops reporting after a number of errors, which one kernel can exceed.
        ended = failure and (failure.status in ENDS_PROCESS or failure.check == Check.MEMCHECK)
        if ended or not shared:
            self.stop()
        return reply_batch

    def stop(self) -> None:
        """Kill the process and any processes that it forked. It is safe to call this twice."""
        if self._child:
            self._child.kill()
        self._child = None
        self._recent.clear()

    def close(self) -> None:
        """Stop the process and its spare."""
        self.stop()
        if self._spare:
            self._spare.kill()
        self._spare = None

    @property
    def _active(self) -> Child:
        assert self._child
        return self._child

    def _with_recent_calls(self, batch: RequestBatch, received: ReplyBatch) -> ReplyBatch:
        """Remember the cases that the process has run. If the last one failed, add them to it."""
        *replies, last = received.replies
        lost = [Reply()] * received.first
        for request, reply in zip(batch.requests, (*lost, *received.replies), strict=False):
            if reply.failure and reply.failure.status in FAILING:
                last = replace(last, recent_calls=tuple(self._recent))
            if not reply.failure or reply.failure.status in FAILING:
                self._recent.append(request.case)
        return replace(received, replies=(*replies, last))

    def _cleaned(self, reply: Reply) -> Reply:
        """Return the reply with its failure message on one line, and without the values of `env`.

        A list of wrong elements has no secrets, and its numbers must stay as they are.
        """
        failure = reply.failure
        if not failure or failure.wrong_count:
            return reply
        message = on_one_line(self._redactor.redact(failure.message))
        return replace(reply, failure=replace(failure, message=message))

    @property
    def _place(self) -> str:
        return f"environment {quoted(self.environment)} on {host_name()}"

    def _start_error(self, reason: str) -> Exception:
        """Return the error for a failed start: UserError on the first start, and Unfit later."""
        if self.fingerprints:
            return Unfit(f"{self._place} failed to restart: {reason}")
        return UserError(f"{self._place}: {reason}")

    def _send_batch(self, batch: RequestBatch) -> bool:
        """Send the batch, and return whether the process accepted it.

        No case is to blame for a process that died or hung before it accepted the batch.
        """
        self._progress.reset()
        try:
            self._active.connection.send(batch)
            return isinstance(self._receive(_ACCEPT_SECONDS), Accepted)
        except (EOFError, OSError):
            return False

    def _await_replies(self) -> ReplyBatch:
        """Wait for the replies, and enforce the timeouts. Raises EOFError if the process dies."""
        timeout_s, progress = self._start.settings.timeout_s, self._progress
        compile_timeout_s = self._start.settings.compile_timeout_s
        position, deadline = -1, 0.0
        while True:
            reply_batch = self._receive(_POLL_SECONDS)
            if isinstance(reply_batch, ReplyBatch):
                *earlier, last = reply_batch.replies
                if last.failure or last.library_s <= timeout_s:
                    return reply_batch
                return replace(reply_batch, replies=(*earlier, self._timeout(timeout_s)))
            if isinstance(reply_batch, Refused):
                raise Unfit(f"{self._place}: {self._redactor.redact(reply_batch.reason)}")
            # Check for an exit too, because a process that the library forked would keep the
            # connection open.
            if not self._active.is_running and not self._active.connection.poll():
                raise EOFError
            if progress.seconds > timeout_s:
                return ReplyBatch((self._timeout(timeout_s),), progress.position)
            if progress.compile_seconds > compile_timeout_s:
                timeout = self._timeout(compile_timeout_s, " of compiling (compile_timeout_s)")
                timeout = replace(timeout, compile_s=compile_timeout_s)
                return ReplyBatch((timeout,), progress.position)
            if progress.position != position:
                position = progress.position
                deadline = time.monotonic() + timeout_s + compile_timeout_s + _OWN_WORK_SECONDS
            if time.monotonic() > deadline:
                return ReplyBatch((self._timeout(_OWN_WORK_SECONDS),), position)

    def _timeout(self, seconds: float, activity: str = "") -> Reply:
        message = f"timed out after {seconds:g} s{activity} during {self._progress.stage}"
        return Reply(Failure(Status.TIMEOUT, message))

    def _receive(self, seconds: float) -> object:
        """Return the next message, or None if none arrives within `seconds`."""
        if not self._active.connection.poll(seconds):
            return None
        message = self._active.connection.recv()
        if isinstance(message, Aborted):
            self.stop()
            trace = self._redactor.redact(message.traceback)
            raise Incomplete(f"gemm-farm itself failed, not the library:\n{trace}")
        return message


def _software(fingerprints: dict[str, Fingerprint]) -> dict[str, Software]:
    return {backend: each.software for backend, each in fingerprints.items()}
