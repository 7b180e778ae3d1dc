"""Leaving a run to the cluster's head, so that the caller can disconnect."""

import secrets
from base64 import b64encode
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from farm.cluster.source_version import source_version
from farm.model.errors import UserError
from farm.store.location import locate_store
from farm.workflows._run.options import SubmitOptions

__all__ = ["BEGUN", "Detached", "detach", "read_options"]

# The head's output has this at the start of a line once the run is in the store.
BEGUN = "Run "

_ADAPTER = TypeAdapter(SubmitOptions)


@dataclass(frozen=True)
class Detached:
    run_id: str
    ray_job: str
    """Its name for `ray job logs` and `ray job stop`."""


def detach(options: SubmitOptions) -> Detached:
    """Returns when the run has begun, so that what only the cluster can refuse is heard too."""
    job, store = options.read_job(), locate_store(options.store)
    if not options.address:
        raise UserError("--detach needs the --address of a cluster, such as http://HEAD:8265")
    if isinstance(store.root, Path) and not store.root.is_absolute():
        raise UserError(
            "with --detach the head writes the store, so give --store a URL, or an absolute path "
            "that the head has"
        )
    options.plan(job, "cpu" if options.cpu_workers else "gpu")
    bundle = options.bundle(job)
    from farm.cluster.ray.jobs import launch

    sent = replace(
        options,
        job_path=job.path.absolute(),
        job_text=job.text,
        bundle_base64=b64encode(bundle).decode() if bundle else None,
        store=str(store.root),
        address="auto",
    )
    # One run may be resumed many times, and Ray takes a name only once.
    name = f"farm-{secrets.token_hex(6)}" if options.resume else f"farm-{options.run_id}"
    files = {"order.json": _ADAPTER.dump_json(sent)}
    remote = launch(options.address, name, f"farm detached order.json {source_version()}", files)
    for output in remote.follow():
        for line in output.splitlines():
            if line.startswith(BEGUN):
                return Detached(line.split()[1].rstrip(":"), name)
    raise remote.failure()


def read_options(path: Path, sender: str) -> SubmitOptions:
    """On the head. `sender` is the build that wrote it."""
    if sender != source_version():
        raise UserError(
            f"the head has gemm-farm {source_version()}, and the submitter has {sender}; "
            "install the same version on both"
        )
    return _ADAPTER.validate_json(path.read_bytes())
