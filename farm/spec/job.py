"""Reads and validates a job file."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

import tomli_w
from pydantic import Field, PlainValidator, model_validator

from farm.model.case import BURST
from farm.model.errors import UserError
from farm.model.platforms import DeviceKind
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.references import References
from farm.model.rules.verdict import Criteria
from farm.model.run.fleet import FleetRules
from farm.model.run.settings import HIDDEN, K_PHASES, NAMED_SETUPS, Environment, Settings
from farm.model.text import quoted
from farm.spec import values
from farm.spec.axis_ranges import AxisValues
from farm.spec.includes import resolve_includes
from farm.spec.own_kernels import build_bundle
from farm.spec.tables.compare_and_known_issues import CompareTable, KnownIssueTable
from farm.spec.tables.environments import EnvironmentTable
from farm.spec.tables.fleet import FleetTable
from farm.spec.tables.hunt import UNPINNABLE, HuntTable
from farm.spec.tables.misplaced_keys import AT_TOP, UNDER_SUITE, Place, homes_among, is_table
from farm.spec.tables.roles import BackendName, BackendTable
from farm.spec.tables.suite import Suite, undefined_suite
from farm.spec.tables.toml_file import FilePath, Line, Name, OneOrMore, TomlTable, read_tables

__all__ = ["JOB_PLACES", "Job", "read_job"]

# One request must end well within the hour that a measuring process has for its own work.
_MAX_WINDOW_S = 1800

# One day, in seconds. No GEMM takes longer.
_MAX_TIMEOUT_S = 86_400

# A job with one environment can be compared only with another run, whose cases cannot be measured
# again. With three replicates, a fifth of an H100's cases were inconclusive in such a comparison.
# On a CPU, more replicates do not help.
_SINGLE_ENVIRONMENT_REPLICATES = NAMED_SETUPS["precise"]


@dataclass(frozen=True)
class Job:
    """A validated job file."""

    path: Path
    text: str
    """The file's text. If the file has `include`, what it includes is written out instead."""
    name: str
    settings: Settings
    environments: tuple[Environment, ...]
    """The first environment is the baseline, and the references come last."""
    suites: tuple[Suite, ...]
    backends: Mapping[str, DeviceKind | None]
    """The built-in backends, with the kind of device that each needs, or None for either."""
    criteria: Criteria
    known_issues: tuple[KnownIssue, ...]
    setups_written: bool
    """Whether the job or `--setups` gives the number of replicates."""
    fleet: FleetRules
    ship: tuple[str, ...] = ()
    """Glob patterns for further files to put in the bundle."""
    pinned: Mapping[str, AxisValues] = field(default_factory=dict)
    """The axes that `[hunt]` restricts, with their allowed values."""
    references: References = field(default_factory=References)
    suite_files: Mapping[str, Path] = field(default_factory=dict)
    """If the file has `include`: the file that defines each suite, by the suite's name."""
    k_phase_written: bool = False
    """Whether the job gives `k_phase`. If not, each run chooses its own."""

    def file_of(self, suite: Suite) -> Path:
        """Return the file that defines a suite."""
        return self.suite_files.get(suite.name, self.path)

    @property
    def judged_environments(self) -> tuple[Environment, ...]:
        """The environments that are not references."""
        references = self.references.environments
        return tuple(each for each in self.environments if each.name not in references)

    def device_of(self, backend: str, run_kind: DeviceKind) -> DeviceKind:
        """Return the kind of device that a backend or an own kernel uses in a run of this kind."""
        return self.backends.get(backend) or run_kind

    def bundle(self, include_disabled: bool = False) -> bytes | None:
        """Return the bundle of the job's own kernels, or None if it has none.

        Raises UserError if a file cannot be bundled.
        """
        suites = (suite for suite in self.suites if suite.enabled or include_disabled)
        return self.bundle_of(name for suite in suites for name in suite.backend or ())

    def bundle_of(self, backends: Iterable[str]) -> bytes | None:
        """Return the bundle of the own kernels among `backends`, or None if there are none."""
        own = set(backends) - self.backends.keys()
        needs_copies = not all(each.may_have_own_kernels for each in self.environments)
        return build_bundle(self.path, sorted(own), self.ship, needs_copies) if own else None

    @property
    def public_text(self) -> str:
        """The job's text without comments and the values of `env`, except the public ones."""
        tables = tomllib.loads(self.text)
        for table in tables.get("environments", {}).values():
            public = EnvironmentTable.model_validate(table).public
            for name in table.get("env", {}).keys() - public:
                table["env"][name] = HIDDEN
        return tomli_w.dumps(tables)

    def with_setups(self, written: int | str) -> "Job":
        """Return a copy of the job with the number of replicates that `--setups` gives."""
        try:
            settings = replace(self.settings, setups=values.setups(written))
        except ValueError as error:
            raise UserError(f"--setups: {error}") from None
        return replace(self, settings=settings, setups_written=True)

    def settings_on(self, kind: DeviceKind) -> Settings:
        """Return the settings for a run on this kind of device."""
        if kind == "gpu" and len(self.judged_environments) == 1 and not self.setups_written:
            return replace(self.settings, setups=_SINGLE_ENVIRONMENT_REPLICATES)
        return self.settings

    # Released names.
    shipment, shipment_of = bundle, bundle_of


