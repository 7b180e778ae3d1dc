"""Finds the release or the commit that introduced or fixed a failure or a slowdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from farm import backends
from farm.analysis.compare.comparison import Comparison
from farm.analysis.search.bisection import BisectOutcome, boundary, is_monotonic, search
from farm.analysis.search.symptom import Symptom, VersionResult, symptom_of
from farm.cluster.ray.session import session
from farm.model.errors import ExitCode, Incomplete, UserError
from farm.model.rules.decision import decide
from farm.model.rules.verdict import Verdict
from farm.model.run.result import FAILING, Status
from farm.model.text import counted, listed, quoted
from farm.spec.job import Job, read_job
from farm.spec.tables.environments import check_paths, is_url, package_name, repository
from farm.spec.writing.bisect_job import two_versions, with_package
from farm.worker.install.git import commits_between, resolve
from farm.worker.install.releases import releases_between
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions, new_run_id
from farm.workflows._run.outcome import Run
from farm.workflows.submit import run_job

__all__ = ["Bisection", "Step", "bisect"]

# A version gets a second attempt if its times are inconclusive or if it does not load, because a
# download can fail by chance.
_MAX_ATTEMPTS = 2


class Step(NamedTuple):
    """One comparison of a version with the good version."""

    version: str
    reading: VersionResult
    """The version's `outcome`, and the number of cases that it affects."""
    run_id: str | None = None
    """The stored run, or None if the version could not be installed or loaded."""
    findings: Sequence[str] = ()
    """The text of each finding that makes the comparison fail."""
    remark: str | None = None
    """Why the version could not be used, or why its run stopped early."""


@dataclass
class Bisection:
    """The result of `bisect`. `found` is the answer, and `exit_code` says whether it is certain."""

    bisection_id: str
    """The value of the label `bisect` on the runs of this bisection."""
    package: str
    """The package's name, or the repository."""
    good: str
    """The good version, which every step is compared with."""
    versions: list[str]
    """The versions in the searched range, oldest first, including the good and the bad version."""
    cases: int = 0
    """The number of cases that are worse with the bad version. The search follows these cases."""
    failing_anyway: int = 0
    """The number of cases that are ignored, because the good version fails or does not support
    them."""
    steps: list[Step] = field(default_factory=list)
    """The steps, in the order in which they ran."""
    stopped_by: str | None = None
    """Why the search ended early, if it did."""
    noun: str = "version"
    """What `versions` are: "version" or "commit"."""

    @property
    def seeks_fix(self) -> bool:
        """Whether the good version is newer than the bad one, so that the search is for a fix."""
        return self.good != self.versions[0]

    @property
    def outcomes(self) -> list[BisectOutcome | None]:
        """The outcome of each of `versions`, or None for a version that was not measured."""
        known = {step.version: step.reading.outcome for step in self.steps}
        return [(known | {self.good: BisectOutcome.GOOD}).get(version) for version in self.versions]

    @property
    def bracket(self) -> list[str]:
        """The versions from the last one known to lack the change to the first known to have it."""
        before, after = boundary(self.outcomes)
        return self.versions[before : after + 1]

    @property
    def found(self) -> str | None:
        """The first bad version or, in a search for a fix, the first good version.

        It is None if the search ended before it had tried every version in `bracket`.
        """
        return None if None in self._inner_outcomes else self.bracket[-1]

    @property
    def sides(self) -> tuple[Step | None, Step]:
        """The latest steps of the good end and of the bad end of `bracket`.

        The first is None if that end is `good` itself, which has no step.
        """
        steps = {step.version: step for step in self.steps}
        better, *_, worse = self.bracket[:: -1 if self.seeks_fix else 1]
        return steps.get(better), steps[worse]

    @property
    def is_monotonic(self) -> bool:
        """Whether the measured versions change between good and bad exactly once."""
        return is_monotonic(self.outcomes)

    @property
    def exit_code(self) -> ExitCode:
        """OK if the answer is certain, and INCOMPLETE otherwise."""
        narrowed = self.is_monotonic and self._inner_outcomes <= {BisectOutcome.UNUSABLE}
        in_doubt = self.stopped_by or self.sides[1].reading.unlike
        return decide(failed=False, complete=narrowed and not in_doubt).exit_code

    @property
    def _inner_outcomes(self) -> set[BisectOutcome | None]:
        """The outcomes of the versions strictly between the two ends of `bracket`."""
        before, after = boundary(self.outcomes)
        return set(self.outcomes[before + 1 : after])


