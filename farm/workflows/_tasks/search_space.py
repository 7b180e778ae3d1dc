"""Describes which cases a search draws, and for how long."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farm import backends
from farm.model.case import Case
from farm.model.platforms import DeviceKind
from farm.model.rules.known_issue import KnownIssue
from farm.model.run.hunt import KnownKernel
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.case_source import CaseSource
from farm.spec.fuzzing.nearby_cases import NearbyGenerator
from farm.spec.fuzzing.random_cases import CaseGenerator
from farm.worker.worker import Worker

__all__ = ["SearchSpace"]


@dataclass(frozen=True)
class SearchSpace:
    """A search draws until `seconds` have passed, or until it has drawn `cases` cases."""

    seed: str
    kind: DeviceKind
    pinned: Mapping[str, AxisValues]
    seconds: float
    cases: float = math.inf
    near: Sequence[Case] = ()
    """If there are any, only cases around these are drawn."""
    known: Sequence[KnownKernel] = ()
    """The kernels that earlier hunts reached on this SKU."""
    issues: Sequence[KnownIssue] = ()
    """The known issues that waive slowdowns."""

    def source(self, worker: Worker, timed: bool = False) -> CaseSource:
        """Return the generator of the cases, for the backends that the worker has loaded."""
        built_in = backends.catalog()
        # An own kernel has not promised to be reentrant, so only a job can ask for that.
        axes = {
            name: supported if name in built_in else supported - {"concurrent"}
            for name, supported in worker.processes[0].axes.items()
        }
        if near := [case for case in self.near if case.backend in axes]:
            return NearbyGenerator(self.seed, self.kind, self.pinned, near)
        return CaseGenerator(self.seed, self.kind, self.pinned, axes, self.known, timed)
