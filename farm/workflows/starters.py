"""Writes the starter jobs, and the example kernel that one of them runs."""

from importlib.resources import files
from pathlib import Path

from farm.model.errors import UserError

__all__ = ["write_starters"]


def write_starters(folder: str | Path) -> dict[Path, bool]:
    """Write the starter jobs and the example kernel to the directory `folder`.

    Returns each file's path, and whether it was written. An existing file is never overwritten.

    Raises UserError if the directory cannot be created or written.
    """
    folder, written = Path(folder), {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for job in sorted(files("jobs").iterdir(), key=lambda each: each.name):
            if job.name.endswith((".toml", ".py", ".cpp")) and not job.name.startswith("_"):
                path = folder / job.name
                written[path] = not path.exists()
                if written[path]:
                    path.write_bytes(job.read_bytes())
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    return written
