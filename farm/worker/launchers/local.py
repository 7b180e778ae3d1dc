"""Starts a measuring process as a child of the worker."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from farm.model.errors import UserError
from farm.model.platforms import HIP
from farm.model.protocol.messages import Start
from farm.worker.install.cache import cache_folder, key_of
from farm.worker.launchers.sanitizer import sanitizer_command
from farm.worker.process_group import ProcessGroup

__all__ = ["KILL_SECONDS", "SCRIPTS", "Launcher", "compile_cache", "own_variables"]

SCRIPTS = Path(__file__).parents[2] / "measure" / "process"

# A process that is stuck in a driver cannot be killed, and must not block the worker forever.
KILL_SECONDS = 30

# More threads would compete with other workers, and times would depend on the host's core count.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"), "1"
)


class Launcher:
    """Owns one measuring process, and every process that it starts."""

    def __init__(self, start: Start, descriptors: Sequence[int], output: IO[bytes]) -> None:
        python = start.environment.python or sys.executable
        tool = start.environment.sanitizer
        if tool and start.platform is HIP:
            raise UserError("a `sanitizer` needs an NVIDIA GPU")
        prefix, parent = (sanitizer_command(tool), 0) if tool else ([], os.getpid())
        # -P keeps the modules next to the script from shadowing its imports.
        command = [python, "-P", str(SCRIPTS / "launch.py"), *map(str, (*descriptors, parent))]
        self._run(prefix + command, _variables(start), descriptors, output)

    def exit_code(self, wait_s: float = 0.0) -> int | None:
        """Return the exit code, or minus the signal that ended the process, or None if it runs."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)
        return self._process.returncode

    def kill(self) -> None:
        """Kill the process and its descendants, and wait until it has gone."""
        self._process.kill()
        self._group.kill()
        self.exit_code(KILL_SECONDS)

    def _run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Sequence[int],
        output: IO[bytes],
    ) -> None:
        self._group = ProcessGroup()
        try:
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                process_group=self._group.id,
            )
        except OSError as error:
            self._group.kill()
            raise UserError(f"{command[0]} cannot be run: {error.strerror}") from None


def compile_cache(start: Start) -> Path:
    """Return the folder on this node for the code that the environment compiles as it runs."""
    environment = start.environment
    software = environment.python, environment.variables, start.import_paths, start.image
    return cache_folder("compiled") / key_of(*software, *start.installed.values())


def own_variables(start: Start) -> dict[str, str]:
    """Return the environment variables that replace those of the node or of the image."""
    return {**_ONE_THREAD, **start.environment.env}


def _variables(start: Start) -> dict[str, str]:
    # These variables would make another interpreter import the worker's packages.
    excluded = ("PYTHONPATH", "PYTHONHOME") if start.environment.python else ()
    inherited = {name: value for name, value in os.environ.items() if name not in excluded}
    # PyTorch's own default is in /tmp, which many nodes clear after each job.
    if _can_write(folder := compile_cache(start)):
        inherited.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder))
    variables = inherited | own_variables(start)
    if start.import_paths:
        paths = dict.fromkeys([*start.import_paths, *variables.get("PYTHONPATH", "").split(":")])
        variables["PYTHONPATH"] = ":".join(filter(None, paths))
    return variables


def _can_write(folder: Path) -> bool:
    """Return whether the folder can be written, or could be created."""
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK)
