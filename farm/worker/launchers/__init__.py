"""Starts a measuring process, on the node itself or in a container."""

from collections.abc import Sequence
from typing import IO

from farm.model.protocol.messages import Start
from farm.worker.launchers.container import ContainerLauncher
from farm.worker.launchers.local import Launcher

__all__ = ["Launcher", "launch"]


def launch(start: Start, descriptors: Sequence[int], output: IO[bytes]) -> Launcher:
    """Start the environment's process, which gets copies of the descriptors.

    Raises UserError if it cannot be started.
    """
    launcher = ContainerLauncher if start.environment.image else Launcher
    return launcher(start, descriptors, output)