def bisect(
    job_path: str | Path,
    *,
    package: str | None = None,
    good: str,
    bad: str,
    git: str | None = None,
    build: str | None = None,
    versions: Sequence[str] | None = None,
    everything: bool = False,
    keywords: str | None = None,
    time: bool = True,
    store: str | Path | None = None,
    address: str | None = None,
    cpu_workers: int | None = None,
    observer: Observer | None = None,
) -> Bisection:
    """Find the first release of a package at which a job's cases fail or become slower.

    If `good` is newer than `bad`, it finds the release that fixed them instead. Each step compares
    one version with `good` in the job's first environment, and is stored as a run.

    - `git`: a repository whose commits are searched, instead of the releases of a `package`.
      `build` replaces the environment's build command.
    - `versions`: the versions to search. By default, these are all the releases between `good` and
      `bad` in the package index, or in the environment's `wheels` directory.
    - `everything`: measure every version, and not only those that the search needs.
    - `time`: if False, look only for failures.
    - The other keywords are those of `submit`.

    Returns a `Bisection`. If the search is interrupted after `good` and `bad` have been compared,
    the result has `stopped_by` set.

    Raises UserError for bad input, which includes a `good` that is not good and a `bad` that is not
    bad. Raises Incomplete if their comparison cannot be run, or is inconclusive.
    """
    observer = observer or Observer()
    job = read_job(Path(job_path), backends.catalog())
    if (package is None) == (git is None):
        raise UserError("give either --package or --git")
    if git is not None:
        if versions is not None:
            raise UserError("--versions goes with --package; --git searches every commit")
        result = _bisection_of_commits(git, good, bad)
        source = {"git": result.package} | ({"build": build} if build else {})
        keys = {commit: source | {"rev": commit} for commit in result.versions}
    else:
        if build is not None:
            raise UserError("--build goes with --git")
        if not address:
            check_paths(job.path, job.environments[0])
        result = _new_bisection(job, str(package), good, bad, versions, observer)
        keys = {each: with_package(job, result.package, each) for each in result.versions}
    options = SubmitOptions(
        job.path, str(store) if store else None, address, cpu_workers, time=time
    )
    labels = {"bisect": result.bisection_id}
    options = replace(options, labels=labels, keywords=keywords, command="bisect")
    observer.told(f"Searching {counted(len(result.versions), result.noun)} of {result.package}.")
    with session(address, cpu_workers, options.required_kind(job)):
        runner = _StepRunner(job, options, result, keys, observer)
        runner.compare_ends()
        try:
            search(result.outcomes, runner.measure, everything)
        except (KeyboardInterrupt, Incomplete) as stop:
            result.stopped_by = str(stop) or "interrupted"
    return result


def _bisection_of_commits(git: str, good: str, bad: str) -> Bisection:
    """Resolve the two revisions, and return a bisection that has no steps yet."""
    try:
        git = repository(git)
    except ValueError as error:
        raise UserError(f"--git: {error}") from None
    git = git if is_url(git) else str(Path(git).expanduser().absolute())
    first, second = resolve(git, good), resolve(git, bad)
    if first == second:
        raise UserError(f"the good and the bad revision are both {first}")
    return Bisection(new_run_id(), git, first, commits_between(git, first, second), noun="commit")


def _new_bisection(
    job: Job, package: str, good: str, bad: str, versions: Sequence[str] | None, observer: Observer
) -> Bisection:
    """Validate the package and its versions, and return a bisection that has no steps yet."""
    try:
        name = package_name(package)
    except ValueError as error:
        raise UserError(str(error)) from None
    oldest, newest = sorted(map(_parse_version, (good, bad)))
    if oldest == newest:
        raise UserError(f"the good and the bad version are both {oldest}")
    if versions is None:
        in_range = releases_between(name, oldest, newest, job.environments[0].wheels)
    else:
        named = sorted({_parse_version(each) for each in (*versions, good, bad)})
        if outside := [each for each in named if not oldest <= each <= newest]:
            observer.told(f"Ignoring versions outside {oldest} to {newest}: {listed(outside)}.")
        in_range = [str(each) for each in named if oldest <= each <= newest]
    good_end = in_range[0 if _parse_version(good) == oldest else -1]
    return Bisection(new_run_id(), name, good_end, in_range)


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UserError(f"{quoted(text)} is not a version number, such as 13.1.0.3") from None


