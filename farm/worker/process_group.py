"""A process group that ends with its owner, however the owner ends."""

import os
import signal
import subprocess
from contextlib import suppress

__all__ = ["ProcessGroup"]

# The guard waits for its pipe to close. It is left as an orphan, because Ray kills an actor's own
# children first, and so would kill the guard before it could act.
_GUARD = "exec 3<&0; (read -r _ <&3; kill -KILL 0) &"


class ProcessGroup:
    """Whatever a library forks is in it too, and would otherwise keep the GPU."""

    def __init__(self) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        self.id = self._shell.pid

    def end(self) -> None:
        # The shell is reaped only afterwards, so that the id cannot have become another's.
        with suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        self._shell.communicate()
