"""Writing a file so that a reader finds the old one or the new one, and never a part of either."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from farm.model.errors import Incomplete

__all__ = ["atomic"]


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Parquet readers pass over names that begin with a dot."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise Incomplete(f"cannot write {path}: {error.strerror or error}") from None
