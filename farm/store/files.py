"""Writing a file so that a reader finds the old one or the new one, and never a part of either."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from farm.model.errors import Incomplete, UserError
from farm.store.location import Store

__all__ = ["atomic", "check_writable", "read_file", "remove", "remove_drafts"]

# Parquet readers pass over names that begin with a dot.
_DRAFT = ".draft-"


@contextmanager
def atomic(
    store: Store, path: Path, guard: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """An object store gets a draft too, as closing a stream commits it however little it holds.

    `guard` may still raise when the draft is written, which can have taken long.
    """
    draft = path.with_name(_DRAFT + secrets.token_hex(8))
    try:
        with _create(store, draft) as file:
            yield file
        guard()
        store.files.move(str(draft), str(path))
    except BaseException as error:
        with suppress(OSError):
            store.files.delete_file(str(draft))
        if isinstance(error, OSError):
            raise Incomplete(f"cannot write {store.shown(path)}: {_cause(error)}") from None
        raise


def read_file(store: Store, path: Path) -> bytes | None:
    """None if there is none. Raises OSError."""
    try:
        with store.files.open_input_stream(str(path)) as file:
            return bytes(file.read())
    except FileNotFoundError:
        return None


def remove(store: Store, path: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            store.files.delete_file(str(path))
    except OSError as error:
        raise Incomplete(f"cannot remove {store.shown(path)}: {_cause(error)}") from None


def remove_drafts(store: Store, folder: Path) -> None:
    """Those that a killed writer left."""
    for path in store.listing(folder):
        if path.name.startswith(_DRAFT):
            remove(store, path)


def check_writable(store: Store) -> None:
    """Before any work is spent on a run. It leaves no folder behind."""
    try:
        if isinstance(store.root, Path):
            places = (store.root, *store.root.absolute().parents)
            tempfile.TemporaryFile(dir=next(each for each in places if each.exists())).close()
        else:
            probe = str(store.run_file("", _DRAFT + secrets.token_hex(8)))
            store.files.open_output_stream(probe).close()
            store.files.delete_file(probe)
    except OSError as error:
        raise UserError(f"cannot write the store {store.root}: {_cause(error)}") from None


@contextmanager
def _create(store: Store, path: Path) -> Iterator[BinaryIO]:
    if not store.is_local:
        with store.files.open_output_stream(str(path)) as stream:
            yield stream
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _cause(error: OSError) -> str:
    return error.strerror or str(error)
