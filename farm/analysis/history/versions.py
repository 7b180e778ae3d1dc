"""Identifies and labels the versions of the software that each job has run on.

A *version* is a driver, the builds of the libraries, the CUDA runtime and an environment's `env`.
A *stack* is a `RunStack`: one environment on one SKU and driver, in one run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from farm.analysis.canary import canaries
from farm.model.platforms import DEFAULT_BACKENDS
from farm.model.rules.patterns import full_version
from farm.model.run.fingerprint import Fingerprint, LibraryInfo
from farm.model.run.manifest import Manifest
from farm.model.run.packages import WHEELS, versions_in
from farm.model.run.software import SharedSoftware, Software, runtime_title, same_software
from farm.model.run.variables import variable_titles

__all__ = ["RunStack", "VersionLabel", "run_stacks"]

_BUILD_ID_DIGITS = 8


class VersionLabel(NamedTuple):
    """The name of a version, with enough detail to distinguish it from its job's other versions."""

    library: str
    driver: str
    detail: str
    """The packages, commit, image, variables, user-mode driver, CUDA runtime and build ids."""

    @property
    def title(self) -> str:
        return ", ".join(filter(None, self))

    def title_versus(self, other: "VersionLabel") -> str:
        """Return the title without the parts that it shares with `other`.

        If that would leave either of the two titles empty, the library is kept.
        """
        ours, theirs = (
            [a for a, b in zip(x, y, strict=True) if a and a != b]
            for x, y in ((self, other), (other, self))
        )
        return ", ".join(ours if ours and theirs else [self.library, *ours])


@dataclass(frozen=True)
class RunStack:
    """One environment on one SKU and driver, in one run."""

    run: Manifest
    environment: str
    sku: str
    driver: str
    method_version: int
    version: VersionLabel
    canary: bool

    @property
    def key(self) -> tuple[str, str, str, str]:
        """The values that its rows have in the `STACK_KEY` columns."""
        return self.run.run_id, self.environment, self.sku, self.driver


@dataclass(eq=False)
class _Version:
    """One version of a job's software, which several runs may have used."""

    shared: SharedSoftware
    on_cpu: bool
    software: dict[str, Software]
    """The software of each backend."""
    libraries: dict[str, LibraryInfo]
    """The library of each backend."""
    distributions: dict[str, str]


def run_stacks(runs: Sequence[Manifest]) -> list[RunStack]:
    """Return the stacks of all the runs. Both `runs` and the result are sorted oldest first."""
    versions_by_job: defaultdict[str, list[_Version]] = defaultdict(list)
    unlabeled = []
    for run in runs:
        for fingerprints in _fingerprints_by_stack(run):
            observed = _version_of(fingerprints)
            version = next(
                (
                    known
                    for known in reversed(versions_by_job[run.job])
                    if same_software(known.software, observed.software)
                ),
                observed,
            )
            if version is observed:
                versions_by_job[run.job].append(observed)
            # This run may have loaded backends that the version's earlier runs did not.
            version.software |= observed.software
            version.libraries |= observed.libraries
            unlabeled.append((run, fingerprints[0], version))
    titles = variable_titles(
        (each.variables, each.public_variables) for run in runs for each in run.fingerprints
    )
    labels = {
        version: label
        for versions in versions_by_job.values()
        for version, label in _label_versions(versions, titles)
    }
    canary_keys = {(run.run_id, *target) for run in runs for target in _canary_targets(run)}
    stacks = []
    for run, first, version in unlabeled:
        target = first.device.device_name, first.device.driver_version
        canary = (run.run_id, *target) in canary_keys
        stacks.append(
            RunStack(run, first.environment, *target, first.method_version, labels[version], canary)
        )
    return stacks


def _fingerprints_by_stack(run: Manifest) -> list[list[Fingerprint]]:
    """Group the run's fingerprints by environment, SKU and driver, in the job's order.

    References are left out, because they have no verdict.
    """
    groups = defaultdict(list)
    judged = [each for each in run.fingerprints if each.environment in run.judged_environments]
    judged = [each for each in judged if each.backend not in run.references.backends] or judged
    for each in sorted(judged, key=lambda each: run.environments.index(each.environment)):
        groups[each.environment, each.device.device_name, each.device.driver_version].append(each)
    return list(groups.values())


def _version_of(fingerprints: Sequence[Fingerprint]) -> _Version:
    return _Version(
        fingerprints[0].software.shared,
        fingerprints[0].device.device_kind == "cpu",
        {each.backend: each.software for each in fingerprints},
        {each.backend: each.library for each in fingerprints},
        versions_in(fingerprints[0].distributions),
    )


def _canary_targets(run: Manifest) -> list[tuple[str, str]]:
    """Return the SKU and driver of each canary in the run."""
    devices = {each.device for each in run.fingerprints}
    if len({each.driver_version for each in devices}) < 2:
        return []
    return [(sku, driver) for sku, _, driver in canaries(pd.DataFrame(map(vars, devices)))]


def _label_versions(
    versions: Sequence[_Version], titles: Mapping[str, str]
) -> Iterator[tuple[_Version, VersionLabel]]:
    """Label each of a job's versions with its main library, its driver and whatever else varies.

    Versions that would still have the same label also get their build ids. `titles` are the
    `variable_titles` of the runs.
    """
    builds = {
        (backend, library.library_build_id)
        for version in versions
        for backend, library in version.libraries.items()
    }
    varying = {name for name, count in Counter(name for name, _ in builds).items() if count > 1}
    several_runtimes = len({version.shared.cuda_runtime for version in versions}) > 1
    # The wheel of a library is already named by the library's title.
    seen = {pair for version in versions for pair in version.distributions.items()}
    changing = {name for name, count in Counter(name for name, _ in seen).items() if count > 1}
    changing -= WHEELS.keys()
    drafts = {}
    for version in versions:
        driver, libcuda, runtime, variables, packages, commit, image = version.shared
        backends = sorted(version.libraries, key=lambda name: name not in DEFAULT_BACKENDS)
        shown = [version.libraries[name] for name in backends if name in {backends[0], *varying}]
        imported = [
            f"{name} {each}" for name, each in version.distributions.items() if name in changing
        ]
        details = [
            packages or ", ".join(imported),
            commit and f"commit {commit[:_BUILD_ID_DIGITS]}",
            image and f"image {image.removeprefix('sha256:')[:_BUILD_ID_DIGITS]}",
        ]
        details += [
            variables and titles[variables],
            libcuda,
            (several_runtimes and runtime and runtime_title(runtime)) or None,
        ]
        label = VersionLabel(
            ", ".join(dict.fromkeys(map(_library_title, shown))),
            f"Linux {str(driver).removeprefix('linux-')}" if version.on_cpu else f"driver {driver}",
            ", ".join(each for each in details if each),
        )
        drafts[version] = label, [each.library_build_id[:_BUILD_ID_DIGITS] for each in shown]
    uses = Counter(label for label, _ in drafts.values())
    for version, (label, build_ids) in drafts.items():
        build = f"build {'+'.join(dict.fromkeys(build_ids))}" if uses[label] > 1 else ""
        yield version, label._replace(detail=", ".join(filter(None, (label.detail, build))))


def _library_title(library: LibraryInfo) -> str:
    """Return the library's title, with its wheel's longer version number if it has one."""
    version = full_version(library.library_version, library.library_package)
    return library.title.replace(library.library_version, version)
