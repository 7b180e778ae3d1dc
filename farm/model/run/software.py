"""Defines when two measurements used the same software.

The scheduler, the workers, baselines, the release gate and the dashboard all use this definition.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from farm.model.run.packages import WHEELS, versions_in

__all__ = ["SOFTWARE_COLUMNS", "SharedSoftware", "Software", "runtime_title", "same_software"]

# The columns of a row or fingerprint that `Software.of` reads.
SOFTWARE_COLUMNS = (
    "library_build_id",
    "driver_version",
    "libcuda_path",
    "cuda_runtime_version",
    "variables",
    "packages",
    "commit",
    "image",
)

_Key = TypeVar("_Key")


class SharedSoftware(NamedTuple):
    """The software that all backends of one process share."""

    driver: str | None
    libcuda: str | None
    """The file name of the user-mode driver, unless it is the one that belongs to `driver`."""
    cuda_runtime: str | None
    variables: str | None
    """The environment's `env`: the names, and a hash of the values."""
    packages: str | None
    """The environment's `packages`, except the wheels of libraries, which have a build id."""
    commit: str | None
    image: str | None = None


class Software(NamedTuple):
    """The software behind one backend's results.

    Paths, hosts and wheel names are not part of it, because one build can be installed anywhere.
    """

    build_id: str | None
    shared: SharedSoftware

    @property
    def digest(self) -> str:
        """A short text that identifies the software. Rows store it, so it must never change."""
        facts = json.dumps([self.build_id, *self.shared])
        return hashlib.blake2b(facts.encode(), digest_size=8).hexdigest()

    @classmethod
    def of(cls, columns: Mapping[Any, Any]) -> "Software":
        """Read the software from a row, or from the columns of a fingerprint."""
        # pandas gives NaN for a missing text.
        build_id, driver, libcuda_paths, cuda_runtime, variables, packages, commit, image = (
            value if isinstance(value := columns.get(name), str) else None
            for name in SOFTWARE_COLUMNS
        )
        names = {PurePath(path).name for path in (libcuda_paths or "").split(", ")}
        libcuda = ", ".join(sorted(names - {"", f"libcuda.so.{driver}"})) or None
        pins = sorted(
            f"{n} {version}" for n, version in versions_in(packages).items() if n not in WHEELS
        )
        shared = SharedSoftware(
            driver, libcuda, cuda_runtime, variables, ", ".join(pins) or None, commit, image
        )
        return cls(build_id, shared)


def same_software(first: Mapping[_Key, Software], second: Mapping[_Key, Software]) -> bool:
    """Return whether two runs or processes used the same software.

    Each key names a backend. A backend that only one side loaded is ignored, because a filtered
    run loads only the backends that its cases need.
    """
    ours, theirs = ({each.shared for each in side.values()} for side in (first, second))
    return ours == theirs and all(first[key] == second[key] for key in first.keys() & second.keys())


def runtime_title(version: str) -> str:
    """Return a `cuda_runtime_version` with its runtime's name, which only HIP's has already."""
    return f"CUDA {version}" if version[:1].isdigit() else version
