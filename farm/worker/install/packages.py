"""Installs packages with uv, into folders of the node's cache."""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from packaging.version import InvalidVersion, Version

from farm.model.errors import UserError
from farm.model.run.packages import Package, normalized_name
from farm.model.text import listed, on_one_line
from farm.worker.containers.runtimes import Command
from farm.worker.install.cache import cache_folder, cached, key_of

__all__ = ["UV", "install", "install_on_top", "source_options", "wheels_in"]

UV = (sys.executable, "-P", "-m", "uv", "--color", "never")


def install(package: Package, wheels: str | None) -> str:
    """Install the wheel of a library without its dependencies, and return its folder.

    `wheels` is a folder to install from instead of the package index.
    """
    suffix = ""
    if wheels is not None:
        if not (files := wheels_in(wheels, package.name).get(_parse_version(package.version))):
            raise UserError(f"{wheels} has no wheel of {package}")
        suffix = f"-{key_of(_stamps(files), size=4)}"
    options = ["--only-binary", ":all:", "--python", sys.executable, *source_options(wheels)]
    folder = cache_folder("packages") / f"{package.name}-{package.version}{suffix}"
    return str(cached(folder, partial(_install_into, [str(package)], options)))


def install_on_top(
    requirements: Sequence[str],
    wheels: str | None,
    python: str,
    image: str | None = None,
    uv: Command | None = None,
) -> str:
    """Install requirements with their dependencies, and return the folder to put on the path.

    The folder has only what the interpreter `python` does not already have in a suitable version.
    For an interpreter in a container, `image` is the digest, and `uv` runs uv in it.
    """
    interpreter = ["--python", python]
    options = [*interpreter, *source_options(wheels)]

    def create(draft: Path, lock: int) -> None:
        # A local wheel may be another build of the version that the interpreter has.
        names = (re.split(r"[\[=]", each)[0] for each in requirements if "/" not in each)
        local = [f"--reinstall-package={n}" for n in names if wheels and wheels_in(wheels, n)]
        dry_run = ["install", "--dry-run", "--break-system-packages", *local, *options]
        report = _uv_pip([*dry_run, *requirements], f"install {listed(requirements)}", uv).stderr
        draft.mkdir()
        if lacking := re.findall(r"^ \+ (.+?)(?: \(from .*)?$", report, re.M):
            _install_into(lacking, options, draft, lock, uv)

    # The folder depends on what the interpreter has, so an upgrade of that gives a new one.
    base = _uv_pip(["freeze", *interpreter], f"inspect {python}", uv).stdout
    stamps = _stamps(Path(wheels).iterdir()) if wheels and Path(wheels).is_dir() else wheels
    key = key_of(sorted(requirements), python, base, stamps, *([image] if image else []))
    return str(cached(cache_folder("environments") / key, create))


def source_options(wheels: str | None) -> list[str]:
    return ["--no-index", "--find-links", wheels] if wheels else []


def wheels_in(folder: str, name: str) -> dict[Version | None, list[Path]]:
    """Return the package's wheels in the folder, by version. 1.2 and 1.2.0 count as one."""
    found = defaultdict(list)
    for file in sorted(Path(folder).glob("*-*-*.whl")):
        package, version, *_ = file.name.split("-")
        if normalized_name(package) == name:
            found[_parse_version(version)].append(file)
    return found


def _parse_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def _stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Identify local wheels. A private build may have the same version as another build."""
    wheels = sorted(file for file in files if file.name.endswith((".whl", ".tar.gz")))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in wheels]


def _install_into(
    requirements: list[str], options: list[str], folder: Path, lock: int, uv: Command | None = None
) -> None:
    arguments = ["install", "--quiet", "--no-cache", "--no-deps", "--target", str(folder), *options]
    _uv_pip([*arguments, *requirements], f"install {listed(requirements)}", uv, lock)


def _uv_pip(
    arguments: list[str], task: str, uv: Command | None, *locks: int
) -> "subprocess.CompletedProcess[str]":
    completed = subprocess.run(
        [*(uv.arguments if uv else UV), "pip", *arguments],
        env=uv.variables if uv else None,
        # Do not run in the current folder, because its project may have settings for uv.
        cwd=Path(sys.prefix).anchor,
        pass_fds=locks,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if completed.returncode:
        raise UserError(f"uv cannot {task}: {on_one_line(completed.stderr)}")
    return completed
