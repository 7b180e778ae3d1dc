"""Writing a run, so that the store is whole at every moment."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pyarrow as pa

from farm.model.case import Entry
from farm.model.errors import Incomplete, UserError
from farm.model.run.attempt import Purpose
from farm.model.run.columns import case_values
from farm.model.run.manifest import Manifest
from farm.model.run.result import Result
from farm.store.lease import Lease, take_lease
from farm.store.location import Store, part_numbers
from farm.store.manifests import read_manifest, write_manifest
from farm.store.parts import compact, count_rows, parquet_file, read_part
from farm.store.rows import KEY, amended_row, key_of, result_row
from farm.store.schema import PLAN_SCHEMA, RESULT_SCHEMA

__all__ = ["RunWriter", "continue_run", "write_run"]

# The most work that a killed submitter loses, besides the chunks in flight.
_FLUSH_SECONDS = 2.0

# Each flush rewrites the last part until it has this many rows. A part a flush would leave a long
# run in thousands of files. When as many are waiting, the caller waits for the store.
_PART_ROWS = 5_000

# Amending may have to rewrite every part, and gets no more than this share of the time.
_AMENDING_SHARE = 0.2

_PLAN_BATCH = 50_000

_Amendments = dict[tuple[str, ...], list[tuple[Result, int]]]


@dataclass
class _Batch:
    manifest: Manifest | None = None
    results: list[Result] = field(default_factory=list)
    amendments: _Amendments = field(default_factory=lambda: defaultdict(list))


class RunWriter:
    """A thread does the writing, so that no GPU waits for the store and Ctrl-C tears nothing."""

    def __init__(self, lease: Lease, manifest: Manifest) -> None:
        self._lease, self._store = lease, lease.store
        self.manifest = manifest
        self._batch = _Batch()
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._due = self._amending_due = 0.0
        parts = self._store.parts(manifest.run_id)
        self._part = part_numbers(parts[-1]).stop if parts else 0
        self._table = RESULT_SCHEMA.empty_table()

    def append(self, results: Iterable[Result], visit: int = 0) -> None:
        """Call it often, with nothing if need be: it is what flushes.

        A first result makes a row, and any other goes into the row that its case has.
        """
        batch = self._batch
        for result in results:
            if result.purpose == Purpose.FIRST:
                batch.results.append(result)
            else:
                batch.amendments[key_of(result)].append((result, visit))
        idle = self._writing is None or self._writing.done()
        if len(batch.results) >= _PART_ROWS or (idle and time.monotonic() >= self._due):
            self._begin(amending=time.monotonic() >= self._amending_due)

    def revise(self, manifest: Manifest) -> None:
        """It is stored ahead of any row that comes later."""
        self.manifest = self._batch.manifest = manifest

    def flush(self) -> None:
        self._begin(amending=True)
        self._await_writing()

    def close(self, finished: bool) -> None:
        """A finished run that has all its rows is compacted, and only then called complete."""
        run_id, failure = self.manifest.run_id, self.manifest.stopped_by
        try:
            self.flush()
            finished = finished and not failure
            whole = finished and count_rows(self._store, run_id) == self.manifest.planned_rows
            if whole:
                self._lease.check()
                compact(self._store, run_id)
        except Incomplete as error:
            with suppress(Incomplete, UserError):
                self._end(complete=False, stopped_by=str(error))
            raise
        finally:
            self._thread.shutdown()
        self._end(whole, failure)

    def _end(self, complete: bool, stopped_by: str | None) -> None:
        self.manifest = replace(
            self.manifest,
            state="complete" if complete else "incomplete",
            finished_at=datetime.now(UTC),
            waiting_for=(),
            stopped_by=stopped_by,
        )
        self._write(_Batch(self.manifest))

    def _begin(self, amending: bool) -> None:
        self._await_writing()
        batch, self._batch = self._batch, _Batch()
        if not amending:
            self._batch.amendments, batch.amendments = batch.amendments, {}
        if batch.manifest or batch.results or batch.amendments:
            self._writing = self._thread.submit(self._write, batch)
            self._due = time.monotonic() + _FLUSH_SECONDS

    def _await_writing(self) -> None:
        """Once a write has failed, this raises its error ever after."""
        if self._writing:
            self._writing.result()

    def _write(self, batch: _Batch) -> None:
        self._lease.check()
        if batch.manifest:
            # As stored, since the run may have been labelled meanwhile.
            labels = read_manifest(self._store, batch.manifest.run_id).labels
            write_manifest(self._store, replace(batch.manifest, labels=labels))
        if batch.results:
            rows = [result_row(self.manifest, result) for result in batch.results]
            table = pa.concat_tables([self._table, pa.Table.from_pylist(rows, RESULT_SCHEMA)])
            self._write_part(self._open_part, table.combine_chunks())
            if len(self._table) >= _PART_ROWS:
                self._part, self._table = self._part + 1, RESULT_SCHEMA.empty_table()
        if batch.amendments:
            began = time.monotonic()
            # Newest first, which is where a failure that was just tried again has its row.
            for part in reversed(self._store.parts(self.manifest.run_id)):
                if batch.amendments:
                    self._amend_part(part, batch.amendments)
            self._amending_due = began + (time.monotonic() - began) / _AMENDING_SHARE

    @property
    def _open_part(self) -> Path:
        return self._store.part(self.manifest.run_id, self._part)

    def _write_part(self, part: Path, table: pa.Table) -> None:
        with parquet_file(self._store, part, RESULT_SCHEMA, self._lease.check) as writer:
            writer.write_table(table)
        if part == self._open_part:
            self._table = table

    def _amend_part(self, part: Path, amendments: _Amendments) -> None:
        """Takes from `amendments` those that it has made."""
        keys = zip(*read_part(self._store, part, KEY).to_pydict().values(), strict=True)
        found = {at: amendments.pop(key) for at, key in enumerate(keys) if key in amendments}
        if not found:
            return
        table = read_part(self._store, part)
        rows = table.take(list(found)).to_pylist()
        for row, later in zip(rows, found.values(), strict=True):
            for result, visit in later:
                row.update(amended_row(self.manifest, row, result, visit))
        both = pa.concat_tables([table, pa.Table.from_pylist(rows, RESULT_SCHEMA)])
        moved = {position: len(table) + number for number, position in enumerate(found)}
        self._write_part(part, both.take([moved.get(each, each) for each in range(len(table))]))


@contextmanager
def write_run(store: Store, manifest: Manifest, plan: Iterable[Entry]) -> Iterator[RunWriter]:
    """A new run."""
    records = map(case_values, plan)
    with take_lease(store, manifest.run_id) as lease:
        with parquet_file(store, store.plan(manifest.run_id), PLAN_SCHEMA) as plan_writer:
            while batch := list(islice(records, _PLAN_BATCH)):
                plan_writer.write_table(
                    pa.table(list(zip(*batch, strict=True)), schema=PLAN_SCHEMA)
                )
        with continue_run(lease, manifest) as writer:
            yield writer


@contextmanager
def continue_run(lease: Lease, manifest: Manifest) -> Iterator[RunWriter]:
    """However the run ends, what has arrived is flushed and the manifest says if it was all."""
    lease.check()
    write_manifest(lease.store, manifest)
    writer, finished = RunWriter(lease, manifest), False
    try:
        yield writer
        finished = True
    finally:
        writer.close(finished)
