"""Writes the findings of a hunt as a job."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from farm.model.case import Case
from farm.model.run.hunt import HuntFinding, Slowdown
from farm.model.text import counted
from farm.spec.job import Job
from farm.spec.writing.job_text import WrittenSuite, job_text, variant_table

__all__ = ["findings_job"]


def findings_job(
    job: Job,
    path: Path,
    seed: int,
    findings: Sequence[HuntFinding],
    backend_skus: Mapping[str, Sequence[str]],
    slowdowns: Sequence[Slowdown] = (),
) -> str:
    """Return the text of a job that reproduces the findings and slowdowns, to be saved at `path`.

    The new job has the environments of `job`, which is the job that the hunt used.
    `backend_skus` has the SKUs to which the hunt limited each backend, if it did.
    """
    written = tomllib.loads(job.text)
    tables: dict[str, Any] = {"name": "hunt", "seed": seed}
    # The hunt had one phase of k, and the job must have the same.
    tables["k_phase"] = job.settings.k_phase
    tables |= {key: written[key] for key in ("timing", "compare") if key in written}
    for environment in job.environments if "environments" in written else ():
        table = written["environments"][environment.name]
        tables.setdefault("environments", {})[environment.name] = table | {
            key: getattr(environment, key)
            for key in ("libraries", "wheels", "python", "git", "image")
            if key in table
        }
    if skus := written.get("fleet", {}).get("skus"):
        tables["fleet"] = {"skus": skus}

    def relative_to_output(relative: str) -> str:
        return os.path.relpath(job.path.parent / relative, path.parent)

    if job.ship:
        tables["ship"] = list(map(relative_to_output, job.ship))
    suites = [*_suites(findings), *_slow_suites(slowdowns, len(findings) + 1)]
    for table, _ in suites:
        if limit := backend_skus.get(table["backend"]):
            table["skus"] = list(limit)
        script, is_file, function = table["backend"].rpartition(".py:")
        if is_file and not Path(script).is_absolute():
            table["backend"] = f"{relative_to_output(script)}.py:{function}"
    comments = [f"Found by `farm hunt{' --for slowdowns' * bool(slowdowns)} --seed {seed}`."]
    comments += ["This job fails until the faults are fixed."] * bool(findings)
    return job_text(comments, tables, suites)


def _suites(findings: Sequence[HuntFinding]) -> Iterator[WrittenSuite]:
    """Yield a suite for each shrunk case, and another for the case as it was drawn.

    The drawn case is kept because a fix for the shrunk case may not fix it.
    """
    for number, finding in enumerate(findings, 1):
        shrunk, fingerprint = finding.shrunk, finding.shrunk.fingerprint
        comments = [
            f"{fingerprint.library.title} on {fingerprint.device.device_name}, driver "
            f"{fingerprint.device.driver_version}: {counted(finding.count)} failed in this way"
            f"{'' if finding.confirmed else ', not confirmed'}.",
            *([f"Kernel: {shrunk.kernel}"] if shrunk.kernel else []),
            shrunk.failure.message,
        ]
        name = f"{number}-{shrunk.cause}"
        yield WrittenSuite(_table(name, shrunk.case), comments)
        if finding.drawn.case != shrunk.case:
            yield WrittenSuite(_table(f"{name}-as-drawn", finding.drawn.case))


def _slow_suites(slowdowns: Sequence[Slowdown], first_number: int) -> Iterator[WrittenSuite]:
    """Yield a suite for each worst case, and others for its remedy or the case as it was drawn."""
    for number, each in enumerate(slowdowns, first_number):
        name = f"{number}-{'cliff' if each.remedy else 'slower' if each.ratio > 1 else 'faster'}"
        comments = [
            f"{each.fingerprint.library.title} on {each.fingerprint.device.device_name}: "
            f"{each.time_us:,.1f} us instead of {each.base_us:,.1f} us.",
            *([f"Region: {each.region}"] if each.region else []),
        ]
        yield WrittenSuite(_table(name, each.case), comments)
        yield from (WrittenSuite(_table(f"{name}-as-drawn", case)) for case in each.cases[1:])
        if each.remedy:
            remedy = _table(f"{name}-remedy", each.remedy.case)
            yield WrittenSuite(remedy, [f"To avoid it, {each.remedy.text}."])


def _table(name: str, case: Case) -> dict[str, Any]:
    return {"name": name, **variant_table(case), "shape": case.shape}