class _StepRunner:
    """Compares versions with the good version, and adds each step to the bisection."""

    def __init__(
        self,
        job: Job,
        options: SubmitOptions,
        result: Bisection,
        keys: Mapping[str, Mapping[str, Any]],
        observer: Observer,
    ) -> None:
        """`keys` are the keys of an environment that select each version."""
        self._keys = keys
        self._job, self._options, self._result, self._observer = job, options, result, observer
        self._suites: set[str] | None = None

    def compare_ends(self) -> None:
        """Find the cases that are worse with the bad version, and raise an error if there are none.

        Later steps run only the suites of those cases, and time them only if one was slower.
        """
        result = self._result
        bad = result.versions[0 if result.seeks_fix else -1]
        run = self._run(bad)
        ends = run.comparisons[0]
        self._symptom: Symptom = symptom_of(ends)
        result.cases = len(self._symptom.cases)
        statuses = ends.cases["base_status"]
        result.failing_anyway = int(statuses.isin([*FAILING, Status.UNSUPPORTED]).sum())
        if not result.cases:
            raise _nothing_worse_error(result, bad, run, ends)
        self._record_run(bad, run)
        self._suites = set(self._symptom.cases["suite"])
        self._options = replace(self._options, time=self._symptom.needs_times)

    def measure(self, index: int) -> BisectOutcome:
        """Run the version at this index of `versions`, and return its outcome."""
        version = self._result.versions[index]
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            try:
                outcome = self._record_run(version, self._run(version))
            except UserError as error:
                # The same job ran with the good and the bad version, so this version is the cause.
                if not attempts_left:
                    return self._add_step(
                        Step(version, VersionResult(BisectOutcome.UNUSABLE), remark=str(error))
                    )
            else:
                if outcome != BisectOutcome.INCONCLUSIVE:
                    break
        return outcome

    def _run(self, version: str) -> Run:
        """Run the job with two environments: the good version, and this version."""
        changes = {each: self._keys[each] for each in (self._result.good, version)}
        text = two_versions(self._job, changes, self._suites)
        options = replace(self._options, job_text=text, derived_from=self._job.name)
        run = run_job(replace(options, run_id=new_run_id()), self._observer)
        if run.stopped_by == "interrupted" or not run.comparisons:
            raise Incomplete(run.stopped_by or run.summary.headline)
        return run

    def _record_run(self, version: str, run: Run) -> BisectOutcome:
        """Add a step for the run of this version, and return its outcome."""
        comparison = run.comparisons[0]
        findings = [finding.text for finding in comparison.findings if finding.gates]
        reading = self._symptom.read(comparison)
        return self._add_step(Step(version, reading, run.run_id, findings, run.stopped_by))

    def _add_step(self, step: Step) -> BisectOutcome:
        self._result.steps.append(step)
        self._observer.told(f"{step.version} is {step.reading.outcome}.")
        return step.reading.outcome


def _nothing_worse_error(result: Bisection, bad: str, run: Run, ends: Comparison) -> Exception:
    """Return the error that explains why no case is worse with the bad version."""
    verdicts, good = set(ends.cases["verdict"]), result.good
    facts = f"In run {run.run_id}: {'; '.join([ends.tally, *ends.gaps])}."
    if verdicts & {Verdict.FIXED, Verdict.FASTER}:
        return UserError(f"{bad} is better than {good}; did you swap good and bad? {facts}")
    if result.failing_anyway and ends.cases["status"].isin(FAILING).any():
        cases = counted(result.failing_anyway)
        return UserError(f"{good} is not good: it fails or does not support {cases}. {facts}")
    if run.stopped_by or (Verdict.INCONCLUSIVE in verdicts and ends.cases["timed"].any()):
        return Incomplete(f"{bad} could not be shown to be worse than {good}. {facts}")
    return UserError(f"{bad} is not bad: no case is worse than with {good}. {facts}")
