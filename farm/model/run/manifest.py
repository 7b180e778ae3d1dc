"""What is known of a run besides its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Coverage, Incident
from farm.model.run.plan import SuiteCount
from farm.model.run.settings import DeviceKind, Settings

__all__ = ["PIN", "Manifest", "criteria_of", "known_issues_of"]

# The label that pins a baseline. Of the runs that have one value of it, the newest counts.
PIN = "baseline"


@dataclass(frozen=True)
class Manifest:
    run_id: str
    started_at: datetime
    job: str
    job_path: str
    job_text: str
    """Its tables, without the values of `env`."""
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
    kind: DeviceKind | None = None
    """What it was planned for. None in schema 1, whose runs cannot be resumed."""
    baseline: str | None = None
    coverage: Coverage = field(default_factory=Coverage)
    incidents: tuple[Incident, ...] = ()
    waiting_for: tuple[str, ...] = ()
    stopped_by: str | None = None
    instance_index: int | None = None
    include_disabled: bool = False

    @property
    def whole(self) -> bool:
        """A finished submit of all of its job, and so fit to be a baseline."""
        finished = self.command == "submit" and self.state == "complete"
        as_written = not self.filtered and not self.include_disabled
        return finished and as_written and self.settings.verify and self.settings.time

    @property
    def filtered(self) -> bool:
        return (self.param_mask, self.keywords, self.instance_index) != (None, None, None)

    @property
    def skus(self) -> frozenset[str]:
        return frozenset(each.device.device_name for each in self.fingerprints)

    @property
    def planned_rows(self) -> int:
        counts = {screened: self.coverage.count(screened) for screened in (False, True)}
        rows = sum((suite.kept + suite.skipped) * counts[suite.every_gpu] for suite in self.suites)
        return rows * len(self.environments)


def known_issues_of(runs: Sequence[Manifest]) -> list[KnownIssue]:
    """Each job's newest run speaks for it. `runs` are oldest first."""
    newest = _newest_of_each_job(runs)
    return [replace(issue, job=run.job) for run in newest for issue in run.known_issues]


def criteria_of(runs: Sequence[Manifest]) -> Criteria:
    """Each job's own thresholds for its suites, and of the other limits the strictest."""
    newest = _newest_of_each_job(runs)
    limits = [run.criteria for run in newest]
    shares = [each.max_inconclusive for each in limits if each.max_inconclusive is not None]
    return replace(
        runs[-1].criteria,
        job_thresholds={
            run.job: {
                each.name: run.criteria.threshold_of(run.job, each.name) for each in run.suites
            }
            for run in newest
        },
        host_threshold=min(each.host_threshold for each in limits),
        gate_bits=any(each.gate_bits for each in limits),
        max_inconclusive=min(shares, default=None),
    )


def _newest_of_each_job(runs: Sequence[Manifest]) -> list[Manifest]:
    return list({run.job: run for run in runs}.values())
