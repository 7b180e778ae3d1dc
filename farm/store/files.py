"""Reads and writes the store's files.

Writes are atomic: a reader sees either the old file or the new one, and never a partial file.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from farm.model.errors import Incomplete, UserError
from farm.store.location import Store

__all__ = [
    "atomic",
    "check_writable",
    "read_file",
    "read_parsed",
    "remove",
    "remove_temporary_files",
]

# The prefix of a temporary file. Parquet readers skip names that start with a dot.
_TEMPORARY_PREFIX = ".draft-"

# The seconds between the attempts to read a file from a bucket.
_RETRY_PAUSES = (0.0, 0.02, 0.05, 0.1, 0.2, 0.5)

_Parsed = TypeVar("_Parsed")


@contextmanager
def atomic(
    store: Store, path: Path, before_commit: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and move it to `path` if the block succeeds.

    Object stores need the temporary file too, because closing a stream commits it even if it is
    incomplete. Writing can take a long time, so `before_commit` is called just before the move, and
    may raise to cancel it. An OSError is raised as Incomplete.
    """
    temporary = path.with_name(_TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        with _create(store, temporary) as file:
            yield file
        before_commit()
        store.files.move(str(temporary), str(path))
    except BaseException as error:
        with suppress(OSError):
            store.files.delete_file(str(temporary))
        if isinstance(error, OSError):
            raise Incomplete(f"cannot write {store.shown(path)}: {_error_text(error)}") from None
        raise


def read_file(store: Store, path: Path) -> bytes | None:
    """Return the file's contents, or None if it does not exist. Other failures raise OSError."""
    try:
        with store.files.open_input_stream(str(path)) as file:
            return bytes(file.read())
    except FileNotFoundError:
        return None


def read_parsed(store: Store, path: Path, parse: Callable[[bytes], _Parsed]) -> _Parsed | None:
    """Read and parse a file, or return None if it does not exist.

    pyarrow asks a bucket for a file's size and then for that many bytes, so a file that is replaced
    in between comes back cut short. The error of `parse` is therefore raised only once several
    reads have failed.
    """
    for pause in () if store.is_local else _RETRY_PAUSES:
        with suppress(OSError, ValueError):
            contents = read_file(store, path)
            return None if contents is None else parse(contents)
        time.sleep(pause)
    contents = read_file(store, path)
    return None if contents is None else parse(contents)


def remove(store: Store, path: Path) -> None:
    """Delete a file if it exists. Raises Incomplete on failure."""
    try:
        with suppress(FileNotFoundError):
            store.files.delete_file(str(path))
    except OSError as error:
        raise Incomplete(f"cannot remove {store.shown(path)}: {_error_text(error)}") from None


def remove_temporary_files(store: Store, directory: Path) -> None:
    """Delete the temporary files that a killed writer left in a directory."""
    for path in store.listing(directory):
        if path.name.startswith(_TEMPORARY_PREFIX):
            remove(store, path)


def check_writable(store: Store) -> None:
    """Check that the store is writable, before a run does any work. No directory is created."""
    try:
        if isinstance(store.root, Path):
            candidates = (store.root, *store.root.absolute().parents)
            tempfile.TemporaryFile(dir=next(each for each in candidates if each.exists())).close()
        else:
            probe = str(store.run_file("", _TEMPORARY_PREFIX + secrets.token_hex(8)))
            store.files.open_output_stream(probe).close()
            store.files.delete_file(probe)
    except OSError as error:
        raise UserError(f"cannot write the store {store.root}: {_error_text(error)}") from None


@contextmanager
def _create(store: Store, path: Path) -> Iterator[BinaryIO]:
    """Open a new file for writing. A local file is synced to disk before it is closed."""
    if not store.is_local:
        with store.files.open_output_stream(str(path)) as stream:
            yield stream
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _error_text(error: OSError) -> str:
    return error.strerror or str(error)
