"""The files of users' own kernels, as they travel to every node: one zip archive."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

__all__ = ["Source", "names_in", "pack", "sources_in", "unpack"]

_INDEX = "sources.json"


class Source(NamedTuple):
    """Where a backend's function is, within the archive."""

    folder: str
    """It goes on the import path."""
    module: str
    function: str


def pack(files: Mapping[str, bytes], sources: Mapping[str, Source]) -> bytes:
    """The same files give the same bytes, whenever they were saved."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        index = json.dumps(sources, sort_keys=True).encode()
        for name, contents in sorted({**files, _INDEX: index}.items()):
            archive.writestr(zipfile.ZipInfo(name), contents)
    return buffer.getvalue()


def names_in(bundle: bytes) -> list[str]:
    """Of the backends."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return list(json.loads(archive.read(_INDEX)))


def unpack(bundle: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        archive.extractall(folder)


def sources_in(folder: Path) -> dict[str, Source]:
    """By backend, of an archive that was unpacked there."""
    return {name: Source(*each) for name, each in json.loads((folder / _INDEX).read_text()).items()}
