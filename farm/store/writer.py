"""Writes a run's manifest, plan and rows, and keeps the store readable at all times."""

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
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan, case_values
from farm.model.run.result import Result
from farm.store.lease import Lease, take_lease
from farm.store.location import Store, part_numbers
from farm.store.manifests import read_manifest, write_manifest
from farm.store.parts import compact, count_rows, parquet_file, read_part
from farm.store.rows import KEY, amended_row, key_of, results_table
from farm.store.schema import PLAN_SCHEMA, RESULT_SCHEMA

__all__ = ["RunWriter", "continue_run", "write_run"]

# A killed submitter loses at most this much work, in addition to the chunks that are running.
_FLUSH_SECONDS = 2.0

# Each flush rewrites the last part until it has this many rows, because one part per flush would
# give a long run thousands of files. With this many results pending, `append` waits for the store.
_PART_ROWS = 5_000

# Results are converted to rows once this many wait. More would keep the garbage collector busy.
_TABLE_ROWS = 250

# Amending rows may rewrite every part, so it gets at most this fraction of the time.
_AMENDING_TIME_FRACTION = 0.2

_PLAN_BATCH_ROWS = 50_000

# The retries and confirmations to merge into each row, with their rounds, by the row's key.
_Amendments = dict[tuple[str, ...], list[tuple[Result, int]]]


@dataclass
class _Batch:
    """Everything that one write stores."""

    manifest: Manifest | None = None
    tables: list[pa.Table] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    """The new results that are not in `tables` yet."""
    amendments: _Amendments = field(default_factory=lambda: defaultdict(list))


