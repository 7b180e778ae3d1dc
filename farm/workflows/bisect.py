"""Bisecting: the release of a package at which a job's cases began to fail or to be slow."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from farm import backends
from farm.analysis.compare.comparison import Comparison
from farm.analysis.search.bisection import BisectOutcome, boundary, is_monotonic, search
from farm.analysis.search.symptom import Symptom, VersionResult, symptom_of
from farm.cluster.ray.session import session
from farm.model.errors import ExitCode, Incomplete, UserError
from farm.model.rules.decision import decide
from farm.model.rules.verdict import Verdict
from farm.model.run.packages import Package
from farm.model.run.result import FAILING, Status
from farm.model.text import counted, listed, quoted
from farm.spec.job import Job, read_job
from farm.spec.tables.environments import check_paths, package_name
from farm.spec.writing.bisect_job import two_versions
from farm.worker.package_versions import releases_between
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions, new_run_id
from farm.workflows._run.outcome import Run
from farm.workflows.submit import run_job

__all__ = ["Bisection", "Step", "bisect"]

# For a version whose times decide nothing, or whose download may have failed by chance.
_TRIES = 2


class Step(NamedTuple):
    version: str
    reading: VersionResult
    run_id: str | None = None
    findings: Sequence[str] = ()
    remark: str | None = None


@dataclass
class Bisection:
    bisection_id: str
    """The label `bisect` of its runs."""
    package: str
    good: str
    versions: list[str]
    """Oldest first, from one end to the other."""
    cases: int = 0
    """Those that are worse at the bad end."""
    failing_anyway: int = 0
    """Those that the good end fails or refuses, and that so take no part."""
    steps: list[Step] = field(default_factory=list)
    """In the order in which they were made."""
    stopped_by: str | None = None

    @property
    def seeks_fix(self) -> bool:
        return self.good != self.versions[0]

    @property
    def outcomes(self) -> list[BisectOutcome | None]:
        known = {step.version: step.reading.outcome for step in self.steps}
        return [(known | {self.good: BisectOutcome.GOOD}).get(version) for version in self.versions]

    @property
    def bracket(self) -> list[str]:
        """From the last version known to be before the change to the first known to have it."""
        before, after = boundary(self.outcomes)
        return self.versions[before : after + 1]

    @property
    def found(self) -> str | None:
        """The first bad version or, if the good end is the newer, the first good one."""
        return None if None in self._passed_over else self.bracket[-1]

    @property
    def sides(self) -> tuple[Step | None, Step]:
        """The last steps of the bracket's good end, unless that is `good`, and of its bad end."""
        steps = {step.version: step for step in self.steps}
        better, *_, worse = self.bracket[:: -1 if self.seeks_fix else 1]
        return steps.get(better), steps[worse]

    @property
    def is_monotonic(self) -> bool:
        return is_monotonic(self.outcomes)

    @property
    def exit_code(self) -> ExitCode:
        sure = self.is_monotonic and self._passed_over <= {BisectOutcome.UNUSABLE}
        doubted = self.stopped_by or self.sides[1].reading.unlike
        return decide(failed=False, complete=sure and not doubted).exit_code

    @property
    def _passed_over(self) -> set[BisectOutcome | None]:
        before, after = boundary(self.outcomes)
        return set(self.outcomes[before + 1 : after])


def bisect(
    job_path: str | Path,
    *,
    package: str,
    good: str,
    bad: str,
    versions: Sequence[str] | None = None,
    everything: bool = False,
    keywords: str | None = None,
    time: bool = True,
    store: str | Path | None = None,
    address: str | None = None,
    cpu_workers: int | None = None,
    observer: Observer | None = None,
) -> Bisection:
    """Raises UserError also if the ends are not as they are said to be."""
    observer = observer or Observer()
    job = read_job(Path(job_path), backends.catalog())
    if not address:
        check_paths(job.path, job.environments[0])
    result = _lay_out(job, package, good, bad, versions, observer)
    options = SubmitOptions(
        job.path, str(store) if store else None, address, cpu_workers, time=time
    )
    labels = {"bisect": result.bisection_id}
    options = replace(options, labels=labels, keywords=keywords, command="bisect")
    observer.told(f"{result.package} has {len(result.versions):,} versions from end to end.")
    with session(address, cpu_workers, options.required_kind(job)):
        stepper = _Stepper(job, options, result, observer)
        stepper.check_ends()
        try:
            search(result.outcomes, stepper.measure, everything)
        except (KeyboardInterrupt, Incomplete) as stop:
            result.stopped_by = str(stop) or "interrupted"
    return result


