"""Starting an embedded Ray, or joining a cluster."""

import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import node, ray_constants, services, utils, worker
from ray.exceptions import AuthenticationError, RayError
from ray.job_config import JobConfig

from farm.cluster.local import default_cpu_workers, local_kind
from farm.model.errors import Incomplete, UserError
from farm.model.settings import DeviceKind

__all__ = [
    "TOKEN_ADVICE",
    "Capacity",
    "check_listening",
    "embedded_ray",
    "is_reachable",
    "list_nodes",
    "session",
]

TOKEN_ADVICE = (
    "its token is missing or wrong. Run `ray get-auth-token` on the head node, and put the token "
    "in RAY_AUTH_TOKEN or in ~/.ray/auth_token here"
)

# Results travel inside Ray's replies, so the object store is all but unused.
_OBJECT_STORE_BYTES = 100 << 20

_CONNECT_SECONDS = 5

# After a minute without its head, Ray ends this process with a code that means a regression.
_HEAD_SECONDS = 30

# Each call into Ray gives up Python's lock, and would wait the usual 5 ms to get it back from the
# thread that writes rows.
_SWITCH_SECONDS = 0.0005

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_head_lost = threading.Event()
# The address of the session that is open, if one is. None in it: a private Ray.
_open: list[str | None] = []


@dataclass(frozen=True)
class Capacity:
    kind: DeviceKind
    workers: int | None = None
    """The most to take. None: every GPU, or on each node the usual number of CPU workers."""
    is_private: bool = False
    """This process started it, on this machine alone, so no node will join."""


@contextmanager
def session(
    address: str | None, cpu_workers: int | None, kind: DeviceKind | None = None
) -> Iterator[Capacity]:
    """Of this `kind` or, by default, of GPUs if the cluster has or has had any.

    A Ray that the caller has already started is used as it is, and left running. So is that of an
    outer session.
    """
    kind = "cpu" if cpu_workers else kind
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        if not ray.is_initialized():
            _start(stack, address, cpu_workers, kind)
            _open.append(address)
            stack.callback(_open.clear)
        elif address and address not in _open:
            raise UserError("this process has already joined a Ray cluster; give no address")
        _head_lost.clear()
        kind = kind or ("gpu" if _has_gpus() else "cpu")
        yield Capacity(kind, cpu_workers, is_private=None in _open)


@contextmanager
def embedded_ray(cpus: int, gpus: int | None) -> Iterator[str]:
    """A private Ray on loopback; yields its address. `gpus` of None: all that are visible."""
    with ExitStack() as stack:
        # Only Ray's switch for systems that run no clusters keeps it on loopback.
        variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
        stack.enter_context(patch.dict(os.environ, variables))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Ray's API server, which nothing here needs, asks cloud metadata addresses where it runs
        # even with the dashboard and usage statistics off.
        stack.enter_context(patch.object(node.Node, "start_api_server"))
        # One node needs no autoscaler, and no log is shown. Each would take a second to start.
        stack.enter_context(patch.object(node.Node, "start_monitor"))
        stack.enter_context(patch.object(node.Node, "start_log_monitor"))
        # Directly under /tmp: Ray puts sockets there, whose paths may have only 107 bytes.
        folder = tempfile.mkdtemp(prefix="farm-", dir="/tmp")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(_shut_down, folder)
        # Told that it is a minimal install, it starts no metrics agent to compete with the timing.
        with _uninterrupted(), patch.object(utils, "get_dashboard_dependency_error", ImportError):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
                **_driver_options(),
            )
        yield ray.get_runtime_context().gcs_address


def list_nodes() -> list[dict[str, Any]]:
    """Dead ones too. Raises Incomplete if the head does not answer."""
    answer: Future[list[dict[str, Any]]] = Future()

    def ask() -> None:
        with suppress(RayError):
            answer.set_result(ray.nodes())  # type: ignore[no-untyped-call]

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(_HEAD_SECONDS)
    except TimeoutError:
        _head_lost.set()
        raise Incomplete(f"the cluster's head has not answered for {_HEAD_SECONDS} s") from None


def is_reachable() -> bool:
    """If not, any call into Ray would hang."""
    return not _head_lost.is_set()


def check_listening(address: str) -> None:
    """Ray itself retries a dead address for many minutes. Raises OSError or ValueError."""
    place = urlsplit(address if "//" in address else f"//{address}")
    port = place.port or {"http": 80, "https": 443}.get(place.scheme)
    if not place.hostname or not port:
        raise ValueError('write HOST:PORT, or "auto"')
    socket.create_connection((place.hostname, port), _CONNECT_SECONDS).close()


def _start(
    stack: ExitStack, address: str | None, cpu_workers: int | None, kind: DeviceKind | None
) -> None:
    # Ray would take SIGTERM for itself, and exit with a code that can mean a regression.
    stack.enter_context(patch.object(utils, "set_sigterm_handler"))
    # Its handler for crashes takes SIGTERM too, and aborts 3 s later, with the rows saved or not.
    stack.enter_context(patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True))
    # Its remarks on lost nodes and many actors would go to standard output, among the data.
    stack.enter_context(patch.object(worker, "print_to_stdstream", lambda *_, **__: None))
    if address:
        stack.enter_context(_joined(address))
    elif kind == "cpu" or local_kind() == "cpu":
        stack.enter_context(embedded_ray(cpu_workers or default_cpu_workers(), gpus=0))
    else:
        # The CPUs serve a job whose every backend runs on them.
        stack.enter_context(embedded_ray(default_cpu_workers(), gpus=None))
        if not _has_gpus():
            raise UserError("this machine has a GPU that Ray does not see")


def _driver_options() -> dict[str, Any]:
    return {
        "logging_level": logging.ERROR,
        "log_to_driver": False,
        # Otherwise actors import from the working folder first, where a farm.py would shadow us.
        "job_config": JobConfig(_client_job=True),
    }


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        if "://" in address:
            raise ValueError("write HOST:PORT; a URL is for --detach")
        if address != "auto":
            check_listening(address)
        if not services.find_node_ids():  # type: ignore[no-untyped-call]
            raise ValueError("this machine is none of its nodes; submit from one, or with --detach")
        ray.init(address=address, **_driver_options())
    except AuthenticationError:
        raise UserError(f"cannot join the Ray cluster at {address}: {TOKEN_ADVICE}") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        if is_reachable():
            ray.shutdown()


def _has_gpus() -> bool:
    return any(each["Resources"].get("GPU") for each in list_nodes())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A stop signal is put off until the end: a Ray that is half started cannot be shut down."""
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


def _shut_down(folder: str) -> None:
    """Ray's agents would outlive it by a minute if they were still starting."""
    started = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(folder in word for word in child.cmdline()):
                started += child.children(recursive=True)
    ray.shutdown()
    for process in started:
        with suppress(psutil.Error):
            process.kill()
