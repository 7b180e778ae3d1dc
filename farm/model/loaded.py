"""Finds the files that this process has actually loaded, by reading /proc/self/maps."""

import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

__all__ = ["file_of", "loaded_files"]


def loaded_files(prefix: str) -> list[str]:
    """Return the sorted paths of the loaded files whose names start with `prefix`."""
    return sorted({path for _, path in _mappings() if Path(path).name.startswith(prefix)})


def file_of(function: Any) -> str:
    """Return the path of the file that contains the code of this ctypes function."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return next(path for addresses, path in _mappings() if address in addresses)


def _mappings() -> Iterator[tuple[range, str]]:
    """Yield the address range and the path of each named memory mapping."""
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        match line.split(maxsplit=5):
            case [addresses, _, _, _, _, path]:
                low, high = addresses.split("-")
                yield range(int(low, 16), int(high, 16)), path
