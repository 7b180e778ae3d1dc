"""All that a submit was asked to do, as data that can travel to a cluster."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from farm import backends
from farm.model.errors import Incomplete
from farm.spec.job import Job, read_job

__all__ = ["Order", "new_run_id"]


def new_run_id() -> str:
    """Sites that never speak to each other can merge their stores."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Order:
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
    """Where the file itself stayed behind."""

    def job(self) -> Job:
        job = read_job(self.job_path, backends.catalogue(), self.job_text)
        if not self.verify and not self.time:
            raise Incomplete("with --no-verify and --no-time, nothing would be verified or timed")
        return job
