"""The names that rows use for this machine and its CPU."""

import os
import platform
import re
import socket
from pathlib import Path

from farm.model.run.fleet import DeviceId

__all__ = ["cpu_device_id", "host_name"]


def host_name() -> str:
    """Return $FARM_HOST or the host name. A container cannot see the name of its host."""
    return os.environ.get("FARM_HOST") or socket.gethostname()


def cpu_device_id(slot: int) -> DeviceId:
    """Return the identity of a CPU worker.

    $FARM_CPU_SKU and $FARM_CPU_DRIVER let CPU nodes simulate a fleet with several SKUs and drivers.
    """
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    model = os.environ.get("FARM_CPU_SKU") or (found[1].strip() if found else platform.machine())
    driver = os.environ.get("FARM_CPU_DRIVER") or f"linux-{platform.release()}"
    return DeviceId(f"CPU {model}", driver, f"CPU-{host_name()}-{slot}")
