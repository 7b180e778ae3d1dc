"""A hunt's findings as a job."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from farm.model.case import Case
from farm.model.run.hunt import HuntFinding
from farm.model.text import counted
from farm.spec.job import Job
from farm.spec.writing.job_text import WrittenSuite, job_text, variant_table

__all__ = ["findings_job"]


def findings_job(job: Job, path: Path, seed: int, findings: Sequence[HuntFinding]) -> str:
    """The text for `path`, with the environments of the `job` that was hunted in."""
    written = tomllib.loads(job.text)
    tables: dict[str, Any] = {"name": "hunt", "seed": seed}
    tables |= {key: written[key] for key in ("timing", "environments") if key in written}
    for environment in job.environments if "environments" in written else ():
        table = written["environments"][environment.name]
        table |= {
            key: getattr(environment, key)
            for key in ("libraries", "wheels", "python")
            if key in table
        }
    if skus := written.get("fleet", {}).get("skus"):
        tables["fleet"] = {"skus": skus}

    def moved(relative: str) -> str:
        return os.path.relpath(job.path.parent / relative, path.parent)

    if job.ship:
        tables["ship"] = list(map(moved, job.ship))
    suites = list(_suites(findings))
    for table, _ in suites:
        script, is_file, function = table["backend"].rpartition(".py:")
        if is_file and not Path(script).is_absolute():
            table["backend"] = f"{moved(script)}.py:{function}"
    remarks = [f"Found by `farm hunt --seed {seed}`. It fails for as long as the faults are there."]
    return job_text(remarks, tables, suites)


def _suites(findings: Sequence[HuntFinding]) -> Iterator[WrittenSuite]:
    """The case as it was drawn stays too: a fix for the small one need not mend it."""
    for number, finding in enumerate(findings, 1):
        shrunk, stack = finding.shrunk, finding.shrunk.fingerprint
        remarks = [
            f"{stack.library.title} on {stack.device.device_name}, driver "
            f"{stack.device.driver_version}: {counted(finding.count)} failed alike"
            f"{'' if finding.confirmed else ', not confirmed'}.",
            *([f"Kernel: {shrunk.kernel}"] if shrunk.kernel else []),
            shrunk.failure.message,
        ]
        name = f"{number}-{shrunk.cause}"
        yield WrittenSuite(_table(name, shrunk.case), remarks)
        if finding.drawn.case != shrunk.case:
            yield WrittenSuite(_table(f"{name}-as-drawn", finding.drawn.case))


def _table(name: str, case: Case) -> dict[str, Any]:
    return {"name": name, **variant_table(case), "shape": case.shape}