class RunWriter:
    """Writes the results of one run.

    A background thread does the writing, so that no GPU waits for the store, and Ctrl-C cannot
    interrupt a write.
    """

    def __init__(self, lease: Lease, manifest: Manifest) -> None:
        self._lease, self._store = lease, lease.store
        self.manifest = manifest
        self._batch = _Batch()
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._next_flush = self._next_amending = 0.0
        parts = self._store.parts(manifest.run_id)
        self._part_number = part_numbers(parts[-1]).stop if parts else 0
        self._table = RESULT_SCHEMA.empty_table()

    def append(self, results: Iterable[Result], confirmation_round: int = 0) -> None:
        """Queue results, and start a write if one is due.

        Call this method often, even with no results, because it triggers the periodic flush. A
        first result creates a row. A retry or a confirmation is merged into the existing row of its
        case.
        """
        batch = self._batch
        for result in results:
            if result.purpose == Purpose.FIRST:
                batch.results.append(result)
            else:
                batch.amendments[key_of(result)].append((result, confirmation_round))
        if len(batch.results) >= _TABLE_ROWS:
            table = results_table(self.manifest, batch.results)
            # Both change in one assignment, so that Ctrl-C can neither lose nor repeat a row.
            batch.tables, batch.results = [*batch.tables, table], []
        rows = len(batch.results) + sum(map(len, batch.tables))
        idle = self._writing is None or self._writing.done()
        if rows >= _PART_ROWS or (idle and time.monotonic() >= self._next_flush):
            self._start_write(amending=time.monotonic() >= self._next_amending)

    def revise(self, manifest: Manifest) -> None:
        """Replace the manifest. It is stored before any row that is appended after this call."""
        self.manifest = self._batch.manifest = manifest

    def add_plan(self, plan: Plan) -> None:
        """Store the plan of a further platform, and add its counts to the manifest."""
        run, name = self.manifest, plan.platform.name
        _write_plan(self._store, self._store.plan(run.run_id, name), plan.all_entries)
        self.revise(replace(run, other_suites=run.other_suites | {name: plan.suites}))

    def flush(self) -> None:
        """Write everything that is pending, and wait until it is stored."""
        self._start_write(amending=True)
        self._wait_for_write()

    def close(self, finished: bool) -> None:
        """Flush, and store the run's final state.

        If the run finished and has all its rows, it is compacted and then marked complete.
        """
        run_id, stopped_by = self.manifest.run_id, self.manifest.stopped_by
        try:
            self.flush()
            rows = count_rows(self._store, run_id)
            self.manifest = replace(self.manifest, written_rows=rows)
            complete = finished and not stopped_by and rows == self.manifest.planned_rows
            if complete:
                self._lease.check()
                compact(self._store, run_id)
        except Incomplete as error:
            with suppress(Incomplete, UserError):
                self._write_final_state(complete=False, stopped_by=str(error))
            raise
        finally:
            self._thread.shutdown()
        self._write_final_state(complete, stopped_by)

    def _write_final_state(self, complete: bool, stopped_by: str | None) -> None:
        self.manifest = replace(
            self.manifest,
            state="complete" if complete else "incomplete",
            finished_at=datetime.now(UTC),
            waiting_for=(),
            stopped_by=stopped_by,
        )
        self._write(_Batch(self.manifest))

    def _start_write(self, amending: bool) -> None:
        """Pass the pending batch to the thread. Unless `amending`, amendments stay pending."""
        self._wait_for_write()
        batch, self._batch = self._batch, _Batch()
        if not amending:
            self._batch.amendments, batch.amendments = batch.amendments, {}
        if batch.manifest or batch.tables or batch.results or batch.amendments:
            self._writing = self._thread.submit(self._write, batch)
            self._next_flush = time.monotonic() + _FLUSH_SECONDS

    def _wait_for_write(self) -> None:
        """Wait for the current write. After a write has failed, every call raises its error."""
        if self._writing:
            self._writing.result()

    def _write(self, batch: _Batch) -> None:
        self._lease.check()
        if batch.manifest:
            # Keep the stored labels, because a user may have labeled the run in the meantime.
            labels = read_manifest(self._store, batch.manifest.run_id).labels
            write_manifest(self._store, replace(batch.manifest, labels=labels))
        if batch.results:
            batch.tables.append(results_table(self.manifest, batch.results))
        if batch.tables:
            table = pa.concat_tables([self._table, *batch.tables])
            self._write_part(self._open_part, table.combine_chunks())
            if len(self._table) >= _PART_ROWS:
                self._part_number, self._table = self._part_number + 1, RESULT_SCHEMA.empty_table()
        if batch.amendments:
            start = time.monotonic()
            # Start with the newest part, which has the rows of failures that were just retried.
            for part in reversed(self._store.parts(self.manifest.run_id)):
                if batch.amendments:
                    self._amend_part(part, batch.amendments)
            self._next_amending = start + (time.monotonic() - start) / _AMENDING_TIME_FRACTION

    @property
    def _open_part(self) -> Path:
        return self._store.part(self.manifest.run_id, self._part_number)

    def _write_part(self, part: Path, table: pa.Table) -> None:
        with parquet_file(self._store, part, RESULT_SCHEMA, self._lease.check) as writer:
            writer.write_table(table)
        if part == self._open_part:
            self._table = table

    def _amend_part(self, part: Path, amendments: _Amendments) -> None:
        """Apply the amendments whose rows are in this part, and remove them from `amendments`."""
        keys = zip(*read_part(self._store, part, KEY).to_pydict().values(), strict=True)
        found = {at: amendments.pop(key) for at, key in enumerate(keys) if key in amendments}
        if not found:
            return
        table = read_part(self._store, part)
        rows = table.take(list(found)).to_pylist()
        for row, later in zip(rows, found.values(), strict=True):
            for result, confirmation_round in later:
                row.update(amended_row(self.manifest, row, result, confirmation_round))
        both = pa.concat_tables([table, pa.Table.from_pylist(rows, RESULT_SCHEMA)])
        moved = {position: len(table) + number for number, position in enumerate(found)}
        self._write_part(part, both.take([moved.get(each, each) for each in range(len(table))]))


@contextmanager
def write_run(store: Store, manifest: Manifest, plan: Iterable[Entry]) -> Iterator[RunWriter]:
    """Start a new run: take its lease, store its plan and manifest, and yield its writer."""
    with take_lease(store, manifest.run_id) as lease:
        _write_plan(store, store.plan(manifest.run_id), plan)
        with continue_run(lease, manifest) as writer:
            yield writer


def _write_plan(store: Store, path: Path, plan: Iterable[Entry]) -> None:
    records = map(case_values, plan)
    with parquet_file(store, path, PLAN_SCHEMA) as writer:
        while batch := list(islice(records, _PLAN_BATCH_ROWS)):
            writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=PLAN_SCHEMA))


@contextmanager
def continue_run(lease: Lease, manifest: Manifest) -> Iterator[RunWriter]:
    """Store the manifest, and yield a writer for a run whose lease the caller holds.

    When the block ends, even by an exception, the results are flushed and the manifest records
    whether the run is complete.
    """
    lease.check()
    write_manifest(lease.store, manifest)
    writer, finished = RunWriter(lease, manifest), False
    try:
        yield writer
        finished = True
    finally:
        writer.close(finished)
