"""What is known of a run besides its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from farm.model.fingerprint import Fingerprint
from farm.model.known_issue import KnownIssue
from farm.model.plan import SuiteCount
from farm.model.settings import Settings
from farm.model.verdict import Criteria

__all__ = ["Manifest", "criteria_of", "known_issues_of"]


@dataclass(frozen=True)
class Manifest:
    run_id: str
    started_at: datetime
    job: str
    job_path: str
    job_text: str
    settings: Settings
    environments: tuple[str, ...]
    suites: list[SuiteCount]
    fingerprints: list[Fingerprint]
    farm_version: str
    param_mask: str | None = None
    keywords: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    state: Literal["running", "complete", "incomplete"] = "running"
    """A run whose submitter was killed stays `running`."""
    finished_at: datetime | None = None
    command: str = "submit"
    criteria: Criteria = field(default_factory=Criteria)
    known_issues: tuple[KnownIssue, ...] = ()

    @property
    def whole(self) -> bool:
        """A finished submit of all of its job, and so fit to be a baseline."""
        unfiltered = self.param_mask is None and self.keywords is None
        both_halves = self.settings.verify and self.settings.time
        return self.command == "submit" and self.state == "complete" and unfiltered and both_halves

    @property
    def skus(self) -> frozenset[str]:
        return frozenset(each.device.device_name for each in self.fingerprints)

    @property
    def planned_rows(self) -> int:
        return sum(suite.kept + suite.skipped for suite in self.suites) * len(self.environments)


def known_issues_of(runs: Sequence[Manifest]) -> list[KnownIssue]:
    """Each job's newest run speaks for it. `runs` are oldest first."""
    return [issue for run in _newest_of_each_job(runs) for issue in run.known_issues]


def criteria_of(runs: Sequence[Manifest]) -> Criteria:
    """The newest run's, with each job's own thresholds for its suites."""
    thresholds = {
        suite.name: run.criteria.suite_thresholds.get(suite.name, run.criteria.threshold)
        for run in _newest_of_each_job(runs)
        for suite in run.suites
    }
    return replace(runs[-1].criteria, suite_thresholds=thresholds)


def _newest_of_each_job(runs: Sequence[Manifest]) -> list[Manifest]:
    return list({run.job: run for run in runs}.values())
