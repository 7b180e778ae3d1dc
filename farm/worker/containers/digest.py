"""Computes the digest of an image that is a file or a folder."""

import hashlib
import os
from pathlib import Path

from farm.model.errors import UserError
from farm.worker.install.cache import cache_folder, cached, key_of

__all__ = ["digest_of_image"]


def digest_of_image(image: Path) -> str:
    """Return the SHA-256 of a file, or of the names and contents in a folder.

    An image can have many gigabytes, so a node reads it again only after a file has changed.
    """
    try:
        image = image.resolve(strict=True)
        files = [
            (path, path.lstat())
            for path in (sorted(image.rglob("*")) if image.is_dir() else [image])
            if path.is_symlink() or path.is_file()
        ]
    except OSError as error:
        raise UserError(f"the image {image} cannot be read: {error.strerror}") from None

    def create(draft: Path, _lock: int) -> None:
        try:
            contents = [(str(path.relative_to(image)), _contents(path)) for path, _ in files]
        except OSError as error:
            raise UserError(f"{error.filename} cannot be read: {error.strerror}") from None
        of_folder = hashlib.sha256(ascii(contents).encode()).hexdigest()
        draft.mkdir()
        (draft / "sha256").write_text(of_folder if image.is_dir() else contents[0][1])

    key = key_of([(path, stat.st_size, stat.st_ctime_ns) for path, stat in files], size=16)
    return f"sha256:{(cached(cache_folder('images') / key, create) / 'sha256').read_text()}"


def _contents(path: Path) -> str:
    if path.is_symlink():
        return f"link to {os.readlink(path)}"  # noqa: PTH115 (the text as it is)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
