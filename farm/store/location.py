"""Locates a store, and defines the paths of its files."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from farm.model.errors import UserError
from farm.model.text import quoted

if TYPE_CHECKING:
    from farm.model.run.manifest import Manifest
    from farm.model.run.row_counts import RowCount

__all__ = ["Store", "locate_store", "part_numbers"]

_SCHEMES = ("s3", "gs")

# The options of a store's URL that say only where it is, and so may be published.
_LOCATION_OPTIONS = ("endpoint_override", "region", "scheme")

# A part's name has its number, or the first and last numbers of the parts compacted into it.
_PART = re.compile(r"part-(\d+)(?:-(\d+))?\.parquet")

_RUN_ID = re.compile(r"\d{8}-\d{6}-")


class Store:
    """The files of one store, in a local directory or in a bucket.

    A run's rows are in Parquet files called parts. The `results` directory contains only parts, so
    that pandas can read it as one table. All paths are paths in the file system `files`. For a URL,
    that means a bucket followed by a key.
    """

    def __init__(self, root: Path | str) -> None:
        """`root` is a Path for a local directory, or a string for a URL."""
        self.root = root
        self.damaged: dict[Path, str] = {}
        """The damaged parts that readers skipped, each with its error."""
        self.listed_runs: list[Manifest] = []
        """The runs that `list_runs` last returned."""
        self.without_manifest: dict[str, bool] = {}
        """The runs that `manifests` found without one, and whether each has results."""
        self.audits: dict[object, list[RowCount]] = {}
        """The cache of `audit_rows`."""

    @property
    def is_local(self) -> bool:
        return isinstance(self.root, Path)

    @property
    def public_location(self) -> str:
        """An absolute path, or the URL without anything that could be a credential."""
        if isinstance(self.root, Path):
            return str(self.root.absolute())
        address, _, query = self.root.partition("?")
        # "anonymous@" is not a user: it tells pyarrow to use no credentials.
        address = re.sub(r"://(?!anonymous@)[^/]*@", "://", address, count=1)
        options = [
            f"{name}={re.split('@|%40', value)[-1]}"
            for name, _, value in (option.partition("=") for option in query.split("&"))
            if name in _LOCATION_OPTIONS
        ]
        return f"{address}?{'&'.join(options)}".removesuffix("?")

    @property
    def files(self) -> Any:
        """The pyarrow file system that contains the store."""
        return self._opened[0]

    def part(self, run_id: str, number: int, last: int | None = None) -> Path:
        """Return the path of one part, or of the compacted part from `number` to `last`."""
        span = f"{number:06d}" if last is None else f"{number:06d}-{last:06d}"
        return self._opened[1] / "results" / run_id / f"part-{span}.parquet"

    def parts(self, run_id: str, *, absorbed: bool = False) -> list[Path]:
        """Return a run's parts in order, without those that a compacted part has replaced.

        With `absorbed=True`, return only the replaced parts instead.
        """
        found = self.listing(self.part(run_id, 0).parent)
        spans = {path: part_numbers(path) for path in found if _PART.fullmatch(path.name)}
        chosen, covered = [], -1
        for path in sorted(spans, key=lambda path: (spans[path].start, -len(spans[path]))):
            if (spans[path].stop <= covered) == absorbed:
                chosen.append(path)
            covered = max(covered, spans[path].stop)
        return chosen

    def run_file(self, run_id: str, name: str) -> Path:
        """Return the path of a file in the run's directory under `runs`."""
        return self._opened[1] / "runs" / run_id / name

    def alerts_file(self, name: str) -> Path:
        """Return the path of a file that records which alerts were sent."""
        return self._opened[1] / "alerts" / name

    def hunt_file(self, name: str) -> Path:
        """Return the path of a file that records a hunt."""
        return self._opened[1] / "hunts" / name

    def manifest(self, run_id: str) -> Path:
        return self.run_file(run_id, "manifest.json")

    def plan(self, run_id: str, other_platform: str | None = None) -> Path:
        return self.run_file(
            run_id, f"plan-{other_platform}.parquet" if other_platform else "plan.parquet"
        )

    def manifests(self) -> list[Path]:
        """Return the paths of all manifests, and update `without_manifest`."""
        # A run writes its manifest before its results, so the results must be listed first.
        folders = (each for each in self._entries(self._opened[1] / "results") if not each.is_file)
        with_results = {each.base_name for each in folders if _RUN_ID.match(each.base_name)}
        found = self.listing(self._opened[1] / "runs", recursive=True)
        manifests = [path for path in found if path == self.manifest(path.parent.name)]
        with_plan = {path.parent.name for path in found if path == self.plan(path.parent.name)}
        lacking = (with_results | with_plan) - {path.parent.name for path in manifests}
        self.without_manifest = {run_id: run_id in with_results for run_id in lacking}
        return manifests

    def exists(self, path: Path) -> bool:
        return path in self.listing(path.parent)

    def listing(self, folder: Path, *, recursive: bool = False) -> list[Path]:
        """Return the files in a directory, or an empty list if it does not exist."""
        return [Path(each.path) for each in self._entries(folder, recursive) if each.is_file]

    def _entries(self, folder: Path, recursive: bool = False) -> list[Any]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(str(folder), allow_not_found=True, recursive=recursive)
        try:
            return list(self.files.get_file_info(selector))
        except NotADirectoryError:
            return []
        except OSError as error:
            raise UserError(f"cannot read the store {self.root}: {error}") from None

    def shown(self, path: Path) -> str:
        """Return a path as messages show it, which for a bucket is a URL."""
        return str(path) if self.is_local else f"{urlsplit(str(self.root)).scheme}://{path}"

    @cached_property
    def _opened(self) -> tuple[Any, Path]:
        """The file system, and the store's root within it."""
        # Imported here, so that a mistake in a job is reported without waiting for pyarrow to load.
        from pyarrow.fs import FileSystem, LocalFileSystem

        if isinstance(self.root, Path):
            return LocalFileSystem(), self.root.absolute()
        try:
            files, path = FileSystem.from_uri(self.root)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot open the store {self.root}: {error}") from None
        return files, Path(path)


def part_numbers(part: Path) -> range:
    """Return the numbers of the original parts whose rows this file contains."""
    found = _PART.fullmatch(part.name)
    assert found
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def locate_store(location: str | Path | None = None) -> Store:
    """Return the store at `location`, or else at `$FARM_STORE`, or else at `./farm-results`."""
    text = str(location or os.environ.get("FARM_STORE") or "farm-results")
    # "s3:/bucket" counts as a URL too, because a Path or a typo can drop one slash.
    url = re.fullmatch(rf"(\w+(?=://)|(?:{'|'.join(_SCHEMES)})(?=:/)):/+(.*)", text, re.I | re.S)
    if not url:
        return Store(Path(os.path.expanduser(text)))  # noqa: PTH111 (never raises)
    scheme, rest = url[1].lower(), url[2]
    if scheme not in _SCHEMES:
        raise UserError(
            f"a store must be a directory, or an s3:// or gs:// URL, not {quoted(scheme)}"
        )
    if re.match(r"[^/?]*:[^?]*@", rest):
        raise UserError(
            "the store's URL contains a password, which messages and logs would show; set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        )
    if not re.match(r"\w", rest):
        raise UserError(f"the store {text} names no bucket")
    return Store(f"{scheme}://{rest}")
