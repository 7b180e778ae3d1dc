"""The actor's end of a child process: start it, ask it, and outlive it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from farm.cluster.wheels import install
from farm.model.errors import Incomplete, UserError
from farm.model.fingerprint import Fingerprint
from farm.model.messages import Aborted, Accepted, Ready, Refused, Reply, Request, Start
from farm.model.result import Setback, Status
from farm.model.settings import Environment
from farm.model.spelling import quoted
from farm.model.watch import Watch

__all__ = ["Child"]

_LAUNCHER = Path(__file__).parents[1] / "measure" / "launch.py"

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

_PYTHON_NEEDS = " (its `python` must be 3.11 or newer, with numpy and ml-dtypes)"

# Threads would contend with the other workers, and times would follow the host's core count.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"), "1"
)


class Child:
    """One environment. After a crash or a hang, the next request starts a new process."""

    def __init__(self, start: Start) -> None:
        self.environment = start.environment.name
        self.fingerprints: dict[str, Fingerprint] = {}
        self._start, self._watch = start, Watch()
        self._process: subprocess.Popen[bytes] | None = None

    def install(self) -> None:
        """The environment's packages, unless this node has them already."""
        environment = self._start.environment
        try:
            installed = {each: install(each, environment.wheels) for each in environment.packages}
        except UserError as error:
            raise self._refusal(str(error)) from None
        self._start = replace(self._start, installed=installed)

    def spawn(self) -> None:
        """Returns at once, so that several children can load together."""
        environment = self._start.environment
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by `stop`)
        with theirs:
            shared = theirs.fileno(), self._watch.descriptor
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
                )
            except OSError as error:
                raise self._refusal(f"{python} cannot be run: {error.strerror}") from None
        self._connection: Connection = Connection(ours.detach())
        with suppress(OSError):  # If it has died already, `await_ready` says how.
            self._connection.send(self._start)

    def await_ready(self) -> None:
        try:
            answer = self._receive(_START_SECONDS)
        except (EOFError, OSError):
            words = f"its process {self._cause_of_death()} while loading{self._last_words()}"
            answer = Refused(words + (_PYTHON_NEEDS if self._start.environment.python else ""))
        if not isinstance(answer, Ready):
            self.stop()
            reason = answer.reason if isinstance(answer, Refused) else "loading it did not end"
            raise self._refusal(reason)
        if any(
            old.library != answer.fingerprints[b].library for b, old in self.fingerprints.items()
        ):
            raise Incomplete(f"environment {quoted(self.environment)} changed during the run")
        self.fingerprints = answer.fingerprints

    def ask(self, request: Request, seconds: float) -> tuple[Reply, float]:
        """The reply, and how many of the `seconds` that the case has left it used."""
        if self._process is None or not self._accepts(request):
            self.stop()
            self.spawn()
            self.await_ready()
            if not self._accepts(request):
                raise Incomplete(f"environment {quoted(self.environment)} takes no more cases")
        try:
            reply = self._await_reply(seconds)
        except (EOFError, OSError):
            cause = f"the process {self._cause_of_death()} during {self._watch.stage}"
            reply = Reply(Setback(Status.CRASH, cause + self._last_words()))
        if reply.setback and reply.setback.status in (Status.CRASH, Status.TIMEOUT):
            self.stop()
        return reply, self._watch.seconds

    def stop(self) -> None:
        if self._process is None:
            return
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)
        self._process = None
        self._end_forks()
        self._connection.close()
        self._output.close()

    def _end_forks(self) -> None:
        """What the library forked still writes to the child's output, which nothing else does.

        Ray ends an actor's whole process group too, but on a busy machine it misses some.
        """
        ours = Path(f"/proc/self/fd/{self._output.fileno()}")
        for process in Path("/proc").glob("[0-9]*"):
            theirs = process / "fd/1"
            with suppress(OSError):
                # By name first: looking at another's file could hang on its file system.
                if theirs.readlink() == ours.readlink() and ours.samefile(theirs):
                    os.kill(int(process.name), signal.SIGKILL)

    def _refusal(self, reason: str) -> Exception:
        place = f"environment {quoted(self.environment)} on {socket.gethostname()}"
        if self.fingerprints:
            return Incomplete(f"{place} does not start again: {reason}")
        return UserError(f"{place}: {reason}")

    def _accepts(self, request: Request) -> bool:
        """A process that died or hung before it took up a case says nothing about that case."""
        self._output.truncate(0)
        self._watch.reset()
        try:
            self._connection.send(request)
            return isinstance(self._receive(_ACCEPT_SECONDS), Accepted)
        except (EOFError, OSError):
            return False

    def _await_reply(self, seconds: float) -> Reply:
        assert self._process is not None
        give_up = time.monotonic() + seconds + _OWN_WORK_SECONDS
        while True:
            reply = self._receive(_LOOK_SECONDS)
            overdrawn = self._watch.seconds > seconds
            if isinstance(reply, Reply) and (reply.setback or not overdrawn):
                return reply
            # A process that the library forked would keep the connection open.
            if self._process.poll() is not None and not self._connection.poll():
                raise EOFError
            if overdrawn or time.monotonic() > give_up:
                limit = self._start.settings.timeout_s if overdrawn else _OWN_WORK_SECONDS
                words = f"no end after {limit:g} s, in {self._watch.stage}"
                return Reply(Setback(Status.TIMEOUT, words))

    def _receive(self, seconds: float) -> object:
        """None if nothing came in time."""
        if not self._connection.poll(seconds):
            return None
        message = self._connection.recv()
        if isinstance(message, Aborted):
            self.stop()
            raise Incomplete(f"gemm-farm itself failed, not the library:\n{message.traceback}")
        return message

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
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        text = self._output.read().decode(errors="replace")
        words = "".join(each if each.isprintable() else " " for each in text).split()
        return f"; its last output: {' '.join(words)}" if words else ""


def _variables(environment: Environment) -> dict[str, str]:
    # These would bring the actor's packages into another interpreter.
    ours = ("PYTHONPATH", "PYTHONHOME") if environment.python else ()
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    return {**inherited, **_ONE_THREAD, **environment.env}
