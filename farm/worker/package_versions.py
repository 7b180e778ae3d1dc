"""The versions of a package that can be had."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from farm.model.errors import UserError
from farm.worker.package_cache import wheels_in

__all__ = ["releases_between"]


def releases_between(name: str, oldest: Version, newest: Version, wheels: str | None) -> list[str]:
    """Oldest first, with both ends. From `wheels`, or else the index that uv installs from."""
    releases = sorted(filter(None, wheels_in(wheels, name))) if wheels else _indexed(name, oldest)
    found, end, hint = [], oldest, "nor of any later one"
    for release in (each for each in releases if each >= oldest):
        if release > end:
            hint = f"the next is {release}"
            break
        found.append(str(release))
        if release == newest:
            return found
        end = newest
    raise UserError(f"{wheels or 'the package index'} has no wheel of {name} {end}; {hint}")


def _indexed(name: str, oldest: Version) -> Iterator[Version]:
    """Those with a wheel for this machine. uv cannot list them, and is asked for one at a time."""
    options = ["--quiet", "--no-header", "--no-annotate", "--no-deps", "--only-binary", ":all:"]
    choice = ["--resolution", "lowest", "--python", sys.executable]
    wanted = f">={oldest.public}"
    while True:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "uv", "pip", "compile", "-", *options, *choice],
            # Away from the working folder, whose project may have settings for uv.
            cwd=Path(sys.prefix).anchor,
            input=name + wanted,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            words = " ".join(done.stderr.split())
            raise UserError(f"uv finds no {name}{wanted}; --versions names the releases. {words}")
        yield (release := Version(done.stdout.partition("==")[2]))
        wanted = f">={release.public},!={release.public}"
