"""Identifies this copy of gemm-farm, so that all nodes can be checked to have the same one."""

import hashlib
from functools import cache
from pathlib import Path

import farm

__all__ = ["source_version"]


@cache
def source_version() -> str:
    """Return the version with a hash of the source, because two commits can share a version."""
    package, digest = Path(farm.__file__).parent, hashlib.blake2b(digest_size=4)
    for path in sorted(path for kind in ("*.py", "*.cu") for path in package.rglob(kind)):
        digest.update(path.read_bytes())
    return f"{farm.__version__}+{digest.hexdigest()}"
