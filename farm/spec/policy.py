"""Reads and validates a policy file for `farm qualify`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PlainValidator, model_validator

from farm.model.platforms import DeviceKind
from farm.model.rules.policy import Policy
from farm.model.rules.verdict import Criteria
from farm.spec import values
from farm.spec.job import JOB_PLACES
from farm.spec.tables.compare_and_known_issues import CompareTable, KnownIssueTable
from farm.spec.tables.misplaced_keys import AT_TOP, Place, homes_among, is_table
from farm.spec.tables.toml_file import Name, OneOrMore, TomlTable, read_tables

__all__ = ["read_policy"]

# A gate needs a limit on the fraction of inconclusive cases. An unchanged H100 stays below this.
_DEFAULT_MAX_INCONCLUSIVE = 0.1


class _PolicyFile(TomlTable):
    """The top level of a policy file."""

    name: Name
    baseline: str
    candidate: str
    skus: Annotated[OneOrMore[Name], Field(min_length=1)]
    suites: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    compare: CompareTable = CompareTable()
    thresholds: dict[Name, Annotated[float, PlainValidator(values.threshold)]] = {}
    known_issue: OneOrMore[KnownIssueTable] = []

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.compare.budget_s is not None:
            raise ValueError("compare: budget_s belongs in the job; a policy measures nothing")
        return self


# Where the keys of a policy can be written.
_PLACES = (
    Place("under [compare]", CompareTable, rejected={"budget_s"}),
    Place("under [[known_issue]]", KnownIssueTable),
    Place(AT_TOP, _PolicyFile),
)


def _find_homes(key: str, value: object) -> list[str]:
    """Return where a key belongs in a policy or, if a policy has no such key, in a job."""
    if key == "suite" and is_table(value):
        return ["in the job file"]
    return homes_among(_PLACES, key) or [
        "in the job file" if home == AT_TOP else f"in the job file, {home}"
        for home in homes_among(JOB_PLACES, key)
    ]


def read_policy(path: Path, backends: Mapping[str, DeviceKind | None]) -> Policy:
    """Read and validate a policy file. Raises UserError if it is invalid."""
    policy, _ = read_tables(path, _PolicyFile, _find_homes, backends)
    limits = {"max_inconclusive": _DEFAULT_MAX_INCONCLUSIVE, **policy.compare.written()}
    return Policy(
        policy.name,
        policy.baseline,
        policy.candidate,
        tuple(dict.fromkeys(policy.skus)),
        tuple(dict.fromkeys(policy.suites)),
        Criteria(suite_thresholds=policy.thresholds, **limits),
        tuple(table.known_issue() for table in policy.known_issue),
    )
