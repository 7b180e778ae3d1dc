"""Reads and writes the manifests of runs as JSON."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from farm.model.errors import UserError
from farm.model.run.manifest import Manifest
from farm.model.run.row_counts import missing_manifest
from farm.store.files import atomic, read_parsed
from farm.store.location import Store
from farm.store.schema import SCHEMA_VERSION

__all__ = ["list_runs", "read_manifest", "write_manifest"]

_ADAPTER = TypeAdapter(Manifest)

# An object store takes tens of milliseconds per manifest, and a year of nightly runs has hundreds.
_READER_THREADS = 16


def write_manifest(store: Store, manifest: Manifest) -> None:
    """Write a manifest atomically, together with the schema version."""
    fields = {"schema_version": SCHEMA_VERSION, **_ADAPTER.dump_python(manifest, mode="json")}
    with atomic(store, store.manifest(manifest.run_id)) as file:
        file.write(json.dumps(fields, indent=1).encode())


def read_manifest(store: Store, run_id: str) -> Manifest:
    """Return one run's manifest. Raises UserError if it is missing or damaged."""
    return _read(store, store.manifest(run_id))


def list_runs(store: Store) -> list[Manifest]:
    """Return the manifests of all runs, oldest first."""
    with ThreadPoolExecutor(1 if store.is_local else _READER_THREADS) as pool:
        runs = pool.map(partial(_read, store), store.manifests())
        store.listed_runs = sorted(runs, key=lambda run: (run.started_at, run.run_id))
    return list(store.listed_runs)


def _read(store: Store, path: Path) -> Manifest:
    """Read one manifest.

    A damaged manifest is an error, because skipping it could make `latest` select an older run.
    """
    try:
        fields = read_parsed(store, path, json.loads)
        if fields is None:
            raise UserError(missing_manifest(path.parent.name))
        if fields["schema_version"] > SCHEMA_VERSION:
            raise UserError(
                f"{store.shown(path)} has schema version {fields['schema_version']}, and this "
                f"gemm-farm reads up to {SCHEMA_VERSION}; upgrade it"
            )
        return _ADAPTER.validate_python(fields)
    except OSError as error:
        raise UserError(f"cannot read {store.shown(path)}: {error}") from None
    except (ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{store.shown(path)} is damaged ({cause}); restore it from a copy, or remove the "
            "whole run, which has a directory under runs and one under results"
        ) from None
