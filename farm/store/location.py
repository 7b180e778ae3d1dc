"""Where a store is, and where things lie in it."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from farm.model.errors import UserError
from farm.model.text import quoted

__all__ = ["Store", "locate_store", "part_numbers"]

_SCHEMES = ("s3", "gs")

# One part, or the first and last of those that were compacted into it.
_PART = re.compile(r"part-(\d+)(?:-(\d+))?\.parquet")


class Store:
    """`results` holds nothing but parts, so that pandas can read the folder as one table.

    Its paths are those of `files`: under a URL, a bucket and a key.
    """

    def __init__(self, root: Path | str) -> None:
        """A folder, or the text of a URL."""
        self.root = root
        self.damaged: dict[Path, str] = {}
        """The parts that readers had to pass over, each with the cause."""

    @property
    def is_local(self) -> bool:
        return isinstance(self.root, Path)

    @property
    def files(self) -> Any:
        """A pyarrow file system."""
        return self._opened[0]

    def part(self, run_id: str, number: int, last: int | None = None) -> Path:
        span = f"{number:06d}" if last is None else f"{number:06d}-{last:06d}"
        return self._opened[1] / "results" / run_id / f"part-{span}.parquet"

    def parts(self, run_id: str, *, absorbed: bool = False) -> list[Path]:
        """In order. `absorbed`: instead, those whose rows a compacted part holds too."""
        found = self.listing(self.part(run_id, 0).parent)
        spans = {path: part_numbers(path) for path in found if _PART.fullmatch(path.name)}
        chosen, reached = [], -1
        for path in sorted(spans, key=lambda path: (spans[path].start, -len(spans[path]))):
            if (spans[path].stop <= reached) == absorbed:
                chosen.append(path)
            reached = max(reached, spans[path].stop)
        return chosen

    def run_file(self, run_id: str, name: str) -> Path:
        return self._opened[1] / "runs" / run_id / name

    def manifest(self, run_id: str) -> Path:
        return self.run_file(run_id, "manifest.json")

    def plan(self, run_id: str) -> Path:
        return self.run_file(run_id, "plan.parquet")

    def manifests(self) -> list[Path]:
        found = self.listing(self._opened[1] / "runs", recursive=True)
        return [path for path in found if path == self.manifest(path.parent.name)]

    def listing(self, folder: Path, *, recursive: bool = False) -> list[Path]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(str(folder), allow_not_found=True, recursive=recursive)
        try:
            return [Path(each.path) for each in self.files.get_file_info(selector) if each.is_file]
        except NotADirectoryError:
            return []
        except OSError as error:
            raise UserError(f"cannot read the store {self.root}: {error}") from None

    def shown(self, path: Path) -> str:
        return str(path) if self.is_local else f"{urlsplit(str(self.root)).scheme}://{path}"

    @cached_property
    def _opened(self) -> tuple[Any, Path]:
        # Only now, so that a mistake in a job is refused before pyarrow has loaded.
        from pyarrow.fs import FileSystem, LocalFileSystem

        if isinstance(self.root, Path):
            return LocalFileSystem(), self.root.absolute()
        try:
            files, path = FileSystem.from_uri(self.root)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot open the store {self.root}: {error}") from None
        return files, Path(path)


def part_numbers(part: Path) -> range:
    found = _PART.fullmatch(part.name)
    assert found
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def locate_store(location: str | Path | None = None) -> Store:
    """The given folder or URL, else `$FARM_STORE`, else `./farm-results`."""
    text = str(location or os.environ.get("FARM_STORE") or "farm-results")
    # One slash is what a Path, or a slip, leaves of a URL.
    url = re.fullmatch(rf"(\w+(?=://)|(?:{'|'.join(_SCHEMES)})(?=:/)):/+(.*)", text, re.I | re.S)
    if not url:
        return Store(Path(os.path.expanduser(text)))  # noqa: PTH111 (never raises)
    scheme, rest = url[1].lower(), url[2]
    if scheme not in _SCHEMES:
        raise UserError(f"a store is a folder, or an s3:// or gs:// URL, not {quoted(scheme)}")
    if re.match(r"[^/?]*:[^?]*@", rest):
        raise UserError(
            "the store's URL holds a password, which messages and logs would show; give it in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    if not re.match(r"\w", rest):
        raise UserError(f"the store {text} names no bucket")
    return Store(f"{scheme}://{rest}")
