"""Writes, reads, compacts and repairs parts, the Parquet files that contain a run's rows."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from farm.model.errors import Incomplete, UserError
from farm.store.files import atomic, read_file, read_parsed, remove, remove_temporary_files
from farm.store.location import Store, part_numbers
from farm.store.schema import RESULT_SCHEMA

__all__ = ["compact", "count_rows", "parquet_file", "read_part", "repair", "scan", "scan_runs"]

_LOG = logging.getLogger("farm")

_FORMAT = ds.ParquetFileFormat(page_checksum_verification=True)

# This gives files of a few tens of megabytes.
_COMPACTED_ROWS = 250_000

# A read is retried, because a part can be replaced or compacted after it was listed.
_READ_ATTEMPTS = 3


@contextmanager
def parquet_file(
    store: Store, path: Path, schema: pa.Schema, before_commit: Callable[[], None] = lambda: None
) -> Iterator[pq.ParquetWriter]:
    """Open a Parquet writer whose file appears atomically when the block ends.

    Pages have checksums, because a flipped bit could otherwise turn a failure into a pass.
    """
    options = {"compression": "zstd", "write_page_checksum": True, "store_schema": False}
    with (
        atomic(store, path, before_commit) as file,
        pq.ParquetWriter(file, schema, **options) as writer,
    ):
        yield writer


def scan(store: Store, paths: Sequence[Path], schema: pa.Schema, **options: Any) -> pa.Table:
    """Read Parquet files as one table. Columns that an older schema lacks are null.

    Raises OSError or ValueError if a file cannot be read.
    """
    files = list(map(str, paths))
    return ds.dataset(files, schema, _FORMAT, store.files).to_table(**options)


def scan_runs(store: Store, run_ids: Sequence[str], **options: Any) -> pa.Table:
    """Read the rows of these runs. A damaged part is skipped, logged and put in `store.damaged`."""
    for _ in range(_READ_ATTEMPTS):
        parts = [part for run_id in run_ids for part in store.parts(run_id)]
        parts = [part for part in parts if part not in store.damaged]
        try:
            return scan(store, parts, RESULT_SCHEMA, **options)
        except (OSError, ValueError) as error:
            last_error = error
        for part in parts:
            _record_if_damaged(store, part)
    raise UserError(f"cannot read the store {store.root}: {last_error}")


def read_part(store: Store, part: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """Read one part for the run's writer, which needs every row. Raises Incomplete on failure."""
    try:
        return scan(store, [part], RESULT_SCHEMA, columns=columns and list(columns))
    except (OSError, ValueError) as error:
        raise Incomplete(f"cannot read {store.shown(part)}: {error}") from None


def count_rows(store: Store, run_id: str) -> int:
    """Return the number of readable rows in a run."""
    return int(scan_runs(store, [run_id], columns=[]).num_rows)


def repair(store: Store, run_id: str) -> None:
    """Remove the files that a killed writer left, and move damaged parts out of `results`."""
    remove_temporary_files(store, store.part(run_id, 0).parent)
    for part in store.parts(run_id):
        _record_if_damaged(store, part)
        if store.damaged.pop(part, None):
            with atomic(store, store.run_file(run_id, f"damaged-{part.name}")) as file:
                file.write(_contents(store, part) or b"")
            remove(store, part)
    for part in store.parts(run_id, absorbed=True):
        remove(store, part)


def compact(store: Store, run_id: str) -> None:
    """Merge a run's small parts into larger files.

    A merged file's name says which parts it replaces, so readers see each row exactly once, even
    while this function runs.
    """
    groups: list[list[Path]] = []
    rows = _COMPACTED_ROWS
    for part in store.parts(run_id):
        size = read_part(store, part, ["run_id"]).num_rows
        if rows + size > _COMPACTED_ROWS:
            groups.append([])
            rows = 0
        groups[-1].append(part)
        rows += size
    for group in (group for group in groups if len(group) > 1):
        path = store.part(run_id, part_numbers(group[0])[0], part_numbers(group[-1])[-1])
        with parquet_file(store, path, RESULT_SCHEMA) as writer:
            for part in group:
                writer.write_table(read_part(store, part))
        for part in group:
            remove(store, part)


def _record_if_damaged(store: Store, part: Path) -> None:
    """Parse a part, and add it to `store.damaged` if that fails.

    The whole file is fetched first, so that a network error is not mistaken for damage.
    """

    def parse(contents: bytes) -> None:
        try:
            for _ in _FORMAT.make_fragment(pa.py_buffer(contents)).to_batches(RESULT_SCHEMA):
                pass
        except OSError as error:
            raise ValueError(error) from None

    if part in store.damaged:
        return
    try:
        read_parsed(store, part, parse)
    except OSError as error:
        raise UserError(f"cannot read {store.shown(part)}: {error}") from None
    except ValueError as error:
        store.damaged[part] = cause = str(error).partition("\n")[0].rpartition("': ")[2]
        _LOG.warning("%s is damaged, and its rows are left out: %s", store.shown(part), cause)


def _contents(store: Store, part: Path) -> bytes | None:
    try:
        return read_file(store, part)
    except OSError as error:
        raise UserError(f"cannot read {store.shown(part)}: {error}") from None
