"""Connects this process to Ray: to an embedded cluster, or to an existing one."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError, RayError

from farm.cluster.ray import compat
from farm.cluster.ray.embedded import embedded_ray
from farm.cluster.ray.variables import NO_USAGE_STATS, with_variables
from farm.cluster.runtime import Capacity
from farm.devices.discovery import default_cpu_workers, local_platform
from farm.devices.drivers import driver_of
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import DeviceKind
from farm.model.text import on_one_line
from farm.model.timeouts import TIMEOUTS

__all__ = ["TOKEN_ADVICE", "check_listening", "is_reachable", "list_ray_nodes", "session"]

TOKEN_ADVICE = (
    "its token is missing or wrong. Run `ray get-auth-token` on the head node, and put the token "
    "in RAY_AUTH_TOKEN or in ~/.ray/auth_token on this machine"
)

# Each call into Ray releases the GIL. With Python's default of 5 ms, getting it back from the
# thread that writes rows would be slow.
_SWITCH_SECONDS = 0.0005

_head_lost = threading.Event()

# Holds the address of the open session, if there is one. An embedded cluster's address is None.
_open_addresses: list[str | None] = []


@contextmanager
def session(
    address: str | None, cpu_workers: int | None, kind: DeviceKind | None = None
) -> Iterator[Capacity]:
    """Join the cluster at `address`, or start an embedded one, and yield what may be used of it.

    By default, `kind` is "gpu" if the cluster has or has had a GPU. If Ray is already running in
    this process, the session uses it and leaves it running.
    """
    kind = "cpu" if cpu_workers else kind
    with ExitStack() as stack:
        stack.enter_context(with_variables(NO_USAGE_STATS))
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        if not ray.is_initialized():
            _start(stack, address, cpu_workers, kind)
            _open_addresses.append(address)
            stack.callback(_open_addresses.clear)
        elif address and address not in _open_addresses:
            raise UserError("this process has already joined a Ray cluster; give no address")
        _head_lost.clear()
        kind = kind or ("gpu" if _has_gpus() else "cpu")
        yield Capacity(kind, cpu_workers, is_embedded=None in _open_addresses)


def list_ray_nodes() -> list[dict[str, Any]]:
    """Return `ray.nodes()`, which includes dead nodes. Raises Incomplete if the head is silent."""
    answer: Future[list[dict[str, Any]]] = Future()

    def ask() -> None:
        with suppress(RayError):
            answer.set_result(ray.nodes())  # type: ignore[no-untyped-call]

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(TIMEOUTS.head)
    except TimeoutError:
        _head_lost.set()
        raise Incomplete(f"the cluster's head has not answered for {TIMEOUTS.head:g} s") from None


def is_reachable() -> bool:
    """Return False once the head has stopped answering. Any call into Ray would then hang."""
    return not _head_lost.is_set()


def check_listening(address: str) -> None:
    """Raise OSError or ValueError if nothing listens there. Ray would retry for many minutes."""
    url = urlsplit(address if "//" in address else f"//{address}")
    port = url.port or {"http": 80, "https": 443}.get(url.scheme)
    if not url.hostname or not port:
        raise ValueError('write HOST:PORT, or "auto"')
    socket.create_connection((url.hostname, port), TIMEOUTS.connect).close()


def _start(
    stack: ExitStack, address: str | None, cpu_workers: int | None, kind: DeviceKind | None
) -> None:
    stack.enter_context(compat.quiet_driver())
    if address:
        stack.enter_context(_joined(address))
    elif kind == "cpu" or (platform := local_platform()).kind == "cpu":
        stack.enter_context(embedded_ray(cpu_workers or default_cpu_workers(), gpus=0))
    else:
        variables, gpus = driver_of(platform).ray_devices()
        stack.enter_context(with_variables(variables))
        # The CPUs are for a job whose backends all run on a CPU.
        stack.enter_context(embedded_ray(default_cpu_workers(), gpus=gpus))
        if not _has_gpus():
            raise UserError("this machine has a GPU, but Ray does not detect it")


@contextmanager
def _joined(address: str) -> Iterator[None]:
    refusal = f"cannot join the Ray cluster at {address}"
    try:
        _check_joinable(address)
        _connect(address)
    except AuthenticationError:
        raise UserError(f"{refusal}: {TOKEN_ADVICE}") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"{refusal}: {error}") from None
    try:
        yield
    finally:
        if is_reachable():
            ray.shutdown()


def _check_joinable(address: str) -> None:
    if "://" in address:
        raise ValueError("write HOST:PORT; a URL is only for --detach")
    if address != "auto":
        check_listening(address)
    if not compat.is_cluster_node():
        raise ValueError(
            "this machine is not one of its nodes; submit from a node, or use --detach"
        )
    # Ray would abort the process.
    sockets = compat.raylet_sockets()
    if sockets and not any(os.access(each, os.W_OK) for each in sockets):
        raise ValueError(
            f"Ray runs as the user with id {sockets[0].stat().st_uid} on this node; run `farm` as "
            "that user, or use --detach"
        )


def _connect(address: str) -> None:
    """Call `ray.init`. A timeout is not the user's mistake, so it raises Incomplete."""
    try:
        ray.init(address=address, **compat.driver_options())
    except Exception as error:
        # Ray wraps some timeouts in a RuntimeError, and reports others as a plain Exception.
        timed_out = any(isinstance(each, TimeoutError) for each in (error, error.__context__))
        if timed_out or type(error) is Exception:
            raise Incomplete(
                f"the Ray cluster at {address} did not answer in time, so nothing was run. "
                f"Ray says: {on_one_line(str(error))}"
            ) from None
        raise


def _has_gpus() -> bool:
    return any(each["Resources"].get("GPU") for each in list_ray_nodes())