class _TimingTable(TomlTable):
    """The `[timing]` table."""

    cache: Annotated[str, PlainValidator(values.choice("cache mode", {"cold": (), "hot": ()}))] = (
        Settings.cache
    )
    timeout_s: float = Field(default=Settings.timeout_s, gt=0, le=_MAX_TIMEOUT_S)
    compile_timeout_s: float = Field(default=Settings.compile_timeout_s, gt=0, le=_MAX_TIMEOUT_S)
    setups: Annotated[int, PlainValidator(values.setups)] = Settings.setups
    load: Annotated[str, PlainValidator(values.load)] = BURST
    window_s: float = Field(default=Settings.window_s, gt=0, le=_MAX_WINDOW_S)


class _JobFile(TomlTable):
    """The top level of a job file."""

    name: Name
    seed: int = Field(default=Settings.seed, ge=0, lt=2**63)
    k_phase: int | None = Field(default=None, ge=0, lt=K_PHASES)
    include: Annotated[OneOrMore[FilePath], Field(min_length=1)] = []
    ship: OneOrMore[Line] = []
    environments: dict[Name, EnvironmentTable] = {}
    backends: dict[BackendName, BackendTable] = {}
    timing: _TimingTable = _TimingTable()
    compare: CompareTable = CompareTable()
    fleet: FleetTable = FleetTable()
    hunt: HuntTable = HuntTable()
    suite: OneOrMore[Suite] = []
    known_issue: OneOrMore[KnownIssueTable] = []

    @model_validator(mode="after")
    def _check_suites(self) -> Self:
        names = Counter(suite.name for suite in self.suite)
        for name, count in names.most_common(1):
            if count > 1:
                raise ValueError(f"{count} suites are named {quoted(name)}")
        # An issue may name an included suite, so `resolve_includes` checks those of such a file.
        for number, issue in enumerate([] if self.include else self.known_issue, 1):
            if problem := undefined_suite(issue.suite, names):
                raise ValueError(f"known issue {number}: {problem}")
        screened = [suite.name for suite in self.suite if suite.every_gpu]
        if screened and self.fleet.max_gpus:
            raise ValueError(f"suite {quoted(screened[0])} must run on every GPU; remove max_gpus")
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        references = self.references
        if self.environments and len(references.environments) == len(self.environments):
            raise ValueError("every environment is a reference, so there is nothing to judge")
        # A suite that names no backend gets a built-in one, which depends on the device.
        # With `include`, the backends are checked once all the suites are known.
        if self.suite and not self.include and all(suite.backend for suite in self.suite):
            used = {name for suite in self.suite for name in suite.backend or ()}
            if unused := [name for name in self.backends if name not in used]:
                raise ValueError(f"backends: no suite has the backend {quoted(unused[0])}")
            if used <= set(references.backends):
                raise ValueError("every backend is a reference, so there is nothing to judge")
        return self

    @property
    def references(self) -> References:
        return References(
            tuple(name for name, table in self.environments.items() if table.role),
            tuple(name for name, table in self.backends.items() if table.role),
        )


# Where the keys of a job can be written. If a key fits several places, the likeliest is first.
JOB_PLACES = (
    Place("under [timing]", _TimingTable),
    Place("under [compare]", CompareTable),
    Place("under [fleet]", FleetTable),
    Place("under [environments.NAME]", EnvironmentTable),
    Place("under [backends.NAME]", BackendTable),
    Place(UNDER_SUITE, Suite),
    Place("under [[known_issue]]", KnownIssueTable),
    Place("under [hunt]", HuntTable, rejected=UNPINNABLE),
    Place(AT_TOP, _JobFile),
)


def _find_homes(key: str, value: object) -> list[str]:
    """Return the places in a job where a key belongs, the likeliest first."""
    if key == "suite":
        # This key is both the name of the [[suite]] tables and a key of a known issue.
        return [AT_TOP if is_table(value) else "under [[known_issue]]"]
    return homes_among(JOB_PLACES, key)


def read_job(
    path: Path,
    backends: Mapping[str, DeviceKind | None],
    text: str | None = None,
    own: Sequence[str] = (),
    needs_suites: bool = True,
) -> Job:
    """Read and validate a job file, and those that it includes. Raises UserError if one is invalid.

    If the file is on another machine, pass its contents as `text`, and the names of the own kernels
    that were sent with it as `own`. With `needs_suites=False`, the job may have no suite.
    """

    def read(file: Path, contents: str | None = None) -> tuple[_JobFile, str]:
        return read_tables(file, _JobFile, _find_homes, [*backends, *own], contents)

    job, text = read(path, text)
    suite_files: dict[str, Path] = {}
    if job.include:
        text, suite_files = resolve_includes(path, text, lambda file: read(file)[1])
        job, text = read(path, text)
    if needs_suites and not job.suite:
        raise UserError(f"{path}: there is no [[suite]]")
    tables = sorted(job.environments.items(), key=lambda item: bool(item[1].role))
    environments = tuple(table.environment(name, path) for name, table in tables)
    thresholds = {suite.name: suite.threshold for suite in job.suite if suite.threshold}
    return Job(
        path,
        text,
        job.name,
        Settings(job.seed, **job.timing.model_dump(exclude={"load"}), k_phase=job.k_phase or 0),
        environments or (Environment(),),
        tuple(suite.with_default_load(job.timing.load) for suite in job.suite),
        backends,
        Criteria(suite_thresholds=thresholds, **job.compare.written()),
        tuple(table.known_issue() for table in job.known_issue),
        setups_written="setups" in job.timing.model_fields_set,
        fleet=job.fleet.rules(suite.name for suite in job.suite if suite.every_gpu),
        ship=tuple(job.ship),
        pinned=job.hunt.written(),
        references=job.references,
        suite_files=suite_files,
        k_phase_written=job.k_phase is not None,
    )
