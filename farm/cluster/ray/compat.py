"""Every use of Ray's private names.

Ray has no public option for any of these. pyproject.toml therefore limits Ray to the minor version
that was tested, and tests/cluster/test_session.py checks the effect of each patch.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import _raylet
from ray._private import node, ray_constants, services, utils, worker
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.job_config import JobConfig

from farm.cluster.ray.variables import with_variables

__all__ = [
    "driver_options",
    "is_cluster_node",
    "minimal_head",
    "quiet_driver",
    "quiet_job_client",
    "raylet_sockets",
    "temp_dir_option",
    "without_agents",
]

# A node waits for each of its agents to record these ports. -1 means that there is none.
_AGENT_PORTS = {
    "dashboard_agent": ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"),
    "runtime_env_agent": ("RUNTIME_ENV_AGENT",),
}

# A raylet without agents usually registers within a tenth of a second.
_REGISTRATION_SECONDS = 3

_JOB_CLIENT_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")


def driver_options() -> dict[str, Any]:
    """Return the arguments that every call of `ray.init` needs."""
    return {
        "logging_level": logging.ERROR,
        "log_to_driver": False,
        # Otherwise actors import from the working directory first, where a farm.py could be.
        "job_config": JobConfig(_client_job=True),
    }


def temp_dir_option(directory: str) -> dict[str, Any]:
    """Return the argument of `ray.init` that puts Ray's sockets and logs in this directory."""
    return {"_temp_dir": directory}


def is_cluster_node() -> bool:
    """Return whether a raylet runs on this machine, which a driver needs."""
    return bool(services.find_node_ids())  # type: ignore[no-untyped-call]


def raylet_sockets() -> list[Path]:
    """Return the sockets through which a driver can connect to the raylets of this machine."""
    flag, paths = "--raylet_socket_name=", []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            arguments = os.fsdecode(command_line.read_bytes()).split("\0")
            paths += [each.removeprefix(flag) for each in arguments if each.startswith(flag)]
    return [Path(each) for each in paths if os.path.exists(each)]  # noqa: PTH110 (it never raises)


def quiet_job_client() -> None:
    """Silence the progress messages of the Ray Jobs client."""
    for logger in _JOB_CLIENT_LOGGERS:
        logging.getLogger(logger).setLevel(logging.ERROR)


@contextmanager
def quiet_driver() -> Iterator[None]:
    """Keep Ray away from this process's SIGTERM, standard output and working directory."""
    with (
        # Under `uv run`, Ray would upload the directory, and start each actor through uv in a copy.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray's handler would exit with a code that can mean a regression.
        patch.object(utils, "set_sigterm_handler"),
        # Its crash handler takes SIGTERM too, and aborts 3 s later, even if rows are unsaved.
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Its warnings about lost nodes and many actors would be mixed into JSON and CSV output.
        patch.object(worker, "print_to_stdstream", lambda *_, **__: None),
    ):
        yield


@contextmanager
def minimal_head() -> Iterator[None]:
    """Make a local head listen on loopback only, and start only the processes that a run needs."""
    with (
        # Only Ray's switch for systems that cannot run clusters keeps it on loopback.
        with_variables({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The API server queries cloud metadata addresses, even when the dashboard and usage
        # statistics are off.
        patch.object(node.Node, "start_api_server"),
        # One node needs no autoscaler, and no log is shown. Each would take a second to start.
        patch.object(node.Node, "start_monitor"),
        patch.object(node.Node, "start_log_monitor"),
        # Without its agent, Ray cannot create the runtime environment that these request.
        with_variables(
            {ray_constants.RAY_RUNTIME_ENV_HOOK: None, RAY_JOB_CONFIG_JSON_ENV_VAR: None}
        ),
    ):
        yield


@contextmanager
def without_agents() -> Iterator[None]:
    """Start nodes without the agents for metrics and for runtime environments.

    Both start slowly, and the first polls the GPUs being timed. A raylet needs some process in an
    agent's place. The substitute ends with the raylet, which holds its standard input.
    """
    core: Any = _raylet
    python_command = services._build_python_executable_command_memory_profileable
    start_raylet = node.Node.start_raylet

    def command(component: str, *arguments: Any, **options: Any) -> Any:
        if component in _AGENT_PORTS:
            return [sys.executable, "-I", "-c", "import sys; sys.stdin.read()"]
        return python_command(component, *arguments, **options)

    def start(self: Any, *arguments: Any, **options: Any) -> None:
        for name in chain(*_AGENT_PORTS.values()):
            port_name = getattr(core, f"{name}_PORT_NAME")
            core.persist_port(self.get_session_dir_path(), self.node_id, port_name, -1)
        start_raylet(self, *arguments, **options)
        # Ray's own wait, which follows, looks only once per second.
        with suppress(TimeoutError):
            socket = self.plasma_store_socket_name
            services.wait_for_node(self.gcs_address, socket, _REGISTRATION_SECONDS)

    with (
        patch.object(services, python_command.__name__, command),
        patch.object(node.Node, "start_raylet", start),
        # This avoids importing the metrics agent's dependencies.
        patch.object(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield
