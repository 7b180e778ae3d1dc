"""Identifies which build of a library is loaded."""

import hashlib
import mmap
import struct
from pathlib import Path

from farm.measure.process.distributions import providers_of
from farm.model.backend import Library
from farm.model.run.fingerprint import LibraryInfo

__all__ = ["describe_library"]

# From the ELF specification, for 64-bit files.
_PROGRAM_TABLE = struct.Struct("32xQ14xHH")  # table offset, entry size, number of entries
_SEGMENT = struct.Struct("I4xQ16xQ")  # type, offset, size
_NOTE_SEGMENT = 4
_BUILD_ID_NOTE = struct.pack("I", 3) + b"GNU\0"  # type and owner; they follow the id's length


def describe_library(library: Library) -> LibraryInfo:
    """Return the library's columns of a fingerprint."""
    build = library.build or "+".join(map(_build_id, map(Path, library.files)))
    if library.imports:
        facts = build, sorted(providers_of(library.imports).items())
        build = hashlib.blake2b(repr(facts).encode(), digest_size=20).hexdigest()
    return LibraryInfo(
        library_name=library.name,
        library_version=library.version,
        library_path=library.files[0],
        library_build_id=build,
        library_package=None
        if library.build
        else _owning_package(Path(library.files[0]), library.wheel),
        core_type=library.core_type,
    )


def _build_id(path: Path) -> str:
    """Return the linker's build id, or a hash of the file if it has no build id."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        table_offset, entry_size, entry_count = _PROGRAM_TABLE.unpack_from(image)
        for entry in range(entry_count):
            segment_type, offset, size = _SEGMENT.unpack_from(
                image, table_offset + entry * entry_size
            )
            if (
                segment_type == _NOTE_SEGMENT
                and (note := image.find(_BUILD_ID_NOTE, offset, offset + size)) > 0
            ):
                (length,) = struct.unpack_from("I", image, note - 4)
                return image[note + len(_BUILD_ID_NOTE) : note + len(_BUILD_ID_NOTE) + length].hex()
        return hashlib.blake2b(image, digest_size=20).hexdigest()


def _owning_package(path: Path, wheel: str) -> str | None:
    """Return `name==version` of the installed wheel whose RECORD lists the file, or None."""
    for folder in path.parents:
        for record in folder.glob(f"{wheel}*.dist-info/RECORD"):
            if f"{path.relative_to(folder)}," in record.read_text():
                name, version = record.parent.stem.split("-")
                return f"{name.replace('_', '-')}=={version}"
    return None
