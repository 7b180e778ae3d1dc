"""A node's cache of installed packages, and of users' own kernels."""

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

__all__ = ["install", "receive", "wheels_in"]


def install(package: Package, wheels: str | None) -> str:
    """The package's folder. Of several processes that ask at once, one installs and all wait."""
    cache = _cache()
    try:
        folder = cache / f"{package.name}-{package.version}{_origin(package, wheels)}"
        if not folder.is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / f".{folder.name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not folder.is_dir():
                    _install(package, wheels, folder, lock.fileno())
    except OSError as error:
        raise UserError(f"cannot install {package} into {cache}: {error.strerror}") from None
    return str(folder)


def receive(bundle: bytes) -> str:
    """The folder that holds its files, named for their hash."""
    cache = _cache().with_name("kernels")
    folder = cache / hashlib.blake2b(bundle, digest_size=20).hexdigest()
    try:
        if not folder.is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache, prefix=".") as draft:
                unpack(bundle, Path(draft, "whole"))
                Path(draft, "whole").rename(folder)
    except OSError as error:
        # Another worker may have been quicker.
        if not folder.is_dir():
            raise UserError(f"cannot put the kernels into {cache}: {error.strerror}") from None
    return str(folder)


def wheels_in(folder: str, name: str) -> dict[Version | None, list[Path]]:
    """A package's files, by version: 1.2 and 1.2.0 are one."""
    found = defaultdict(list)
    for file in sorted(Path(folder).glob(f"{name.replace('-', '_')}-*-*.whl")):
        found[_version(file.name.split("-")[1])].append(file)
    return found


def _version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def _cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemm-farm"
    return Path(os.environ.get("FARM_CACHE") or usual).absolute() / "packages"


def _origin(package: Package, wheels: str | None) -> str:
    """A private build may share its version with the public one, or with its own last build."""
    if wheels is None:
        return ""
    files = wheels_in(wheels, package.name).get(_version(package.version))
    if not files:
        raise UserError(f"{wheels} has no wheel of {package}")
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return "-" + hashlib.blake2b(repr(stamps).encode(), digest_size=4).hexdigest()


def _install(package: Package, wheels: str | None, folder: Path, lock: int) -> None:
    """The folder appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    source = ["--no-index", "--find-links", wheels] if wheels else []
    options = ["--quiet", "--no-cache", "--no-deps", "--only-binary", ":all:", *source]
    places = ["--python", sys.executable, "--target", str(draft)]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "uv", "pip", "install", *options, *places, str(package)],
        # Away from the working folder, whose project may have settings for uv.
        cwd=folder.parent,
        # If we are killed, uv holds the lock until it has stopped writing.
        pass_fds=(lock,),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise UserError(f"uv cannot install {package}: {' '.join(done.stderr.split())}")
    draft.rename(folder)
