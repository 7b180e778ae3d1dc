"""Searches random cases for faults or slowdowns on every device, and saves them as a job."""

import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from farm.analysis.search.failure_groups import FailureGroups
from farm.cluster.actor import DeviceTask, WorkerSpec
from farm.cluster.lazy_session import platforms_of
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_task_runner
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import CPU, caveats
from farm.model.rules.verdict import Flag
from farm.model.run.hunt_record import Goal
from farm.model.run.settings import K_PHASES
from farm.model.text import listed, unknown
from farm.spec.job import Job
from farm.store.files import check_writable
from farm.store.location import locate_store
from farm.workflows._hunt.findings import Findings
from farm.workflows._hunt.memory import HuntMemory
from farm.workflows._hunt.outcome import Hunt
from farm.workflows._hunt.scope import backend_skus, choose_backends, nearby_cases, read_jobs
from farm.workflows._hunt.search import Search
from farm.workflows._output_files import check_directory
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._tasks.cliff_search import CliffSearch
from farm.workflows._tasks.fault_search import FaultSearch
from farm.workflows._tasks.requests import SearchReport
from farm.workflows._tasks.search_space import SearchSpace
from farm.workflows._tasks.slowdown_search import SlowdownSearch

__all__ = ["Hunt", "hunt"]

_MAX_MINUTES = 7 * 24 * 60
_MAX_PROCESSES = 32

# Screening times are rough, so a hunt ignores smaller changes than these.
_LEAST_CHANGE = {"gpu": 0.05, "cpu": 0.2}


def hunt(
    job_path: str | Path | None = None,
    *,
    minutes: float | None = None,
    cases: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    store: str | Path | None = None,
    address: str | None = None,
    cpu_workers: int | None = None,
    observer: Observer | None = None,
    goal: str = "faults",
    near: str | Path | None = None,
    processes: int | None = None,
) -> Hunt:
    """Look for faults or slowdowns among random GEMM cases, on every device.

    Failures are grouped, confirmed in a new process, and shrunk. They are then written to a job
    file, which is run once so that `replay` can find its cases in the store. The hunt itself is
    stored too, and later hunts start from the kernels that it reached.

    - `job_path`: a job to take the environments, backends and known issues from.
    - `minutes`, `cases`: the search ends after this time or after this many cases per device,
      whichever comes first. If neither is given, it ends after one minute.
    - `seed`: the seed for drawing cases. By default, it is random.
    - `out`: the job file to write, which must not exist. The default is hunt-RUN.toml.
    - `goal`: "faults" or "slowdowns". Slowdowns are those of each environment against the first
      or, with only one environment, cliffs.
    - `near`: a job around whose cases to draw.
    - `processes`: the measuring processes per device and environment in a hunt for faults.
    - The other keywords are those of `submit`.

    Returns a `Hunt`. A finding raises nothing: see `exit_code`. An interrupted hunt returns what it
    has found so far, with the reason in `gaps`.

    Raises UserError for bad input, and Incomplete if the search could not start or `out` could not
    be written.
    """
    observer, seconds = observer or Observer(), _time_limit(minutes, cases)
    result = Hunt(_checked_seed(seed), goal=_checked_goal(goal, processes))
    job, nearby = read_jobs(job_path, near)
    if not job.k_phase_written:
        job = replace(job, settings=replace(job.settings, k_phase=result.seed % K_PHASES))
    options = SubmitOptions(
        Path(), str(store) if store else None, address, cpu_workers, command="hunt"
    )
    options = replace(options, job_path=Path(out or f"hunt-{options.run_id}.toml"))
    _check_job(job, options, result.goal)
    memory = HuntMemory(locate_store(options.store), result)

    observer.loading(job.environments)
    with session(address, cpu_workers, options.required_kind(job)) as capacity:
        # Choose what to search.
        platforms = platforms_of(capacity)
        kind, names = choose_backends(job, platforms)
        used = platforms if kind == "gpu" else [CPU]
        around = nearby_cases(nearby, job, used, names) if nearby else ()
        space = SearchSpace(str(result.seed), kind, job.pinned, seconds, cases or math.inf, around)
        space = replace(space, issues=[x for x in job.known_issues if Flag.SLOWER in x.waives])
        least_ratio = 1 + max(job.criteria.threshold, _LEAST_CHANGE[kind])

        # Search on every device.
        settings, skus = replace(job.settings, seed=result.seed), backend_skus(job, platforms)
        spec = WorkerSpec(job.environments, settings, tuple(names), job.bundle_of(names), skus)
        runtime = RayRuntime(replace(capacity, kind=kind))
        rules = replace(job.fleet, screened=frozenset())
        with start_task_runner(runtime, spec.on(used[0]), rules, spec.on) as runner:
            present = [target.sku for target in runner.targets]
            searched = [x for x in names if any(x in spec.needed_on(sku) for sku in present)]
            observer.told(f"Hunting with seed {result.seed}, in {listed(searched or names)}.")
            for caveat in caveats(present):
                observer.told(caveat)
            search = Search(runner, spec, FailureGroups(job.known_issues), memory, result, observer)
            search.run(space, _task(job, result.goal, processes, least_ratio))

        # Run the findings as a job.
        findings = Findings(job, options, skus, result, observer)
        if result.goal is Goal.FAULTS:
            findings.keep_failures(search.stopped)
        else:
            findings.confirm_slowdowns(search.slowdowns, least_ratio, search.stopped)
    try:
        memory.store(options.run_id, job.name, result)
    except Incomplete as error:
        result.gaps.append(str(error))
    return result


