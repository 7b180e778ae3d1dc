"""Starts and stops a private Ray cluster on this machine."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil
import ray

from farm.cluster.ray import compat
from farm.cluster.ray.variables import NO_USAGE_STATS, with_variables
from farm.model.errors import Incomplete
from farm.model.text import on_one_line

__all__ = ["embedded_ray"]

# Results travel inside Ray's replies, so the object store is almost unused.
_OBJECT_STORE_BYTES = 100 << 20

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def embedded_ray(cpus: int, gpus: int | None) -> Iterator[str]:
    """Start Ray on loopback, and yield its address. If `gpus` is None, it uses all visible GPUs.

    Raises Incomplete if Ray does not start.
    """
    with ExitStack() as stack:
        stack.enter_context(with_variables(NO_USAGE_STATS))
        stack.enter_context(compat.minimal_head())
        # Directly under /tmp, because Ray puts sockets there, whose paths are limited to 107 bytes.
        directory = tempfile.mkdtemp(prefix="farm-", dir="/tmp")
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        stack.callback(_shut_down, directory)
        with _deferred_signals(), compat.without_agents():
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    **compat.temp_dir_option(directory),
                    **compat.driver_options(),
                )
            except Exception as error:  # noqa: BLE001 (on a timeout, Ray raises a plain Exception)
                _kill_half_started(directory)
                raise Incomplete(
                    "Ray did not start, so nothing was run. If this machine is overloaded, try "
                    f"again later. Ray says: {on_one_line(str(error))}"
                ) from None
        yield ray.get_runtime_context().gcs_address


@contextmanager
def _deferred_signals() -> Iterator[None]:
    """Delay a stop signal until the block ends, because a half-started Ray cannot be shut down."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handled = [
        each for each in _STOP_SIGNALS if signal.getsignal(each) is signal.default_int_handler
    ]
    for each in handled:
        signal.signal(each, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for each in handled:
            signal.signal(each, signal.default_int_handler)
        if caught:
            raise KeyboardInterrupt


def _shut_down(directory: str) -> None:
    """Stop Ray, and kill any agent that is still starting, which would live for another minute."""
    started = [each for child in _ray_children(directory) for each in _descendants(child)]
    ray.shutdown()
    _kill(started)


def _kill_half_started(directory: str) -> None:
    """Kill the processes of a Ray that failed to start. `ray.shutdown` does not know them."""
    for child in _ray_children(directory):
        with suppress(psutil.Error):
            # Otherwise a raylet could start an agent after its descendants have been listed.
            child.suspend()
            os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        _kill([*_descendants(child), child])


def _ray_children(directory: str) -> list[psutil.Process]:
    children = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(directory in word for word in child.cmdline()):
                children.append(child)
    return children


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(process.children(recursive=True))
    return []


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
