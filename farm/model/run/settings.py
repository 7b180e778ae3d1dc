"""What a run holds constant over its cases."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from farm.model.kinds import (
    Kind,
)
from farm.model.run.packages import CPU_WHEEL, Package
from farm.model.text import listed, quoted

__all__ = [
    "DEFAULT_BACKENDS",
    "HIDDEN",
    "NAMED_SETUPS",
    "DeviceKind",
    "Environment",
    "Settings",
    "default_backend",
]

DeviceKind = Literal["cpu", "gpu"]

DEFAULT_BACKENDS = {"gpu": "cublas", "cpu": "blas"}

# The fewest set-ups that show their own scatter, and enough to compare between runs.
NAMED_SETUPS = {"fast": 2, "precise": 6}

# Stands for a value of `env`, which may be a secret, in whatever is stored.
HIDDEN = "<hidden>"


def default_backend(device: DeviceKind, kind: Kind) -> str:
    """Return the backend of a suite that does not name one."""
    return kind.gpu_backend if device == "gpu" and kind.gpu_backend else DEFAULT_BACKENDS[device]


@dataclass(frozen=True)
class Environment:
    """One software stack under test."""

    name: str = "default"
    libraries: tuple[str, ...] = ()
    """Absolute paths, loaded in this order after the packages and before anything else."""
    env: Mapping[str, str] = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    wheels: str | None = None
    """A folder to install the packages from, in place of an index."""
    python: str | None = None
    """Another interpreter than the actor's."""

    @property
    def variables(self) -> str | None:
        """The names in `env`, and a hash of the values."""
        if not self.env:
            return None
        values = json.dumps(dict(self.env), sort_keys=True).encode()
        digest = hashlib.blake2b(values, digest_size=4).hexdigest()
        return f"{', '.join(sorted(self.env))} ({digest})"

    def misfit(self, backends: Collection[str]) -> str | None:
        """Why its packages cannot serve these backends, where that shows before any download."""
        if self.libraries or not self.packages:
            return None
        for_cpu = [package.name == CPU_WHEEL for package in self.packages]
        given = f"environment {quoted(self.name)}: {listed(self.packages)} is"
        if DEFAULT_BACKENDS["cpu"] in backends and not any(for_cpu):
            return f"{given} for a GPU, and cases would run on a CPU; its package is {CPU_WHEEL}"
        if DEFAULT_BACKENDS["gpu"] in backends and all(for_cpu):
            return f"{given} for a CPU, and cases would run on a GPU; --cpu-workers 1 tests the CPU"
        return None


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    cache: str = "cold"
    timeout_s: float = 60.0
    setups: int = 3
    verify: bool = True
    time: bool = True
