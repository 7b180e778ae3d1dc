"""Which files this process has really loaded."""

import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

__all__ = ["file_of", "loaded_files"]


def loaded_files(prefix: str) -> list[str]:
    """The loaded files whose names begin so."""
    return sorted({path for _, path in _mappings() if Path(path).name.startswith(prefix)})


def file_of(function: Any) -> str:
    """The file that holds the code of this ctypes function."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return next(path for addresses, path in _mappings() if address in addresses)


def _mappings() -> Iterator[tuple[range, str]]:
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        match line.split(maxsplit=5):
            case [addresses, _, _, _, _, path]:
                low, high = addresses.split("-")
                yield range(int(low, 16), int(high, 16)), path
