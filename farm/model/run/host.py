"""What this machine and its CPU are called in rows."""

import os
import platform
import re
import socket
from pathlib import Path

from farm.model.run.fleet import Target

__all__ = ["cpu_card", "host_name"]


def host_name() -> str:
    """In a container the host's own name is not to be had, unless it is passed in."""
    return os.environ.get("FARM_HOST") or socket.gethostname()


def cpu_card(slot: int) -> Target:
    """The variables let CPU nodes stand for several SKUs and drivers, to rehearse a fleet."""
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    model = os.environ.get("FARM_CPU_SKU") or (found[1].strip() if found else platform.machine())
    driver = os.environ.get("FARM_CPU_DRIVER") or f"linux-{platform.release()}"
    return Target(f"CPU {model}", driver, f"CPU-{host_name()}-{slot}")