def _task(
    job: Job, goal: Goal, processes: int | None, least_ratio: float
) -> Callable[[SearchSpace], DeviceTask[SearchReport]]:
    """Return the function that creates each device's task."""
    if goal is Goal.FAULTS:
        return partial(FaultSearch, lanes=processes)
    return partial(SlowdownSearch, least_ratio=least_ratio) if job.environments[1:] else CliffSearch


def _checked_seed(seed: int | None) -> int:
    if seed is not None and not 0 <= seed < 2**63:
        raise UserError(f"the seed must be from 0 to 2**63 - 1, not {seed}")
    return secrets.randbelow(10**6) if seed is None else seed


def _checked_goal(goal: str, processes: int | None) -> Goal:
    if goal.lower() not in list(Goal):
        raise UserError(f"--for: {unknown('goal', goal, list(Goal))}")
    if processes is not None and goal.lower() != Goal.FAULTS:
        raise UserError(
            "--processes is only for a hunt for faults: a timed case needs its device alone"
        )
    if processes is not None and not 1 <= processes <= _MAX_PROCESSES:
        raise UserError(f"--processes must be from 1 to {_MAX_PROCESSES}, not {processes}")
    return Goal(goal.lower())


def _time_limit(minutes: float | None, cases: int | None) -> float:
    """Validate both limits, and return the search's time limit in seconds."""
    if minutes is not None and not 0 < minutes <= _MAX_MINUTES:
        raise UserError(
            f"a hunt must take more than 0 minutes and at most {_MAX_MINUTES:,}, not {minutes}"
        )
    if cases is not None and cases < 1:
        raise UserError(f"a hunt needs at least 1 case, not {cases}")
    return 60 * (minutes or (math.inf if cases else 1))


def _check_job(job: Job, options: SubmitOptions, goal: Goal) -> None:
    """Check that the job suits the goal, that its files exist, and that results can be written."""
    if goal is Goal.SLOWDOWNS and any(each.sanitizer for each in job.environments):
        raise UserError(f"{job.path}: an environment with a sanitizer cannot be timed")
    check_directory(options.job_path.parent)
    if options.job_path.exists():
        raise UserError(f"{options.job_path} already exists; name another file for the findings")
    check_writable(locate_store(options.store))
    options.check_paths(job)
