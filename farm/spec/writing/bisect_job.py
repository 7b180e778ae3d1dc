"""Rewrites a job so that it compares two versions of a package."""

import tomllib
from collections.abc import Collection
from typing import Any

import tomli_w

from farm.model.run.packages import WHEELS, Package
from farm.spec.job import Job

__all__ = ["two_versions"]


def two_versions(
    job: Job, base: Package, candidate: Package, suites: Collection[str] | None = None
) -> str:
    """Return the text of a job that compares `candidate` with `base`.

    Both environments are copies of the job's first environment, with that package replaced. Each is
    named after its version. If `suites` is given, only those suites are kept. Known issues are
    removed, because one of them may be the fault that is being bisected.
    """
    tables = tomllib.loads(job.text)
    first: dict[str, Any] = next(iter(tables.get("environments", {}).values()), {})
    others = [
        str(each) for each in job.environments[0].packages if WHEELS[each.name] != WHEELS[base.name]
    ]
    tables["name"] = "bisect"
    tables["environments"] = {
        each.version: first | {"packages": [*others, str(each)]} for each in (base, candidate)
    }
    tables.pop("known_issue", None)
    if suites is not None and len(job.suites) > 1:
        tables["suite"] = [
            table
            for table, suite in zip(tables["suite"], job.suites, strict=True)
            if suite.name in suites
        ]
    return tomli_w.dumps(tables)
