"""The actor's end of a child process: start it, ask it, and outlive it."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.protocol.messages import (
    Aborted,
    Accepted,
    Ready,
    Refused,
    Reply,
    ReplyBatch,
    RequestBatch,
    Start,
)
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.host import host_name
from farm.model.run.result import Failure, Status
from farm.model.run.settings import HIDDEN, Environment
from farm.model.run.software import Software, same_software
from farm.model.text import on_one_line, quoted
from farm.worker.package_cache import install, receive
from farm.worker.process_group import ProcessGroup

__all__ = ["ENDS_PROCESS", "MOST_KILLS", "MeasuringProcess", "ProcessKilled"]

ENDS_PROCESS = (Status.CRASH, Status.TIMEOUT)

_LAUNCHER = Path(__file__).parents[1] / "measure" / "process" / "launch.py"

# For loading libraries and for our own work, neither of which the case's timeout governs.
# The reference of a large case takes this long on a CPU.
_START_SECONDS = 300
_OWN_WORK_SECONDS = 3600

_LOOK_SECONDS = 0.1

# An idle process answers at once, even on a machine that is swapping.
_ACCEPT_SECONDS = 60

# A process that is stuck in a driver cannot be killed, and must not take the actor with it.
_KILL_SECONDS = 30
# A process that has closed its end is given this long to exit, so that its own status is seen.
_EXIT_SECONDS = 5

_LAST_WORDS_BYTES = 400
# Hiding shorter values of `env` would garble the text, and keep no secret.
_SHORTEST_SECRET = 4

# No fault of a library raises these: they come from a person, a scheduler or the kernel.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# So many at one place are no chance: the library is likely to be eating the host's memory.
MOST_KILLS = 3

_PYTHON_NEEDS = " (its `python` must be 3.11 or newer, with numpy and ml-dtypes)"

# Threads would contend with the other workers, and times would follow the host's core count.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"), "1"
)


class ProcessKilled(Exception):
    """The process was ended from outside, which says nothing about its case."""

    def __init__(self, cause: str, position: int = 0) -> None:
        super().__init__(cause)
        self.position = position
        """Of the request that it had in hand."""


class MeasuringProcess:
    """One environment. After a crash or a hang, the next request starts a new process."""

    def __init__(self, start: Start, bundle: bytes | None = None) -> None:
        self.environment = start.environment.name
        self.fingerprints: dict[str, Fingerprint] = {}
        self.axes: dict[str, frozenset[str]] = {}
        """Those that each backend honours."""
        self._start, self._bundle, self._progress = start, bundle, SharedProgress()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def install(self) -> None:
        """The environment's packages and the job's own kernels, unless this node has them."""
        environment = self._start.environment
        try:
            installed = {each: install(each, environment.wheels) for each in environment.packages}
            shipped = receive(self._bundle) if self._bundle else None
        except UserError as error:
            raise self._refusal(str(error)) from None
        self._start = replace(self._start, installed=installed, shipped=shipped)

    def spawn(self) -> None:
        """Returns at once, so that several children can load together."""
        environment = self._start.environment
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._group = ProcessGroup()
        with theirs:
            shared = theirs.fileno(), self._progress.descriptor
            arguments = map(str, (*shared, os.getpid()))
            python = environment.python or sys.executable
            try:
                self._process = subprocess.Popen(
                    # -P: the launcher's neighbours must not shadow the packages that it imports.
                    [python, "-P", str(_LAUNCHER), *arguments],
                    env=_variables(environment),
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    pass_fds=shared,
                    process_group=self._group.id,
                )
            except OSError as error:
                self._group.end()
                raise self._refusal(f"{python} cannot be run: {error.strerror}") from None
        self._connection: Connection = Connection(ours.detach())
        with suppress(OSError):  # If it has died already, `await_ready` says how.
            self._connection.send(self._start)

    def await_ready(self, kills: int = 0) -> None:
        try:
            answer = self._receive(_START_SECONDS)
        except (EOFError, OSError):
            words = f"its process {self._cause_of_death()} while loading{self._last_words()}"
            if self._was_killed() and kills + 1 < MOST_KILLS:
                self.stop()
                self.spawn()
                return self.await_ready(kills + 1)
            answer = Refused(words + (_PYTHON_NEEDS if self._start.environment.python else ""))
        if not isinstance(answer, Ready):
            self.stop()
            reason = answer.reason if isinstance(answer, Refused) else "loading it did not end"
            raise self._refusal(reason)
        if self.fingerprints and not same_software(
            _software(self.fingerprints), _software(answer.fingerprints)
        ):
            self.stop()
            raise Unfit(f"environment {quoted(self.environment)} changed during the run")
        self.fingerprints, self.axes = answer.fingerprints, answer.axes

    def ask(
        self, series: RequestBatch, meanwhile: Callable[[], object] = lambda: None
    ) -> ReplyBatch:
        """Raises Killed."""
        if self._process is None or not self._accepts(series):
            self.stop()
            self.spawn()
            self.await_ready()
            if not self._accepts(series):
                raise Unfit(f"environment {quoted(self.environment)} takes no more cases")
        meanwhile()
        try:
            answers = self._await_answers()
        except (EOFError, OSError):
            cause = f"the process {self._cause_of_death()} during {self._progress.stage}"
            if self._was_killed():
                self.stop()
                raise ProcessKilled(cause, self._progress.position) from None
            crash = Failure(Status.CRASH, cause + self._last_words())
            answers = ReplyBatch((Reply(crash),), self._progress.position)
        failure = answers.replies[-1].failure
        if failure and failure.status in ENDS_PROCESS:
            self.stop()
        return replace(answers, replies=tuple(map(self._without_secrets, answers.replies)))

    def stop(self) -> None:
        if self._process is None:
            return
        self._process.kill()
        self._group.end()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)
        self._process = None
        self._connection.close()
        self._output.close()

    def _without_secrets(self, reply: Reply) -> Reply:
        failure = reply.failure
        if not failure or failure.status == Status.CRASH or failure.wrong_count:
            return reply
        return replace(reply, failure=replace(failure, message=self._hidden(failure.message)))

    def _refusal(self, reason: str) -> Exception:
        place = f"environment {quoted(self.environment)} on {host_name()}"
        reason = self._hidden(reason)
        if self.fingerprints:
            return Unfit(f"{place} does not start again: {reason}")
        return UserError(f"{place}: {reason}")

    def _accepts(self, series: RequestBatch) -> bool:
        """A process that died or hung before it took up a case says nothing about that case."""
        self._progress.reset()
        try:
            self._connection.send(series)
            return isinstance(self._receive(_ACCEPT_SECONDS), Accepted)
        except (EOFError, OSError):
            return False

    def _await_answers(self) -> ReplyBatch:
        assert self._process is not None
        timeout_s, progress = self._start.settings.timeout_s, self._progress
        position, give_up = -1, 0.0
        while True:
            answers = self._receive(_LOOK_SECONDS)
            if isinstance(answers, ReplyBatch):
                *earlier, last = answers.replies
                if last.failure or last.library_s <= timeout_s:
                    return answers
                return replace(answers, replies=(*earlier, self._timeout(timeout_s)))
            # A process that the library forked would keep the connection open.
            if self._process.poll() is not None and not self._connection.poll():
                raise EOFError
            if progress.seconds > timeout_s:
                return ReplyBatch((self._timeout(timeout_s),), progress.position)
            if progress.position != position:
                position, give_up = (
                    progress.position,
                    time.monotonic() + timeout_s + _OWN_WORK_SECONDS,
                )
            if time.monotonic() > give_up:
                return ReplyBatch((self._timeout(_OWN_WORK_SECONDS),), position)

    def _timeout(self, seconds: float) -> Reply:
        return Reply(
            Failure(Status.TIMEOUT, f"no end after {seconds:g} s, in {self._progress.stage}")
        )

    def _receive(self, seconds: float) -> object:
        """None if nothing came in time."""
        if not self._connection.poll(seconds):
            return None
        message = self._connection.recv()
        if isinstance(message, Aborted):
            self.stop()
            trace = self._hidden(message.traceback)
            raise Incomplete(f"gemm-farm itself failed, not the library:\n{trace}")
        return message

    def _was_killed(self) -> bool:
        assert self._process is not None
        return -(self._process.returncode or 0) in _FROM_OUTSIDE

    def _cause_of_death(self) -> str:
        assert self._process is not None
        try:
            code = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if code >= 0:
            return f"exited with code {code}"
        names = {int(known): known.name for known in signal.Signals}
        return f"was killed by {names.get(-code, f'signal {-code}')}"

    def _last_words(self) -> str:
        # Read from further back, or the cut could leave the end of a secret to be seen.
        spare = sum(len(value.encode()) for value in self._start.environment.env.values())
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(start := max(0, size - _LAST_WORDS_BYTES - spare))
        text = self._output.read().decode(errors="replace")
        text = self._hidden(text, cut=spare if start else 0)
        words = on_one_line(text)
        return f"; its last output: {words}" if words else ""

    def _hidden(self, text: str, cut: int = 0) -> str:
        """The text from `cut` on, without the values of `env`. A file's path is no secret."""
        values = (
            each
            for each in self._start.environment.env.values()
            if len(each) >= _SHORTEST_SECRET and not _is_path(each)
        )
        marks = list(text)
        for value in values:
            for found in re.finditer(re.escape(value), text):
                marks[found.start() : found.end()] = "\0" * len(value)
        return re.sub("\0+", HIDDEN, "".join(marks[cut:]))


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)  # noqa: PTH110 (never raises)


def _software(fingerprints: dict[str, Fingerprint]) -> dict[str, Software]:
    return {backend: each.software for backend, each in fingerprints.items()}


def _variables(environment: Environment) -> dict[str, str]:
    # These would bring the actor's packages into another interpreter.
    ours = ("PYTHONPATH", "PYTHONHOME") if environment.python else ()
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    return {**inherited, **_ONE_THREAD, **environment.env}
