"""One operating-system process that measures, with its connection and its output."""

import os
import signal
import socket
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection

from farm.model.protocol.messages import Start
from farm.model.text import on_one_line
from farm.worker.launchers import launch
from farm.worker.redaction import Redactor

__all__ = ["Child"]

# A process that has closed its connection gets this long to exit, so that we see its exit status.
_EXIT_SECONDS = 5

_LAST_OUTPUT_BYTES = 400

# A fault in a library does not raise these signals. They come from a person, a job scheduler or the
# operating system.
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Child:
    """A process that has been started and has been sent `Start`. It is never restarted."""

    def __init__(self, start: Start, progress_descriptor: int) -> None:
        """Raises UserError if the process cannot be started."""
        worker_end, process_end = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        with process_end:
            descriptors = process_end.fileno(), progress_descriptor
            self._launcher = launch(start, descriptors, self._output)
        self.connection: Connection = Connection(worker_end.detach())
        self.tell(start)

    def tell(self, message: object) -> None:
        """Send a message. If the process is dead, the wait for its answer shows that."""
        with suppress(OSError):
            self.connection.send(message)

    @property
    def is_running(self) -> bool:
        return self._launcher.exit_code() is None

    @property
    def was_killed(self) -> bool:
        """Whether a signal from outside has ended the process."""
        return -(self._launcher.exit_code() or 0) in _EXTERNAL_SIGNALS

    def kill(self) -> None:
        """Kill the process and any processes that it forked, and wait until it has gone."""
        self._launcher.kill()
        self.connection.close()
        self._output.close()

    def cause_of_death(self) -> str:
        if (code := self._launcher.exit_code(_EXIT_SECONDS)) is None:
            return "closed its connection"
        if code >= 0:
            return f"exited with code {code}"
        names = {int(known): known.name for known in signal.Signals}
        return f"was killed by {names.get(-code, f'signal {-code}')}"

    def last_output(self, redactor: Redactor) -> str:
        """Return the end of the process's output as a suffix for a message, with secrets hidden."""
        # Read extra bytes before the cut, so that a secret that spans the cut is still hidden.
        margin = redactor.longest
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(start := max(0, size - _LAST_OUTPUT_BYTES - margin))
        text = self._output.read().decode(errors="replace")
        line = on_one_line(redactor.redact(text, cut=margin if start else 0))
        return f"; its last output: {line}" if line else ""
