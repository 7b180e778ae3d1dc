"""The built-in backends. Each is one module, and has the name of that module.

A backend module defines `DEVICE`, the kind of device that it runs on or None for either, and
`load(stream, libraries)`, which returns a `Backend`. `stream` is 0 on a CPU. Modules whose names
start with an underscore are helpers. docs/backends.md explains how to add a backend.

A backend module must import NumPy and its vendor's packages only inside functions, because planning
a job imports every backend module, even on machines that lack those packages.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from ctypes import CDLL
from types import ModuleType

from farm.model.backend import Backend
from farm.model.platforms import DeviceKind
from farm.model.protocol.messages import Start

__all__ = ["catalog", "load", "load_own"]


def catalog() -> dict[str, DeviceKind | None]:
    """Return the name of each built-in backend, with its `DEVICE`."""
    names = (found.name for found in pkgutil.iter_modules(__path__))
    return {name: _module(name).DEVICE for name in names if not name.startswith("_")}


def load(name: str, stream: int, libraries: Sequence[CDLL]) -> Backend:
    """Load a built-in backend. `libraries` are the environment's libraries, already loaded."""
    backend: Backend = _module(name).load(stream, libraries)
    return backend


def load_own(name: str, start: Start, device_kind: DeviceKind, stream: int) -> Backend:
    """Load an own kernel as a backend, from the environment or from the job's bundle."""
    from farm.backends._own.kernel import OwnKernel

    return OwnKernel(name, start, device_kind, stream)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
