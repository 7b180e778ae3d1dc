"""Manifests as JSON."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from farm.model.errors import UserError
from farm.model.manifest import Manifest
from farm.store.files import atomic
from farm.store.location import Store
from farm.store.schema import SCHEMA_VERSION

__all__ = ["list_runs", "read_manifest", "write_manifest"]

_ADAPTER = TypeAdapter(Manifest)


def write_manifest(store: Store, manifest: Manifest) -> None:
    fields = {"schema_version": SCHEMA_VERSION, **_ADAPTER.dump_python(manifest, mode="json")}
    with atomic(store.manifest(manifest.run_id)) as file:
        file.write(json.dumps(fields, indent=1).encode())


def read_manifest(store: Store, run_id: str) -> Manifest:
    return _read(store.manifest(run_id))


def list_runs(store: Store) -> list[Manifest]:
    """Oldest first."""
    return sorted(map(_read, store.manifests()), key=lambda run: (run.started_at, run.run_id))


def _read(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        if fields["schema_version"] > SCHEMA_VERSION:
            raise UserError(
                f"{path} has schema version {fields['schema_version']}, and this gemm-farm reads "
                f"up to {SCHEMA_VERSION}; upgrade it"
            )
        return _ADAPTER.validate_python(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged ({cause}); move it away to read the rest") from None
