"""Starts a run on the cluster's head as a Ray job, so that the caller can disconnect."""

import secrets
from base64 import b64encode
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from farm.cluster.source_version import source_version
from farm.model.errors import UserError
from farm.model.platforms import CPU, GPU_PLATFORMS
from farm.store.location import locate_store
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.plans import Plans

__all__ = ["BEGUN", "Detached", "detach", "read_options"]

# Once a run is in the store, its submitter prints a line that starts with this text and the run's
# id. Never change it: `detach` parses that line, and infra/slurm.sbatch searches its log for it.
BEGUN = "Run "

_ADAPTER = TypeAdapter(SubmitOptions)


@dataclass(frozen=True)
class Detached:
    """A run that has started on the cluster's head."""

    run_id: str
    ray_job: str
    """The name of the Ray job, for `ray job logs` and `ray job stop`."""


def detach(options: SubmitOptions) -> Detached:
    """Send the job to the cluster's head, and return once its run has started.

    It waits that long so that errors that only the head can detect also reach the caller, as
    UserError or Incomplete.
    """
    job, store = options.read_job(), locate_store(options.store)
    if not options.address:
        raise UserError("--detach needs the --address of a cluster, such as http://HEAD:8265")
    if isinstance(store.root, Path) and not store.root.is_absolute():
        raise UserError(
            "with --detach, the cluster's head writes the store, so --store must be a URL or an "
            "absolute path on the head"
        )
    # Plan the job only to report its mistakes before anything is sent.
    Plans(options, job, [CPU] if options.cpu_workers else GPU_PLATFORMS)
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
    # A run can be resumed many times, but each Ray job needs a unique name.
    name = f"farm-{secrets.token_hex(6)}" if options.resume else f"farm-{options.run_id}"
    files = {"options.json": _ADAPTER.dump_json(sent)}
    remote = launch(options.address, name, f"farm detached options.json {source_version()}", files)
    for output in remote.follow():
        for line in output.splitlines():
            if line.startswith(BEGUN):
                return Detached(line.split()[1].rstrip(":"), name)
    raise remote.failure()


def read_options(path: Path, sender: str) -> SubmitOptions:
    """Read the options that `detach` sent. This runs on the head.

    `sender` is the `source_version` of the caller. Raises UserError if the head has another one.
    """
    if sender != source_version():
        raise UserError(
            f"the head has gemm-farm {source_version()}, but the submitter has {sender}; "
            "install the same version on both"
        )
    return _ADAPTER.validate_json(path.read_bytes())
