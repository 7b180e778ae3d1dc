"""Provides a process group that is killed when its owner exits, even if the owner is killed."""

import os
import signal
import subprocess
from contextlib import suppress

__all__ = ["ProcessGroup"]

# The watchdog waits until its pipe closes, and then kills the group. It runs as an orphan, because
# Ray kills an actor's child processes first, which would stop the watchdog before it could act.
_WATCHDOG = "exec 3<&0; (read -r _ <&3; kill -KILL 0) &"


class ProcessGroup:
    """The process group of one measuring process.

    It also contains any processes that the library forks, which would otherwise keep holding the
    GPU.
    """

    def __init__(self) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        self.id = self._shell.pid

    def kill(self) -> None:
        """Kill every process in the group."""
        # Reap the shell only after the kill, so that its id cannot have been reused by then.
        with suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        self._shell.communicate()
