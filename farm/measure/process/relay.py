"""Runs a measuring process inside a container: `python relay.py SOCKET_PATH`.

The worker sends the process's descriptors and settings over the socket, and keeps it open for as
long as the process should live. The process cannot watch the socket itself, because it may hang.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_MAX_DESCRIPTORS = 8


def main(address: str) -> int:
    """Return the process's exit code, or 128 plus the signal that ended it."""
    worker = socket.socket(socket.AF_UNIX)
    worker.connect(address)
    _, descriptors, *_ = socket.recv_fds(worker, 1, _MAX_DESCRIPTORS)
    settings = json.loads(worker.makefile("rb").readline())
    variables = {**os.environ, **settings["variables"]}
    paths = [*settings["import_paths"], variables.get("PYTHONPATH")]
    variables["PYTHONPATH"] = ":".join(filter(None, paths))
    arguments = map(str, (Path(__file__).with_name("launch.py"), *descriptors, os.getpid()))
    process = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=variables,
        pass_fds=descriptors,
        start_new_session=True,
    )
    for descriptor in descriptors:
        os.close(descriptor)

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def kill_on_disconnect() -> None:
        with suppress(OSError):
            worker.recv(1)
        kill()

    threading.Thread(target=kill_on_disconnect, daemon=True).start()
    code = process.wait()
    kill()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (the image's Python may be older)
        sys.exit(f"this is Python {sys.version.split()[0]}")
    sys.exit(main(sys.argv[1]))
