"""One module a library, found by its name.

Each has `DEVICE`, the kind of device that it runs on, and `load(stream, libraries)`, which returns
a `Backend`. A module imports NumPy and its vendor's packages only when it is loaded, since every
plan asks for the catalogue. Those whose names begin with an underscore are helpers.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from ctypes import CDLL
from pathlib import Path
from types import ModuleType

from farm.model.backend import Backend
from farm.model.run.settings import DeviceKind

__all__ = ["catalogue", "load", "load_own"]


def catalogue() -> dict[str, DeviceKind]:
    """Every backend's name, and the kind of device that it needs."""
    names = (found.name for found in pkgutil.iter_modules(__path__))
    return {name: _module(name).DEVICE for name in names if not name.startswith("_")}


def load(name: str, stream: int, libraries: Sequence[CDLL]) -> Backend:
    """`libraries` are the environment's, already loaded."""
    backend: Backend = _module(name).load(stream, libraries)
    return backend


def load_own(name: str, shipped: Path, kind: DeviceKind, stream: int) -> Backend:
    """A user's function, from the folder that holds the job's shipped files."""
    from farm.backends._own_kernel import OwnKernel

    return OwnKernel(name, shipped, kind, stream)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
