"""Reads and writes hunts. Each is a JSON file, and a Parquet file of the kernels it reached."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter

from farm.model.run.hunt_record import HuntRecord
from farm.store.files import atomic, read_parsed
from farm.store.location import Store
from farm.store.parts import parquet_file, scan

__all__ = ["list_hunts", "read_kernels", "write_hunt"]

_LOG = logging.getLogger("farm")
_ADAPTER = TypeAdapter(HuntRecord)

_TEXTS = ("device_name", "environment", "backend", "dtype", "software", "kernel", "draft")
_KERNEL_SCHEMA = pa.schema([*((name, pa.string()) for name in _TEXTS), ("cases", pa.int64())])


def write_hunt(store: Store, record: HuntRecord, kernels: Sequence[Mapping[str, Any]]) -> None:
    """Store a hunt. Its JSON file is written last, so that a listed hunt always has its kernels."""
    with parquet_file(
        store, store.hunt_file(f"{record.hunt_id}.parquet"), _KERNEL_SCHEMA
    ) as writer:
        writer.write_table(pa.Table.from_pylist(kernels, _KERNEL_SCHEMA))
    with atomic(store, store.hunt_file(f"{record.hunt_id}.json")) as file:
        file.write(_ADAPTER.dump_json(record, indent=1))


def list_hunts(store: Store) -> list[HuntRecord]:
    """Return the stored hunts, oldest first. No verdict depends on them, so damage is a warning."""
    records = []
    for path in store.listing(store.hunt_file("")):
        try:
            if path.suffix == ".json" and (one := read_parsed(store, path, _ADAPTER.validate_json)):
                records.append(one)
        except (OSError, ValueError):
            _LOG.warning("%s is damaged, so that hunt is left out", store.shown(path))
    return sorted(records, key=lambda each: (each.started_at, each.hunt_id))


def read_kernels(
    store: Store, hunts: Sequence[HuntRecord], columns: Sequence[str] = _KERNEL_SCHEMA.names
) -> Iterator[tuple[HuntRecord, pd.DataFrame]]:
    """Yield each hunt whose kernels can be read, with a table of them."""
    for hunt in hunts:
        path = store.hunt_file(f"{hunt.hunt_id}.parquet")
        try:
            yield hunt, scan(store, [path], _KERNEL_SCHEMA, columns=list(columns)).to_pandas()
        except (OSError, ValueError):
            _LOG.warning("%s is missing or damaged, so that hunt is left out", store.shown(path))
