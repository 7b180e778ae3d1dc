"""Rewrites a job so that it compares two versions of a package, or two commits."""

import tomllib
from collections.abc import Collection, Mapping
from typing import Any

import tomli_w

from farm.model.run.packages import Package
from farm.spec.job import Job

__all__ = ["two_versions", "with_package"]


def with_package(job: Job, name: str, version: str) -> dict[str, Any]:
    """Return the keys that give the job's first environment this version of a package."""
    package, present = Package(name, version), job.environments[0].packages
    extras = next((each.extras for each in present if each.name == name), "")
    others = [str(each) for each in present if each.provides != package.provides]
    return {"packages": [*others, str(Package(name, version, extras))]}


def two_versions(
    job: Job, changes: Mapping[str, Mapping[str, Any]], suites: Collection[str] | None = None
) -> str:
    """Return the text of a job that compares two versions.

    `changes` has the keys that select each version, by its name. Both environments are copies of
    the job's first with those keys. If `suites` is given, only those suites are kept. Known issues
    are removed, because one of them may be the fault that is being bisected.
    """
    tables = tomllib.loads(job.text)
    first: dict[str, Any] = tables.get("environments", {}).get(job.environments[0].name, {})
    tables["name"] = "bisect"
    tables["environments"] = {name: {**first, **keys} for name, keys in changes.items()}
    tables.pop("known_issue", None)
    if suites is not None and len(job.suites) > 1:
        kept = [suite for suite in job.suites if suite.name in suites]
        # A table for a backend that no suite has would make the job invalid.
        if all(suite.backend for suite in kept):
            used = {name for suite in kept for name in suite.backend or ()}
            references = (name for name in job.references.backends if name in used)
            tables["backends"] = {name: {"role": "reference"} for name in references}
        tables["suite"] = [
            table
            for table, suite in zip(tables["suite"], job.suites, strict=True)
            if suite.name in suites
        ]
    return tomli_w.dumps(tables)