def _lay_out(
    job: Job, package: str, good: str, bad: str, versions: Sequence[str] | None, observer: Observer
) -> Bisection:
    try:
        name = package_name(package)
    except ValueError as error:
        raise UserError(str(error)) from None
    oldest, newest = sorted(map(_version, (good, bad)))
    if oldest == newest:
        raise UserError(f"the good and the bad version are both {oldest}")
    if versions is None:
        row = releases_between(name, oldest, newest, job.environments[0].wheels)
    else:
        named = sorted({_version(each) for each in (*versions, good, bad)})
        if outside := [each for each in named if not oldest <= each <= newest]:
            observer.told(f"Not between the ends, and so left out: {listed(outside)}.")
        row = [str(each) for each in named if oldest <= each <= newest]
    return Bisection(new_run_id(), name, row[0 if _version(good) == oldest else -1], row)


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UserError(f"{quoted(text)} is no version; write one such as 13.1.0.3") from None


class _Stepper:
    """Runs a version beside the good one, and adds the step to the bisection."""

    def __init__(
        self, job: Job, options: SubmitOptions, result: Bisection, observer: Observer
    ) -> None:
        self._job, self._options, self._result, self._observer = job, options, result, observer
        self._suites: set[str] | None = None

    def check_ends(self) -> None:
        result = self._result
        bad = result.versions[0 if result.seeks_fix else -1]
        run = self._run(bad)
        ends = run.comparisons[0]
        self._symptom: Symptom = symptom_of(ends)
        result.cases = len(self._symptom.cases)
        statuses = ends.cases["base_status"]
        result.failing_anyway = int(statuses.isin([*FAILING, Status.UNSUPPORTED]).sum())
        if not result.cases:
            raise _objection(result, bad, run, ends)
        self._note(bad, run)
        self._suites = set(self._symptom.cases["suite"])
        self._options = replace(self._options, time=self._symptom.needs_times)

    def measure(self, place: int) -> BisectOutcome:
        version = self._result.versions[place]
        for tries_left in reversed(range(_TRIES)):
            try:
                outcome = self._note(version, self._run(version))
            except UserError as error:
                # All but the version is as it was at the ends, which ran.
                if not tries_left:
                    return self._add(
                        Step(version, VersionResult(BisectOutcome.UNUSABLE), remark=str(error))
                    )
            else:
                if outcome != BisectOutcome.INCONCLUSIVE:
                    break
        return outcome

    def _run(self, version: str) -> Run:
        name, good = self._result.package, self._result.good
        text = two_versions(self._job, Package(name, good), Package(name, version), self._suites)
        run = run_job(replace(self._options, job_text=text, run_id=new_run_id()), self._observer)
        if run.stopped_by == "interrupted" or not run.comparisons:
            raise Incomplete(run.stopped_by or run.summary.headline)
        return run

    def _note(self, version: str, run: Run) -> BisectOutcome:
        comparison = run.comparisons[0]
        findings = [finding.text for finding in comparison.findings if finding.gates]
        reading = self._symptom.read(comparison)
        return self._add(Step(version, reading, run.run_id, findings, run.stopped_by))

    def _add(self, step: Step) -> BisectOutcome:
        self._result.steps.append(step)
        self._observer.told(f"{step.version} is {step.reading.outcome}.")
        return step.reading.outcome


def _objection(result: Bisection, bad: str, run: Run, ends: Comparison) -> Exception:
    verdicts, good = set(ends.cases["verdict"]), result.good
    facts = f"In run {run.run_id}: {'; '.join([ends.tally, *ends.gaps])}."
    if verdicts & {Verdict.FIXED, Verdict.FASTER}:
        return UserError(f"{bad} is better than {good}; are good and bad exchanged? {facts}")
    if result.failing_anyway and ends.cases["status"].isin(FAILING).any():
        cases = counted(result.failing_anyway)
        return UserError(f"{good} is not good: it fails or refuses {cases}. {facts}")
    if run.stopped_by or (Verdict.INCONCLUSIVE in verdicts and ends.cases["timed"].any()):
        return Incomplete(f"{bad} could not be shown to be worse than {good}. {facts}")
    return UserError(f"{bad} is not bad: no case is worse than with {good}. {facts}")
