"""A node's cache of packages, builds and bundles of own kernels."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from farm.model.errors import UserError

__all__ = ["cache_folder", "cached", "key_of", "locked"]


def cache_folder(kind: str) -> Path:
    """Return the directory for one kind of cached item, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemm-farm"
    return Path(os.environ.get("FARM_CACHE") or default).absolute() / kind


def key_of(*facts: object, size: int = 8) -> str:
    """Return a hash of the facts, for use in the name of a cached item."""
    return hashlib.blake2b(repr(facts).encode(), digest_size=size).hexdigest()


@contextmanager
def locked(item: Path) -> Iterator[int]:
    """Wait for the lock of a cached item, and yield its descriptor. An OSError becomes UserError.

    A child process that inherits the descriptor holds the lock for as long as it may be writing.
    """
    try:
        item.parent.mkdir(parents=True, exist_ok=True)
        with item.with_name(f".{item.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock.fileno()
    except OSError as error:
        raise UserError(f"cannot create {item}: {error.strerror}") from None


def cached(folder: Path, create: Callable[[Path, int], object]) -> Path:
    """Return the folder, after creating it unless it exists. Other processes wait meanwhile.

    `create` gets a draft directory to make, and the lock's descriptor. The draft is renamed when it
    returns, so the folder is never incomplete.
    """
    if not folder.is_dir():
        with locked(folder) as lock:
            if not folder.is_dir():
                draft = folder.with_name(f".{folder.name}.draft")
                shutil.rmtree(draft, ignore_errors=True)
                create(draft, lock)
                draft.rename(folder)
    return folder
