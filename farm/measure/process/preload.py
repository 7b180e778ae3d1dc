"""Loads an environment's libraries, and checks that they are the ones that the job asked for."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.model.backend import Library
from farm.model.blas_symbols import find_function
from farm.model.errors import UserError
from farm.model.loaded import file_of
from farm.model.run.packages import WHEELS, Package, WheelLibrary

__all__ = ["check_library_origin", "preload"]


def preload(installed: Mapping[Package, str], paths: Sequence[str]) -> list[ctypes.CDLL]:
    """Load the packages' libraries and then the libraries at `paths`, with global symbols.

    `installed` gives the folder of each package.
    """
    libraries = [
        _load_wheel_library(package, Path(folder), wheel_library)
        for package, folder in installed.items()
        for wheel_library in WHEELS[package.name]
    ]
    return libraries + [_load(path) for path in paths]


def check_library_origin(library: Library, installed: Mapping[Package, str]) -> None:
    """Check that if one of the packages provides this library, the backend uses that copy."""
    for package, folder in installed.items():
        if package.name.replace("-", "_").startswith(library.wheel):
            for file in library.files:
                _check_in_folder(package, Path(folder), file)


def _load_wheel_library(package: Package, folder: Path, wheel_library: WheelLibrary) -> ctypes.CDLL:
    """Load one library of a package, and check its location and the version that it reports."""
    path = min(folder.rglob(wheel_library.pattern), default=None)
    if path is None:
        raise UserError(f"{package} has no {wheel_library.pattern}")
    library = _load(str(path))
    # Look the symbol up globally, as other code would. This reveals a copy of the library that was
    # loaded earlier.
    process = ctypes.CDLL(None)
    name = wheel_library.version_call
    version_call = find_function(process, name)
    if version_call is None:
        raise UserError(f"{path} of {package} does not export {name}")
    _check_in_folder(package, folder, file_of(version_call))
    if name.endswith("GetProperty"):
        numbers = [ctypes.c_int() for _ in range(3)]
        for position, number in enumerate(numbers):
            version_call(position, ctypes.byref(number))
        version = [str(number.value) for number in numbers]
    else:
        version_call.restype = ctypes.c_char_p
        version = re.findall(r"\d+", version_call().decode())[:3]
    if version != [*package.version.partition("+")[0].split("."), "0", "0"][:3]:
        raise UserError(f"{package} was asked for, but its {path.name} is {'.'.join(version)}")
    return library


def _check_in_folder(package: Package, folder: Path, file: str) -> None:
    if not Path(file).is_relative_to(folder.resolve()):
        raise UserError(f"{package} was asked for, but {file} is loaded in its place")


def _load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise UserError(f"a library cannot be loaded: {error}") from None
