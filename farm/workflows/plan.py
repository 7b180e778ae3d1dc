"""Plans a job without running it."""

from collections import defaultdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from farm import backends
from farm.devices.discovery import local_platform
from farm.model.memory.layout import max_memory_needed
from farm.model.run.plan import Plan
from farm.spec.job import Job, read_job
from farm.spec.planning.planner import make_plan

__all__ = ["memory_by_suite", "plan_job"]


def plan_job(
    path: str | Path,
    *,
    kind: str | None = None,
    param_mask: int | None = None,
    keywords: str | None = None,
    instance_index: int | None = None,
    include_disabled: bool = False,
) -> tuple[Job, Plan]:
    """Read a job, and expand it into its cases without running them.

    `kind` is the device to plan for: "cpu", "amd", or "nvidia", which "gpu" also stands for. By
    default, it is what this machine has. The other keywords are those of `submit`.

    Returns the job and its plan. Raises UserError if the job or a filter is not valid.
    """
    job = read_job(Path(path), backends.catalog())
    # Build the bundle only to check that the job's own kernels can be bundled.
    job.bundle(include_disabled)
    filters = param_mask, keywords, instance_index, include_disabled
    return job, make_plan(job, kind or local_platform().name, *filters)


def memory_by_suite(job: Job, plan: Plan) -> dict[str, int]:
    """Return the bytes of memory that each suite's largest case needs per environment."""
    kinds = defaultdict(lambda: plan.kind, {b: job.device_of(b, plan.kind) for b in job.backends})
    return {
        suite: max_memory_needed(map(attrgetter("case"), entries), kinds, job.settings.cache)
        for suite, entries in groupby(reversed(plan.entries), attrgetter("suite"))
    }
