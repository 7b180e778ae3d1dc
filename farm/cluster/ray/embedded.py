"""A private Ray on this machine, with only the processes that a run needs."""

import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray import _raylet
from ray._private import node, ray_constants, services, utils
from ray.job_config import JobConfig

__all__ = ["driver_options", "embedded_ray", "without_metrics_agent"]

# Results travel inside Ray's replies, so the object store is all but unused.
_OBJECT_STORE_BYTES = 100 << 20

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# A node waits for the metrics agent to write down each of these. -1 says that there is none.
_AGENT_PORTS = ("METRICS_AGENT_PORT", "METRICS_EXPORT_PORT", "DASHBOARD_AGENT_LISTEN_PORT")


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
        with _uninterrupted(), without_metrics_agent():
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
                **driver_options(),
            )
        yield ray.get_runtime_context().gcs_address


@contextmanager
def without_metrics_agent() -> Iterator[None]:
    """It takes seconds to start, and would then poll the cards while they are timed.

    A node must have some process in its place. This one ends with the node, which holds its input.
    """
    core: Any = _raylet
    python_for = services._build_python_executable_command_memory_profileable
    start_raylet = node.Node.start_raylet

    def command(component: str, *arguments: Any, **options: Any) -> Any:
        if component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT:
            return [sys.executable, "-I", "-c", "import sys; sys.stdin.read()"]
        return python_for(component, *arguments, **options)

    def start(own: Any, *arguments: Any, **options: Any) -> None:
        for name in _AGENT_PORTS:
            core.persist_port(
                own.get_session_dir_path(), own.node_id, getattr(core, f"{name}_NAME"), -1
            )
        start_raylet(own, *arguments, **options)

    with (
        patch.object(services, python_for.__name__, command),
        patch.object(node.Node, "start_raylet", start),
        # Which spares importing all that the agent would need.
        patch.object(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


def driver_options() -> dict[str, Any]:
    return {
        "logging_level": logging.ERROR,
        "log_to_driver": False,
        # Otherwise actors import from the working folder first, where a farm.py would shadow us.
        "job_config": JobConfig(_client_job=True),
    }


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
