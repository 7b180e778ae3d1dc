"""Manifests as JSON."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from farm.model.errors import UserError
from farm.model.run.manifest import Manifest
from farm.store.files import atomic, read_file
from farm.store.location import Store
from farm.store.schema import SCHEMA_VERSION

__all__ = ["list_runs", "read_manifest", "write_manifest"]

_ADAPTER = TypeAdapter(Manifest)

# An object store takes tens of milliseconds over each, and a year of nightlies has hundreds.
_READ_AT_ONCE = 16


def write_manifest(store: Store, manifest: Manifest) -> None:
    fields = {"schema_version": SCHEMA_VERSION, **_ADAPTER.dump_python(manifest, mode="json")}
    with atomic(store, store.manifest(manifest.run_id)) as file:
        file.write(json.dumps(fields, indent=1).encode())


def read_manifest(store: Store, run_id: str) -> Manifest:
    return _read(store, store.manifest(run_id))


def list_runs(store: Store) -> list[Manifest]:
    """Oldest first."""
    with ThreadPoolExecutor(1 if store.is_local else _READ_AT_ONCE) as pool:
        runs = pool.map(partial(_read, store), store.manifests())
        return sorted(runs, key=lambda run: (run.started_at, run.run_id))


def _read(store: Store, path: Path) -> Manifest:
    """To pass over one would make `latest` an older run, so a damaged manifest is an error."""
    try:
        fields = json.loads(read_file(store, path) or b"")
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
            f"{store.shown(path)} is damaged ({cause}); move it away to read the rest"
        ) from None
