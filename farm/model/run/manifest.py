"""The manifest: what the store records about a run, apart from its plan and its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from farm.model.platforms import DeviceKind, Platform, platform_named, platform_of_sku
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.references import References
from farm.model.rules.verdict import Criteria
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Coverage, Incident, Target
from farm.model.run.plan import SuiteCount
from farm.model.run.settings import Settings

__all__ = ["PIN", "Manifest", "criteria_of", "known_issues_of", "reference_backends_of"]

# The label that pins a baseline. If several runs have the same value for it, the newest is used.
PIN = "baseline"


@dataclass(frozen=True)
class Manifest:
    """The job, options, fingerprints and state of one run. It is stored as manifest.json."""

    run_id: str
    started_at: datetime
    job: str
    job_path: str
    job_text: str
    """The job's tables as TOML, without the secret values of `env`."""
    settings: Settings
    environments: tuple[str, ...]
    suites: list[SuiteCount]
    fingerprints: list[Fingerprint]
    farm_version: str
    param_mask: str | None = None
    keywords: str | None = None
    """The filter that was given with `-k`."""
    labels: dict[str, str] = field(default_factory=dict)
    state: Literal["running", "complete", "incomplete"] = "running"
    """The stored state remains `running` if the submitter is killed."""
    finished_at: datetime | None = None
    command: str = "submit"
    criteria: Criteria = field(default_factory=Criteria)
    known_issues: tuple[KnownIssue, ...] = ()
    kind: DeviceKind | None = None
    """The kind of device that the run was planned for. It is None in schema 1, whose runs cannot be
    resumed."""
    baseline: str | None = None
    """The selector that was given with `--baseline`."""
    coverage: Coverage = field(default_factory=Coverage)
    incidents: tuple[Incident, ...] = ()
    waiting_for: tuple[str, ...] = ()
    """What a running run is currently waiting for."""
    stopped_by: str | None = None
    """The reason that the run ended early, if it did."""
    instance_index: int | None = None
    include_disabled: bool = False
    written_rows: int | None = None
    """The number of rows that the run had when its submitter ended it."""
    references: References = field(default_factory=References)
    platform: str | None = None
    """The name of the platform that `suites` counts the cases of. If it is None, `kind` tells."""
    other_suites: dict[str, list[SuiteCount]] = field(default_factory=dict)
    """If the run has GPUs of further platforms: the counts of each one's plan, by its name."""

    @property
    def first_platform(self) -> Platform:
        return platform_named(self.platform or self.kind or "cpu")

    def suites_on(self, sku: str) -> list[SuiteCount]:
        """Return the counts of the plan that a SKU runs."""
        return self.other_suites.get(platform_of_sku(sku).name, self.suites)

    @property
    def judged_environments(self) -> list[str]:
        """The environments that are not references. The first of all environments is never one."""
        return [name for name in self.environments if name not in self.references.environments]

    @property
    def whole(self) -> bool:
        """Whether the run is a complete and unfiltered `submit`, and so can be a baseline."""
        finished = self.command == "submit" and self.state == "complete"
        as_written = not self.filtered and not self.include_disabled
        return finished and as_written and self.settings.verify and self.settings.time

    @property
    def filtered(self) -> bool:
        """Whether a mask, `-k` or `--instance-index` changed which cases the run has."""
        return self.filters != (None, None, None)

    @property
    def filters(self) -> tuple[str | None, str | None, int | None]:
        return self.param_mask, self.keywords, self.instance_index

    def repeats(self, earlier: "Manifest") -> bool:
        """Return whether this run has verified and timed all that an earlier one did, in its mode.

        The two runs may have other devices and environments.
        """

        def options(run: Manifest) -> tuple[object, ...]:
            return run.command, run.filters, run.settings.verify, run.settings.time

        has_cases = self.whole or (self.state == "complete" and options(self) == options(earlier))
        return has_cases and (self.job, self.settings.cache) == (
            earlier.job,
            earlier.settings.cache,
        )

    @property
    def screened_suites(self) -> list[str]:
        """The names of the suites that run on every GPU."""
        return [suite.name for suite in self.suites if suite.every_gpu]

    @property
    def unreached_skus(self) -> frozenset[str]:
        """The SKUs that the run was to measure, but on which it loaded no environment."""
        return self.planned_skus - self.skus - self.idle_skus

    @property
    def planned_skus(self) -> frozenset[str]:
        """The SKUs that the run has rows for, when it is complete."""
        return frozenset(target.sku for target in self.coverage.targets) | self.skus

    @property
    def idle_skus(self) -> frozenset[str]:
        """The run's SKUs on which nothing runs, because all suites are limited to other SKUs."""
        suites = [suite for suite in self.suites if suite.has_cases]
        skus = self.planned_skus if suites else ()
        return frozenset(sku for sku in skus if not any(suite.runs_on(sku) for suite in suites))

    @property
    def unmatched_suites(self) -> list[SuiteCount]:
        """The suites that do not run, because their `skus` match none of the run's SKUs."""
        skus = self.planned_skus
        suites = (suite for suite in self.suites if skus and suite.has_cases)
        return [suite for suite in suites if not any(map(suite.runs_on, skus))]

    @property
    def skus(self) -> frozenset[str]:
        return frozenset(each.device.device_name for each in self.fingerprints)

    @property
    def planned_rows(self) -> int:
        """The number of rows that the run has when it is complete."""
        # If the screened suites are limited to SKUs that the run lacks, it screens no device.
        skus, screened = self.planned_skus, [suite for suite in self.suites if suite.every_gpu]
        screens = not skus or any(s.runs_on(sku) for s in screened if s.has_cases for sku in skus)
        cases = sum(map(self.cases_of, self.coverage.targets))
        for is_screened, at_least in ((False, 1), (True, int(screens))):
            cases += _cases(self.suites, is_screened) * self.coverage.lacking(is_screened, at_least)
        return cases * len(self.environments)

    def cases_of(self, target: Target) -> int:
        """Return the number of cases that have a row on a target, in each environment."""
        return _cases(self.suites_on(target.sku), screened=target.card is not None)


def _cases(suites: Sequence[SuiteCount], screened: bool) -> int:
    return sum(suite.kept + suite.skipped for suite in suites if suite.every_gpu == screened)


def known_issues_of(runs: Sequence[Manifest]) -> list[KnownIssue]:
    """Return the known issues of each job's newest run. `runs` must be sorted oldest first."""
    newest = _newest_of_each_job(runs)
    return [replace(issue, job=run.job) for run in newest for issue in run.known_issues]


def reference_backends_of(runs: Sequence[Manifest]) -> set[tuple[str, str]]:
    """Return the job and the name of each reference backend in each job's newest run."""
    return {
        (run.job, name) for run in _newest_of_each_job(runs) for name in run.references.backends
    }


def criteria_of(runs: Sequence[Manifest]) -> Criteria:
    """Combine the criteria of each job's newest run. `runs` must be sorted oldest first.

    Each job keeps its own thresholds for its suites. `host_threshold`, `gate_bits`,
    `max_inconclusive` and `max_limit` take their strictest values, and the rest comes from the
    newest run.
    """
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
        max_limit=min(filter(None, (each.max_limit for each in limits)), default=None),
    )


def _newest_of_each_job(runs: Sequence[Manifest]) -> list[Manifest]:
    return list({run.job: run for run in runs}.values())
