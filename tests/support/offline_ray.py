"""The `ray` command, without the part of its API server that asks cloud metadata addresses.

Only a node that includes the dashboard gets that server at all, with Ray Jobs alone.
"""

import os
import sys
from contextlib import ExitStack
from types import SimpleNamespace

from ray._private import node, ray_constants, services
from ray.scripts import scripts

from farm.cluster.ray import compat

start_process = services.start_ray_process
name_socket = node.Node._prepare_socket_file


def start_with_jobs_alone(command, process_type, *arguments, **options):
    if process_type == "dashboard":
        command = [*command, "--modules-to-load=JobHead,NodeHead"]
    return start_process(command, process_type, *arguments, **options)


def name_own_socket(self, path, default_prefix):
    """Raylets that start together on one machine would pick the same name."""
    return name_socket(self, path, f"{default_prefix}-{os.getpid()}")


if __name__ == "__main__":
    stack = ExitStack()
    node.Node._prepare_socket_file = name_own_socket
    # No test uses these, and each takes a second or two to start.
    node.Node.start_log_monitor = node.Node.start_ray_client_server = lambda _: None
    if "--include-dashboard=true" in sys.argv:
        services.start_ray_process = start_with_jobs_alone
    else:
        node.Node.start_api_server = lambda *_, **__: None
        if os.environ.get("RUNS_RAY_JOBS"):
            del compat._AGENT_PORTS["runtime_env_agent"]
        stack.enter_context(compat.without_agents())
    # The switch that keeps Ray on loopback would also keep a second node from joining.
    scripts.ray_constants = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
