"""Holds the options of a run, in a form that can be sent to a cluster."""

import secrets
from base64 import b64decode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from farm import backends
from farm.model.errors import Incomplete
from farm.model.platforms import DeviceKind, Platform
from farm.model.run.bundle import names_in
from farm.model.run.plan import Plan
from farm.spec.job import Job, read_job
from farm.spec.planning.planner import make_plan
from farm.spec.tables.environments import check_paths

__all__ = ["SubmitOptions", "new_run_id"]


def new_run_id() -> str:
    """Return a run id, made of the current UTC time and a random suffix.

    The suffix lets independent sites merge their stores without collisions.
    """
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class SubmitOptions:
    """The arguments of `submit`, and those that other commands add when they start a run."""

    job_path: Path
    store: str | None = None
    address: str | None = None
    cpu_workers: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    param_mask: int | None = None
    keywords: str | None = None
    verify: bool = True
    time: bool = True
    baseline: str | None = None
    resume: str | None = None
    run_id: str = field(default_factory=new_run_id)
    job_text: str | None = None
    """The job's text, to be used instead of the file. Detached runs and bisections set it."""
    bundle_base64: str | None = None
    """For a detached run, the bundle of the job's own kernels, in Base64."""
    instance_index: int | None = None
    include_disabled: bool = False
    command: str = "submit"
    """The command that started the run. The manifest records it."""
    setups: int | str | None = None
    """The number of replicates per case, or "fast" or "precise". It replaces the job's setting."""
    derived_from: str | None = None
    """The name of the job that `job_text` was made from, if it has another name."""

    def read_job(self) -> Job:
        """Read and validate the job, and apply `setups` to it."""
        own = names_in(b64decode(self.bundle_base64)) if self.bundle_base64 else []
        job = read_job(self.job_path, backends.catalog(), self.job_text, own)
        if not self.verify and not self.time:
            raise Incomplete("with --no-verify and --no-time, nothing would be verified or timed")
        return job if self.setups is None else job.with_setups(self.setups)

    def required_kind(self, job: Job) -> DeviceKind | None:
        """Return "gpu" if the job names GPU SKUs on a cluster, and None if any kind will do.

        Otherwise a cluster whose GPUs have not joined yet would turn the job into a CPU run.
        """
        names_gpus = any(not pattern.upper().startswith("CPU") for pattern in job.fleet.skus)
        return "gpu" if self.address and names_gpus else None

    def check_paths(self, job: Job) -> None:
        """For a run on this machine, raise UserError if an environment names a missing file."""
        for environment in () if self.address else job.environments:
            check_paths(job.path, environment)

    def plan(self, job: Job, platform: Platform, may_be_empty: bool = False) -> Plan:
        """Expand the job into cases for this platform, and apply the filters."""
        filters = self.param_mask, self.keywords, self.instance_index, self.include_disabled
        return make_plan(job, platform.name, *filters, may_be_empty)

    def bundle(self, job: Job) -> bytes | None:
        """Return the bundle of the job's own kernels, or None if it has none."""
        return (
            b64decode(self.bundle_base64)
            if self.bundle_base64
            else job.bundle(self.include_disabled)
        )
