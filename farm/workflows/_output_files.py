"""Checks and creates the directories for output files that are not part of the store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farm.model.errors import Incomplete, UserError

__all__ = ["check_directory", "writing_to"]


def check_directory(path: Path) -> None:
    """Raise UserError unless the directory can be written or created. It leaves no file behind.

    Call it before the work whose results go there.
    """
    try:
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"{path} is not a writable directory: {error.strerror}") from None


@contextmanager
def writing_to(directory: Path) -> Iterator[None]:
    """Create the directory if necessary, and turn an OSError in the block into Incomplete."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Incomplete(f"cannot write to {directory}: {error.strerror}") from None
