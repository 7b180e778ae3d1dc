"""Loading an environment's libraries, and making sure that they are the ones asked for."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.model.backend import Library
from farm.model.errors import UserError
from farm.model.loaded import file_of
from farm.model.run.packages import WHEELS, Package, WheelLibrary

__all__ = ["check_tested", "preload"]


def preload(installed: Mapping[Package, str], paths: Sequence[str]) -> list[ctypes.CDLL]:
    """The packages' libraries and then those at `paths`, each for all later code to use."""
    libraries = [
        _load_part(package, Path(folder), part)
        for package, folder in installed.items()
        for part in WHEELS[package.name]
    ]
    return libraries + [_load(path) for path in paths]


def check_tested(library: Library, installed: Mapping[Package, str]) -> None:
    """If a package brings a library of this kind, the backend must be calling that one."""
    for package, folder in installed.items():
        if package.name.replace("-", "_").startswith(library.wheel):
            for file in library.files:
                _check_place(package, Path(folder), file)


def _load_part(package: Package, folder: Path, part: WheelLibrary) -> ctypes.CDLL:
    path = min(folder.rglob(part.pattern), default=None)
    if path is None:
        raise UserError(f"{package} has no {part.pattern}")
    library = _load(str(path))
    # Looked up as other code would, so that a copy which was loaded earlier gives itself away.
    process = ctypes.CDLL(None)
    name = part.version_call
    call = getattr(process, f"scipy_{name}", None) or getattr(process, name, None)
    if call is None:
        raise UserError(f"{path} of {package} has no {name}")
    _check_place(package, folder, file_of(call))
    if name.endswith("GetProperty"):
        numbers = [ctypes.c_int() for _ in range(3)]
        for position, number in enumerate(numbers):
            call(position, ctypes.byref(number))
        version = [str(number.value) for number in numbers]
    else:
        call.restype = ctypes.c_char_p
        version = re.findall(r"\d+", call().decode())[:3]
    if version != [*package.version.partition("+")[0].split("."), "0", "0"][:3]:
        raise UserError(f"{package} was asked for, but its {path.name} is {'.'.join(version)}")
    return library


def _check_place(package: Package, folder: Path, file: str) -> None:
    if not Path(file).is_relative_to(folder.resolve()):
        raise UserError(f"{package} was asked for, but {file} is loaded in its place")


def _load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise UserError(f"a library cannot be loaded: {error}") from None
