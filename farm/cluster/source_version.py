"""Which gemm-farm this is."""

import hashlib
from functools import cache
from pathlib import Path

from farm import __version__

__all__ = ["source_version"]


@cache
def source_version() -> str:
    """The version, and a hash of the source: two commits may share a version."""
    package, digest = Path(__file__).parents[1], hashlib.blake2b(digest_size=4)
    for path in sorted(path for kind in ("*.py", "*.cu") for path in package.rglob(kind)):
        digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()}"
