"""Finds the Python distributions that this process has loaded."""

import sys
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from farm.model.loaded import loaded_files
from farm.model.run.packages import normalized_name

__all__ = ["installed_versions", "loaded_distributions", "providers_of"]


class _Distribution(NamedTuple):
    name: str
    version: str
    folder: str
    record: Path


def installed_versions() -> dict[str, str]:
    """Return the version of each distribution. Of two copies, the first on the path counts."""
    return {each.name: each.version for each in reversed(_distributions())}


def loaded_distributions() -> dict[str, str]:
    """Return the version of each distribution that has a module or a shared library loaded."""
    # Any ordinary access to an attribute would make a lazy module load.
    loaded = (each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType))
    modules = (object.__getattribute__(each, "__dict__") for each in loaded)
    files = {*loaded_files("lib"), *(str(each.get("__file__")) for each in modules)}
    found = {}
    for folder in dict.fromkeys(each.folder for each in reversed(_distributions())):
        prefixes = {f"{folder}/", f"{Path(folder).resolve()}/"}
        inside = {file.removeprefix(each) for each in prefixes for file in files}
        for each in (each for each in _distributions() if each.folder == folder):
            if not inside.isdisjoint(_files(each)):
                found[each.name] = each.version
    return found


def providers_of(modules: Collection[str]) -> dict[str, str]:
    """Return the version of each distribution that provides one of these top-level modules."""
    versions = installed_versions()
    return {
        each.name: each.version
        for each in _distributions()
        if versions[each.name] == each.version
        and any(file.partition("/")[0].partition(".")[0] in modules for file in _files(each))
    }


@cache
def _distributions() -> list[_Distribution]:
    """List the distributions in the order of the path.

    `importlib.metadata` would take seconds with PyTorch installed, and every process needs this.
    """
    found = []
    for folder in dict.fromkeys(filter(None, sys.path)):
        for record in sorted(Path(folder).glob("*-*.dist-info/RECORD")):
            name, _, version = record.parent.stem.partition("-")
            found.append(_Distribution(normalized_name(name), version, folder, record))
    return found


def _files(distribution: _Distribution) -> Iterator[str]:
    lines = distribution.record.read_text(errors="replace").splitlines()
    return (line.partition(",")[0] for line in lines)
