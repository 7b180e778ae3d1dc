"""Starts a measuring process in a container.

A container does not inherit file descriptors, and Docker's is not even a descendant of the worker.
So the container runs farm/measure/process/relay.py, which connects to a Unix socket, receives the
descriptors and starts the measuring process. When that connection closes, the relay kills it.
"""

import json
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from farm.model.errors import UserError
from farm.model.platforms import VISIBILITY_VARIABLES
from farm.model.protocol.messages import Start
from farm.model.run.host import host_name
from farm.worker.containers.runtimes import IMAGE_PYTHON, Mount, runtime_for
from farm.worker.install.cache import cache_folder
from farm.worker.launchers.local import (
    KILL_SECONDS,
    SCRIPTS,
    Launcher,
    compile_cache,
    own_variables,
)

__all__ = ["ContainerLauncher"]

# These choose the device, or name it. No other variable of the node reaches the container.
_DEVICE_VARIABLES = (*VISIBILITY_VARIABLES, "CUDA_DEVICE_ORDER", "FARM_CPU_SKU", "FARM_CPU_DRIVER")

_POLL_SECONDS = 0.1

# Like a shell, the relay adds this to the number of the signal that ended the process.
_SIGNAL_BASE = 128


class ContainerLauncher(Launcher):
    """Owns one container, with its measuring process."""

    def __init__(self, start: Start, descriptors: Sequence[int], output: IO[bytes]) -> None:
        assert start.image
        environment, home = start.environment, compile_cache(start)
        self._relay: socket.socket | None = None
        self._stopping = threading.Event()
        with ExitStack() as resources:
            try:
                home.mkdir(parents=True, exist_ok=True)
                folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="farm-"))
                listener = resources.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(address := f"{folder}/relay")
                listener.listen()
            except OSError as error:
                raise UserError(f"its container cannot be prepared: {error}") from None
            copies = list(map(os.dup, descriptors))
            for copy in copies:
                resources.callback(os.close, copy)
            mounts = [
                *(Mount(Path(tempfile.gettempdir()), writable=True), Mount(SCRIPTS.parents[1])),
                *(Mount(cache_folder("")), Mount(home, writable=True)),
            ]
            relay = [environment.python or IMAGE_PYTHON, "-I", str(SCRIPTS / "relay.py"), address]
            command = runtime_for(environment).command(start.image, relay, mounts, start.platform)
            self._run(*command, (), output)
            arguments = listener, _settings(start, home), copies, resources.pop_all()
        self._handover = threading.Thread(target=self._hand_over, args=arguments, daemon=True)
        self._handover.start()

    def exit_code(self, wait_s: float = 0.0) -> int | None:
        code = super().exit_code(wait_s)
        by_signal = code is not None and 0 < code - _SIGNAL_BASE < signal.NSIG
        return _SIGNAL_BASE - code if code and by_signal else code

    def kill(self) -> None:
        self._stopping.set()
        self._handover.join()
        if self._relay:
            self._relay.close()
            # The runtime exits only when the container has gone, and has released its device.
            self.exit_code(KILL_SECONDS)
        super().kill()

    def _hand_over(
        self, listener: socket.socket, settings: bytes, descriptors: list[int], resources: ExitStack
    ) -> None:
        """Wait for the relay, and send it the descriptors and the settings.

        The copies are closed in any case, so that the worker notices a container that fails.
        """
        listener.settimeout(_POLL_SECONDS)
        with resources, suppress(OSError):
            while not self._relay and self.exit_code() is None and not self._stopping.is_set():
                with suppress(TimeoutError):
                    self._relay, _ = listener.accept()
            if self._relay:
                socket.send_fds(self._relay, [b" "], descriptors)
                self._relay.sendall(settings + b"\n")


def _settings(start: Start, home: Path) -> bytes:
    """Return what the relay needs to know. Secrets are sent this way, not on a command line."""
    variables = {name: os.environ[name] for name in _DEVICE_VARIABLES if name in os.environ}
    # Triton and CuPy keep their compiled kernels under HOME. The user may be unknown in the image.
    variables |= {"HOME": str(home), "USER": "farm", "TORCHINDUCTOR_CACHE_DIR": f"{home}/inductor"}
    variables |= {"FARM_HOST": host_name()} | own_variables(start)
    return json.dumps({"variables": variables, "import_paths": start.import_paths}).encode()
