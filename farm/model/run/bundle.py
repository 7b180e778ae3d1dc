"""The bundle: a zip archive that carries the files of own kernels to every node."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

__all__ = ["Source", "digest_of", "names_in", "pack", "sources_in", "unpack"]

_INDEX = "sources.json"


class Source(NamedTuple):
    """The location of an own kernel's function in the bundle."""

    folder: str
    """The folder to put on the import path, relative to the root of the bundle. It is empty if
    the submitter has no copy of the module."""
    module: str
    function: str
    digest: str = ""
    """A hash of the files that this kernel uses. Other kernels of the bundle do not affect it."""
    imports: Sequence[str] = ()
    """The top-level modules that those files import."""


def digest_of(files: Mapping[str, Path]) -> str:
    """Return a hash of the names and contents of these files."""
    digest = hashlib.blake2b(digest_size=20)
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            digest.update(name.encode() + hashlib.file_digest(file, "blake2b").digest())
    return digest.hexdigest()


def pack(files: Mapping[str, bytes], sources: Mapping[str, Source]) -> bytes:
    """Return a bundle of these files and sources.

    The same contents always give the same bytes, because no modification times are stored.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        index = json.dumps(sources, sort_keys=True).encode()
        for name, contents in sorted({**files, _INDEX: index}.items()):
            archive.writestr(zipfile.ZipInfo(name), contents)
    return buffer.getvalue()


def names_in(bundle: bytes) -> list[str]:
    """Return the names of the backends in a bundle."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return list(json.loads(archive.read(_INDEX)))


def unpack(bundle: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        archive.extractall(folder)


def sources_in(folder: Path) -> dict[str, Source]:
    """Return the source of each backend in a bundle that was unpacked into this folder."""
    return {name: Source(*each) for name, each in json.loads((folder / _INDEX).read_text()).items()}
