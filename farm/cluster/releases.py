"""The versions of a package that can be had."""

import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from farm.model.errors import UserError

__all__ = ["releases_between"]

_NO_SOLUTION = 1


def releases_between(name: str, oldest: Version, newest: Version, wheels: str | None) -> list[str]:
    """Oldest first, with both ends. From the index that uv installs from, or from `wheels`."""
    found = [_lowest(name, f">={oldest}", wheels)]
    while found[-1] and Version(found[-1]) < newest and Version(found[0]) == oldest:
        found.append(_lowest(name, f">={found[-1]},!={found[-1]}", wheels))
    for end, nearest in ((oldest, found[0]), (newest, found[-1])):
        if not nearest or Version(nearest) != end:
            hint = f"the next is {nearest}" if nearest else "nor of any later one"
            place = wheels or "the package index"
            raise UserError(f"{place} has no wheel of {name} {end} for this machine; {hint}")
    return found


def _lowest(name: str, wanted: str, wheels: str | None) -> str:
    """Empty if there is none. uv has no command that lists versions."""
    source = ["--no-index", "--find-links", wheels] if wheels else []
    options = ["--quiet", "--no-header", "--no-annotate", "--no-deps", "--only-binary", ":all:"]
    choice = ["--resolution", "lowest", "--python", sys.executable]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "uv", "pip", "compile", "-", *options, *choice, *source],
        # Away from the working folder, whose project may have settings for uv.
        cwd=Path(sys.prefix).anchor,
        input=name + wanted,
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, _NO_SOLUTION):
        words = " ".join(done.stderr.split())
        raise UserError(f"uv cannot list {name}; name the releases with --versions. {words}")
    return done.stdout.strip().partition("==")[2]
