"""Manages a node's cache of installed packages and of bundles of own kernels."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from farm.model.errors import UserError
from farm.model.run.bundle import unpack
from farm.model.run.packages import Package

__all__ = ["install", "install_bundle", "wheels_in"]


def install(package: Package, wheels: str | None) -> str:
    """Install the package unless it is already cached, and return its folder.

    `wheels` is a folder to install from instead of the package index. If several processes ask for
    the same package at once, one installs it and the others wait.
    """
    cache = _packages_folder()
    try:
        folder = cache / f"{package.name}-{package.version}{_wheel_suffix(package, wheels)}"
        if not folder.is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / f".{folder.name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not folder.is_dir():
                    _install_with_uv(package, wheels, folder, lock.fileno())
    except OSError as error:
        raise UserError(f"cannot install {package} into {cache}: {error.strerror}") from None
    return str(folder)


def install_bundle(bundle: bytes) -> str:
    """Unpack the bundle unless it is already cached, and return its folder.

    The folder is named after the bundle's hash.
    """
    cache = _packages_folder().with_name("kernels")
    folder = cache / hashlib.blake2b(bundle, digest_size=20).hexdigest()
    try:
        if not folder.is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache, prefix=".") as staging:
                unpack(bundle, Path(staging, "files"))
                Path(staging, "files").rename(folder)
    except OSError as error:
        # Another worker may have created the folder first.
        if not folder.is_dir():
            raise UserError(f"cannot unpack the kernels in {cache}: {error.strerror}") from None
    return str(folder)


def wheels_in(folder: str, name: str) -> dict[Version | None, list[Path]]:
    """Return the package's wheels in the folder, by version. 1.2 and 1.2.0 count as one."""
    found = defaultdict(list)
    for file in sorted(Path(folder).glob(f"{name.replace('-', '_')}-*-*.whl")):
        found[_parse_version(file.name.split("-")[1])].append(file)
    return found


def _parse_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def _packages_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemm-farm"
    return Path(os.environ.get("FARM_CACHE") or default).absolute() / "packages"


def _wheel_suffix(package: Package, wheels: str | None) -> str:
    """Return a suffix for the cache folder's name that identifies the local wheel files.

    A private build may have the same version as the public release, or as its own previous build.
    The suffix is empty for a package from the index.
    """
    if wheels is None:
        return ""
    files = wheels_in(wheels, package.name).get(_parse_version(package.version))
    if not files:
        raise UserError(f"{wheels} has no wheel of {package}")
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return "-" + hashlib.blake2b(repr(stamps).encode(), digest_size=4).hexdigest()


def _install_with_uv(package: Package, wheels: str | None, folder: Path, lock_fd: int) -> None:
    """Install into a staging folder and then rename it, so that `folder` is never incomplete."""
    staging = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(staging, ignore_errors=True)
    source = ["--no-index", "--find-links", wheels] if wheels else []
    options = ["--quiet", "--no-cache", "--no-deps", "--only-binary", ":all:", *source]
    target = ["--python", sys.executable, "--target", str(staging)]
    completed = subprocess.run(
        [sys.executable, "-P", "-m", "uv", "pip", "install", *options, *target, str(package)],
        # Do not run in the current folder, because its project may have settings for uv.
        cwd=folder.parent,
        # uv inherits the lock, and holds it until it stops writing, even if we are killed.
        pass_fds=(lock_fd,),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if completed.returncode:
        raise UserError(f"uv cannot install {package}: {' '.join(completed.stderr.split())}")
    staging.rename(folder)
