"""Runs the `farm` command, and finds the processes that it started.

`farm` starts a real process, which spends seconds on imports. Use it to test signals, imports,
leftover processes or the process's environment. Otherwise use `invoke`, which needs no new process.
"""

import gc
import io
import json
import logging
import signal
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from farm.cli.main import main

FARM = [sys.executable, "-P", "-m", "farm"]


def farm_with_timeouts(**seconds):
    """Return the command line of `farm`, with other values for some of its `TIMEOUTS`."""
    changes = "".join(f"TIMEOUTS.{name} = {value}\n" for name, value in seconds.items())
    script = "from farm.model.timeouts import TIMEOUTS\nfrom farm.cli.main import main\n"
    return [sys.executable, "-P", "-c", f"{script}{changes}main()"]


def farm(*arguments, **options):
    """Run `farm` in a new process. `options` are passed to `subprocess.run`."""
    command = [*FARM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def farm_json(*arguments):
    """Run `farm` in a new process with `--format json`, and return the parsed output."""
    return _parse_output(farm(*arguments, "--format", "json"))


def invoke(*arguments, cwd="."):
    """Run `farm` in this process, and return its exit code and output as `farm` does.

    A command that runs cases needs the fixture `shared_ray`, or it starts a Ray of its own.
    """
    command = ["farm", *map(str, arguments)]
    stdout, stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with ExitStack() as stack:
        # Undo the changes that commands make to the whole process.
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(gc.enable)
        # pytest would capture log messages and warnings, which a real process prints.
        logger, handler = logging.getLogger("farm"), logging.StreamHandler(stderr)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.enter_context(warnings.catch_warnings(action="ignore", category=DeprecationWarning))
        warnings.showwarning = lambda message, *_: print(message, file=stderr)
        with (
            patch.object(sys, "argv", command),
            chdir(cwd),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as exited,
        ):
            main()
    stdout.seek(0)
    return subprocess.CompletedProcess(command, exited.value.code, stdout.read(), stderr.getvalue())


def invoke_json(*arguments):
    """Run `farm` in this process with `--format json`, and return the parsed output."""
    return _parse_output(invoke(*arguments, "--format", "json"))


def processes_with(variable):
    """Return the command line of each live process that has this NAME=VALUE, by process id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (
                variable.encode() in (folder / "environ").read_bytes()
                and _status(folder.name)[0] != "Z"
            ):
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


def wait_until(condition, seconds=120):
    """Return the first true value of `condition()`. The limit only stops a broken test."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.2)
    return found


def parent_of(pid):
    return int(_status(pid)[1])


def _parse_output(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _status(pid):
    """Return the fields of /proc/PID/stat that follow the name, starting with state and parent."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
