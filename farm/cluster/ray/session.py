"""The Ray that a run uses: a private one, or a cluster that it joins."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants, services, utils, worker
from ray.exceptions import AuthenticationError, RayError

from farm.cluster.ray.embedded import driver_options, embedded_ray
from farm.devices.discovery import default_cpu_workers, local_kind
from farm.model.errors import Incomplete, UserError
from farm.model.run.settings import DeviceKind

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

_CONNECT_SECONDS = 5

# After a minute without its head, Ray ends this process with a code that means a regression.
_HEAD_SECONDS = 30

# Each call into Ray gives up Python's lock, and would wait the usual 5 ms to get it back from the
# thread that writes rows.
_SWITCH_SECONDS = 0.0005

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


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        if "://" in address:
            raise ValueError("write HOST:PORT; a URL is for --detach")
        if address != "auto":
            check_listening(address)
        if not services.find_node_ids():  # type: ignore[no-untyped-call]
            raise ValueError("this machine is none of its nodes; submit from one, or with --detach")
        ray.init(address=address, **driver_options())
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
