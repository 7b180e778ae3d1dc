"""A job rewritten to hold one version of a package against another."""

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
    """Both environments are the job's first but for that package, and are named for its version.

    No known issue stays, since it may be the very fault that is sought.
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
