"""Writing a run, so that the store is whole at every moment."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from farm.model.case import Entry
from farm.model.columns import case_columns
from farm.model.errors import UserError
from farm.model.manifest import Manifest
from farm.model.result import Result
from farm.store.files import atomic
from farm.store.location import Store
from farm.store.manifests import read_manifest, write_manifest
from farm.store.schema import PLAN_SCHEMA, RESULT_SCHEMA, amended_row, result_row

__all__ = ["RunWriter", "check_writable", "write_run"]

# The most work that a killed submitter loses, besides the chunks in flight.
_FLUSH_SECONDS = 2.0

# Rows are built as Python objects, this many at a time at most.
_BATCH_ROWS = 20_000

# Each flush rewrites the last part until it has this many rows. A part a flush would leave a long
# run in thousands of files, and opening those takes longer than comparing their rows.
_PART_ROWS = 5_000

_COMPRESSION = "zstd"


class RunWriter:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._pending: list[Result] = []
        self._again: dict[tuple[str, str], tuple[Result, int]] = {}
        self._part, self._table = 0, RESULT_SCHEMA.empty_table()
        self._flushed = -_FLUSH_SECONDS
        self.rows = 0
        """How many are on disk."""

    def append(self, results: Iterable[Result]) -> None:
        """Call it often, with nothing if need be: it is what flushes."""
        for result in results:
            self._pending.append(result)
            if len(self._pending) >= _BATCH_ROWS:
                self.flush()
        if time.monotonic() - self._flushed >= _FLUSH_SECONDS:
            self.flush()

    def amend(self, results: Iterable[Result], visit: int) -> None:
        """Cases that have a row, and were measured again. `flush` before the next visit."""
        for result in results:
            self._again[result.entry.case.id, result.environment] = result, visit

    def flush(self) -> None:
        """If this is interrupted, the next one writes the same parts again: nothing is doubled."""
        if self._pending:
            rows = [result_row(self._manifest, result) for result in self._pending]
            table = pa.concat_tables([self._table, pa.Table.from_pylist(rows, RESULT_SCHEMA)])
            table = table.combine_chunks()
            _write_part(self._store.part(self._manifest.run_id, self._part), table)
            part = self._part
            if len(table) >= _PART_ROWS:
                part, table = part + 1, RESULT_SCHEMA.empty_table()
            self._part, self._table, self.rows, self._pending = (
                part,
                table,
                self.rows + len(rows),
                [],
            )
            self._flushed = time.monotonic()
        if self._again:
            # Later rows start a part of their own, and so cannot undo what is amended here.
            self._part, self._table = self._part + 1, RESULT_SCHEMA.empty_table()
            for path in self._store.parts(self._manifest.run_id):
                self._amend_part(path)
            self._again = {}

    def _amend_part(self, path: Path) -> None:
        keys = pq.read_table(path, columns=["case_id", "environment"]).to_pydict().values()
        found = {
            position: self._again[key]
            for position, key in enumerate(zip(*keys, strict=True))
            if key in self._again
        }
        if not found:
            return
        table = pq.read_table(path, schema=RESULT_SCHEMA)
        rows = [
            amended_row(self._manifest, row, *again)
            for row, again in zip(table.take(list(found)).to_pylist(), found.values(), strict=True)
        ]
        both = pa.concat_tables([table, pa.Table.from_pylist(rows, RESULT_SCHEMA)])
        moved = {position: len(table) + number for number, position in enumerate(found)}
        _write_part(path, both.take([moved.get(each, each) for each in range(len(table))]))


def check_writable(store: Store) -> None:
    """Before any work is spent on a run."""
    try:
        places = (store.root, *store.root.absolute().parents)
        tempfile.TemporaryFile(dir=next(each for each in places if each.exists())).close()
    except OSError as error:
        raise UserError(f"cannot write the store {store.root}: {error.strerror}") from None


@contextmanager
def write_run(store: Store, manifest: Manifest, plan: Iterable[Entry]) -> Iterator[RunWriter]:
    """However the run ends, what has arrived is flushed and the manifest says if it was all."""
    records = map(case_columns, plan)
    with (
        atomic(store.plan(manifest.run_id)) as file,
        pq.ParquetWriter(file, PLAN_SCHEMA, compression=_COMPRESSION) as plan_writer,
    ):
        while batch := list(islice(records, _BATCH_ROWS)):
            plan_writer.write_table(pa.Table.from_pylist(batch, PLAN_SCHEMA))
    write_manifest(store, manifest)
    writer = RunWriter(store, manifest)
    try:
        yield writer
    finally:
        try:
            writer.flush()
        finally:
            whole = writer.rows == manifest.planned_rows
            # As stored, since it may have been labelled meanwhile.
            stored = read_manifest(store, manifest.run_id)
            ended = replace(
                stored, state="complete" if whole else "incomplete", finished_at=datetime.now(UTC)
            )
            write_manifest(store, ended)


def _write_part(path: Path, table: pa.Table) -> None:
    with atomic(path) as file:
        pq.write_table(table, file, compression=_COMPRESSION, store_schema=False)
