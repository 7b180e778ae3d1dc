"""The versions that a job has run on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from farm.analysis.canary import canaries
from farm.model.rules.patterns import full_version
from farm.model.run.fingerprint import Fingerprint, LibraryInfo
from farm.model.run.manifest import Manifest
from farm.model.run.settings import DEFAULT_BACKENDS
from farm.model.run.software import Platform, Software, same_software

__all__ = ["RunStack", "VersionLabel", "run_stacks"]

_BUILD_DIGITS = 8


class VersionLabel(NamedTuple):
    """A driver, the libraries and the variables, in words that set it apart within its job."""

    library: str
    driver: str
    detail: str

    @property
    def title(self) -> str:
        return ", ".join(filter(None, self))

    def apart_from(self, other: "VersionLabel") -> str:
        """The title, less what the two share. One that would have no words keeps its library."""
        own, theirs = (
            [a for a, b in zip(x, y, strict=True) if a and a != b]
            for x, y in ((self, other), (other, self))
        )
        return ", ".join(own if own and theirs else [self.library, *own])


@dataclass(frozen=True)
class RunStack:
    """One software stack on one SKU, in one run."""

    run: Manifest
    environment: str
    sku: str
    driver: str
    method: int
    version: VersionLabel
    canary: bool

    @property
    def key(self) -> tuple[str, str, str, str]:
        """The values of `sides.PLACE`."""
        return self.run.run_id, self.environment, self.sku, self.driver


@dataclass(eq=False)
class _Stack:
    """One version of a job's software, which may have been seen in several runs."""

    platform: Platform
    on_cpu: bool
    software: dict[str, Software]
    libraries: dict[str, LibraryInfo]
    """Both are by backend."""


def run_stacks(runs: Sequence[Manifest]) -> list[RunStack]:
    """Oldest first, as `runs` are."""
    known: defaultdict[str, list[_Stack]] = defaultdict(list)
    found = []
    for run in runs:
        for prints in _by_place(run):
            own = _stack_of(prints)
            stack = next(
                (
                    each
                    for each in reversed(known[run.job])
                    if same_software(each.software, own.software)
                ),
                own,
            )
            if stack is own:
                known[run.job].append(own)
            stack.software |= own.software
            stack.libraries |= own.libraries
            found.append((run, prints[0], stack))
    names = {stack: name for stacks in known.values() for stack, name in _named(stacks)}
    odd = {(run.run_id, *each) for run in runs for each in _canaries(run)}
    places = []
    for run, first, stack in found:
        target = first.device.device_name, first.device.driver_version
        canary = (run.run_id, *target) in odd
        places.append(
            RunStack(run, first.environment, *target, first.method_version, names[stack], canary)
        )
    return places


def _by_place(run: Manifest) -> list[list[Fingerprint]]:
    found = defaultdict(list)
    for each in sorted(run.fingerprints, key=lambda each: run.environments.index(each.environment)):
        found[each.environment, each.device.device_name, each.device.driver_version].append(each)
    return list(found.values())


def _stack_of(prints: Sequence[Fingerprint]) -> _Stack:
    return _Stack(
        prints[0].software.platform,
        prints[0].device.device_kind == "cpu",
        {each.backend: each.software for each in prints},
        {each.backend: each.library for each in prints},
    )


def _canaries(run: Manifest) -> list[tuple[str, str]]:
    devices = {each.device for each in run.fingerprints}
    if len({each.driver_version for each in devices}) < 2:
        return []
    return [(sku, driver) for sku, _, driver in canaries(pd.DataFrame(map(vars, devices)))]


def _named(stacks: Sequence[_Stack]) -> Iterator[tuple[_Stack, VersionLabel]]:
    """Each by its main library, and by whatever else differs among them."""
    builds = {(name, each.library_build_id) for s in stacks for name, each in s.libraries.items()}
    varying = {name for name, count in Counter(name for name, _ in builds).items() if count > 1}
    several_runtimes = len({stack.platform.cuda_runtime for stack in stacks}) > 1
    plain = {}
    for stack in stacks:
        driver, libcuda, runtime, variables = stack.platform
        names = sorted(stack.libraries, key=lambda name: name not in DEFAULT_BACKENDS.values())
        shown = [stack.libraries[name] for name in names if name in {names[0], *varying}]
        details = [variables, libcuda, several_runtimes and runtime and f"CUDA {runtime}"]
        version = VersionLabel(
            ", ".join(dict.fromkeys(map(_library_title, shown))),
            f"Linux {str(driver).removeprefix('linux-')}" if stack.on_cpu else f"driver {driver}",
            ", ".join(each for each in details if each),
        )
        plain[stack] = version, [each.library_build_id[:_BUILD_DIGITS] for each in shown]
    alike = Counter(version for version, _ in plain.values())
    for stack, (version, ids) in plain.items():
        build = f"build {'+'.join(dict.fromkeys(ids))}" if alike[version] > 1 else ""
        yield stack, version._replace(detail=", ".join(filter(None, (version.detail, build))))


def _library_title(library: LibraryInfo) -> str:
    version = full_version(library.library_version, library.library_package)
    return library.title.replace(library.library_version, version)
