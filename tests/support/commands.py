"""Running the real command, and watching its processes."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

FARM = [sys.executable, "-P", "-m", "farm"]


def farm_with_timeouts(**seconds):
    """Return the command line of `farm`, with other values for some of its `TIMEOUTS`."""
    changes = "".join(f"TIMEOUTS.{name} = {value}\n" for name, value in seconds.items())
    script = "from farm.model.timeouts import TIMEOUTS\nfrom farm.cli.main import main\n"
    return [sys.executable, "-P", "-c", f"{script}{changes}main()"]


def farm(*arguments, **options):
    command = [*FARM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def farm_json(*arguments):
    done = farm(*arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def processes_with(variable):
    """The live processes that inherited this NAME=VALUE, by id, with their command lines."""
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
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.2)
    return found


def parent_of(pid):
    return int(_status(pid)[1])


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
