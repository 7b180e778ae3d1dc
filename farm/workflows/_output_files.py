"""The files that commands write besides the store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farm.model.errors import Incomplete, UserError

__all__ = ["check_folder", "writing_to"]


def check_folder(folder: Path) -> None:
    """Before any work is spent: that it can be made or written. Nothing is left behind."""
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"{folder} is no folder that can be written: {error.strerror}") from None


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Incomplete(f"cannot write to {folder}: {error.strerror}") from None
