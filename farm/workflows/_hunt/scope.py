"""Decides which job, backends and cases a hunt covers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from farm import backends
from farm.model.axes import SIZES
from farm.model.case import BURST, Case
from farm.model.errors import UserError
from farm.model.kinds import GEMM, GROUPED, kind_of
from farm.model.platforms import DeviceKind, Platform
from farm.model.run.fleet import combined_limit
from farm.model.text import listed
from farm.spec.job import Job, read_job
from farm.spec.planning.planner import make_plan
from farm.spec.tables.suite import Suite

__all__ = ["backend_skus", "choose_backends", "nearby_cases", "read_jobs"]

_HUNTED = (GEMM, GROUPED)

# Of a larger job, `--near` uses a sample of this many cases.
_MAX_NEARBY_CASES = 5_000


def read_jobs(job_path: str | Path | None, near: str | Path | None) -> tuple[Job, Job | None]:
    """Return the job that has the environments and backends, and the job of `--near`."""
    catalog = backends.catalog()
    nearby = read_job(Path(near), catalog) if near else None
    if nearby and not job_path:
        job = nearby
    else:
        text = None if job_path else ""
        job = read_job(Path(job_path or "hunt.toml"), catalog, text, needs_suites=False)
    if nearby and not job.suites and "backend" not in job.pinned:
        # An own kernel's path is relative to its job.
        own = {name for suite in nearby.suites for name in suite.backend or ()} - catalog.keys()
        if own and job.path.parent.resolve() != nearby.path.parent.resolve():
            raise UserError(
                f"--near: {nearby.path} has the kernel {min(own)}, and is not beside "
                f"{job.path}; set `backend` under [hunt] to choose what to search"
            )
        job = replace(job, suites=nearby.suites, ship=job.ship + nearby.ship * bool(own))
    # A finding fails the hunt, which a reference must never do.
    return replace(job, environments=job.judged_environments), nearby


def nearby_cases(
    nearby: Job, job: Job, platforms: Sequence[Platform], names: list[str]
) -> list[Case]:
    """Return the cases of `nearby` that `[hunt]` allows, in the backends with these names."""
    pinned = {
        axis: values for axis, values in job.pinned.items() if axis not in ("backend", *SIZES)
    }
    plans = [make_plan(nearby, each.name, may_be_empty=True) for each in platforms]
    planned = [entry.case for plan in plans for entry in plan.entries]
    cases = dict.fromkeys(
        case._replace(backend=backend, algo="default", invariant="none", after="none", load=BURST)
        for case in planned
        if kind_of(case) in _HUNTED and all(getattr(case, x) in pinned[x] for x in pinned)
        for backend in ([case.backend] if case.backend in names else names)
    )
    if not cases:
        allowed = " that [hunt] allows" * bool(pinned)
        raise UserError(
            f"--near: {nearby.path} has no gemm or grouped case{allowed} for a {platforms[0].kind}"
        )
    return Random(0).sample(list(cases), min(len(cases), _MAX_NEARBY_CASES))


def choose_backends(job: Job, platforms: Sequence[Platform]) -> tuple[DeviceKind, list[str]]:
    """Return the kind of device to use, and the backends to search on any of these platforms."""
    kind = platforms[0].kind
    judged = set(_suites_by_backend(job, platforms) or _default_backends(platforms))
    judged -= set(job.references.backends)
    if not (wanted := sorted(set(job.pinned.get("backend") or judged))):
        raise UserError(f"{job.path}: every backend is a reference; set `backend` under [hunt]")
    if all(job.backends.get(name) == "cpu" for name in wanted):
        return "cpu", wanted
    if not (names := [name for name in wanted if job.device_of(name, kind) == kind]):
        raise UserError(f"{job.path}: {listed(wanted)} needs a GPU, but none is available")
    if usable := [name for name in names if not all(each.excludes(name) for each in platforms)]:
        return kind, usable
    raise UserError(f"{job.path}: {listed(names)} cannot run on {platforms[0].title}")


def _default_backends(platforms: Sequence[Platform]) -> list[str]:
    """Return the backends to search if the job names none."""
    return sorted({name for each in platforms for name in (each.backend, each.lt_backend)})


def _suites_by_backend(job: Job, platforms: Sequence[Platform]) -> dict[str, list[Suite]]:
    """Return the backends of the job's suites of hunted kinds, each with its suites."""
    found = defaultdict(list)
    for suite in (each for each in job.suites if each.enabled and each.case_kind in _HUNTED):
        for name in suite.backend or _default_backends(platforms):
            found[name].append(suite)
    return found


def backend_skus(job: Job, platforms: Sequence[Platform]) -> dict[str, tuple[str, ...]]:
    """Return the SKUs on which the job uses each backend, unless `[hunt]` names the backends."""
    suites = {} if "backend" in job.pinned else _suites_by_backend(job, platforms)
    return {name: combined_limit(suite.skus for suite in each) for name, each in suites.items()}
