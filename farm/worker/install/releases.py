"""Lists the available releases of a package."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from farm.model.errors import UserError
from farm.worker.install.packages import UV, wheels_in

__all__ = ["releases_between"]


def releases_between(name: str, oldest: Version, newest: Version, wheels: str | None) -> list[str]:
    """Return the releases from `oldest` to `newest` inclusive, oldest first.

    They come from the `wheels` folder if one is given, and otherwise from the index that uv
    installs from. Raises UserError if `oldest` or `newest` does not exist.
    """
    releases = (
        sorted(filter(None, wheels_in(wheels, name)))
        if wheels
        else _releases_in_index(name, oldest)
    )
    found, missing, hint = [], oldest, "nor of any later one"
    for release in (each for each in releases if each >= oldest):
        if release > missing:
            hint = f"the next is {release}"
            break
        found.append(str(release))
        if release == newest:
            return found
        missing = newest
    raise UserError(f"{wheels or 'the package index'} has no wheel of {name} {missing}; {hint}")


def _releases_in_index(name: str, oldest: Version) -> Iterator[Version]:
    """Yield the releases from `oldest` onward that have a wheel for this machine.

    uv cannot list releases, so it is asked repeatedly for the lowest one after the last.
    """
    options = ["--quiet", "--no-header", "--no-annotate", "--no-deps", "--only-binary", ":all:"]
    resolution = ["--resolution", "lowest", "--python", sys.executable]
    specifier = f">={oldest.public}"
    while True:
        completed = subprocess.run(
            [*UV, "pip", "compile", "-", *options, *resolution],
            # Do not run in the current folder, because its project may have settings for uv.
            cwd=Path(sys.prefix).anchor,
            input=name + specifier,
            capture_output=True,
            text=True,
        )
        if completed.returncode:
            error = " ".join(completed.stderr.split())
            raise UserError(
                f"uv cannot find {name}{specifier}; list the releases with --versions. {error}"
            )
        yield (release := Version(completed.stdout.partition("==")[2]))
        specifier = f">={release.public},!={release.public}"
