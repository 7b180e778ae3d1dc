"""Draws random valid cases, and favors variations of cases that launched a rarely seen kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

from farm.model.axes import TYPES
from farm.model.errors import UserError
from farm.model.kinds import GROUPED
from farm.model.platforms import HIP, DeviceKind, vendor_of
from farm.model.run.hunt import KnownKernel
from farm.model.time_estimates import least_quick_check_seconds, quick_check_seconds
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.case_source import MAX_TRIES, CaseSource, RandomCase
from farm.spec.fuzzing.drafts import Draft, case_from
from farm.spec.fuzzing.kernel_coverage import KernelCoverage, draft_text
from farm.spec.fuzzing.samplers import (
    among,
    any_of,
    common_samplers,
    for_timing,
    near_tile,
    optional_samplers,
    size_limit,
)
from farm.spec.tables.hunt import allowed_types

__all__ = ["CaseGenerator"]

# A case that takes x times this long is kept once in x draws, so that each order of magnitude of
# cost above this gets about the same share of the time.
_CHEAP_SECONDS = {"gpu": 1e-4, "cpu": 1e-2}
# A timed case must be long enough for the kernel, and not its launch, to decide its time.
_CHEAP_TIMED_SECONDS = {"gpu": 2e-3, "cpu": 1e-2}
_MAX_SECONDS = {"gpu": 0.1, "cpu": 0.5}
# If the pinned axes allow only expensive cases, those are kept after this many draws.
_PATIENCE = 200

# The fraction of cases that are mutations of an earlier case. It is lower while few kernels are
# known, as on a CPU, because mutations of a few cases are less varied than new draws.
_MUTATION_RATE, _RATE_PER_KERNEL = 0.85, 0.01
_MAX_CHANGES = 3
# A mutation also multiplies each size by a random factor between 2**-x and 2**x.
_SIZE_JITTER = 0.5


class CaseGenerator(CaseSource):
    """Draws from all valid cases.

    The same seed gives the same cases, as long as they are refused or launch the same kernels.
    """

    def __init__(
        self,
        seed: str,
        kind: DeviceKind,
        pinned: Mapping[str, AxisValues],
        supported: Mapping[str, frozenset[str]],
        known: Iterable[KnownKernel] = (),
        timed: bool = False,
    ) -> None:
        """`supported` has each backend's axes. `timed` is true in a hunt for slowdowns."""
        super().__init__(seed, kind, pinned)
        self._supported, self._timed = supported, timed
        types = allowed_types(pinned, HIP in map(vendor_of, supported)) or allowed_types(pinned)
        self._types = {each for group in types for each in group}
        offered = frozenset(GROUPED.own_axes).union(*supported.values())
        samplers = common_samplers(kind)
        samplers |= {axis: each for axis, each in optional_samplers().items() if axis in offered}
        self._pinned_samplers = {
            **{a: among(pinned[a]) for a in pinned if a not in ("backend", *TYPES)},
            **{f"{axis}_imag": any_of(0.0) for axis in ("alpha", "beta") if axis in pinned},
        }
        self._samplers = (for_timing(samplers, kind) if timed else samplers) | {
            "backend": any_of(*sorted(supported)),
            "types": lambda random: random.choice(random.choice(types)),
            **self._pinned_samplers,
        }
        # Half of all changes are to a size.
        self._mutable_keys = [*self._samplers, *"mnk" * (len(self._samplers) // 3)]
        dtypes = {dtype for dtype, _, _ in self._types}
        self._coverage = KernelCoverage(
            each for each in known if each.backend in supported and each.dtype in dtypes
        )

    def draw(self) -> RandomCase:
        random, reason = self._random, "all cases are too large"
        mutate = random.random() < min(_MUTATION_RATE, _RATE_PER_KERNEL * len(self._coverage))
        cheap = (_CHEAP_TIMED_SECONDS if self._timed else _CHEAP_SECONDS)[self.kind]
        for tries in range(MAX_TRIES):
            draft = self._mutated() if mutate and tries < _PATIENCE else self._new_sizes()
            budget = cheap / (1 - random.random()) * (1 + tries // _PATIENCE) ** 2
            budget = min(budget, _MAX_SECONDS[self.kind])
            # Most drafts are too expensive, and this shows it for a tenth of the work.
            if least_quick_check_seconds(draft["m"], draft["n"], draft["k"], self.kind) > budget:
                continue
            draft = self._completed(draft)
            try:
                case = case_from(draft, self._supported[draft["backend"]], self._pinned.keys())
            except ValueError as error:
                reason = str(error)
                continue
            is_cheap = quick_check_seconds(case, self.kind) < budget
            if is_cheap and random.random() < self.refusals.probability(case):
                return RandomCase(case, draft)
        raise UserError(f"[hunt] leaves no case to draw: {reason}")

    def record_kernels(self, draw: RandomCase, kernels: Iterable[str]) -> dict[str, str]:
        new = [each for each in kernels if self._coverage.record(each, draw.case.dtype, draw.draft)]
        return dict.fromkeys(new, draft_text(draw.draft)) if new else {}

    def can_change(self, axis: str, value: Any = None) -> bool:
        return axis not in self._pinned or value in self._pinned[axis]

    def _unpinned_sizes(self, draw: RandomCase, size: str) -> range:
        return range(1, max(size_limit(self.kind, self._timed), getattr(draw.case, size)) + 1)

    def _new_sizes(self) -> Draft:
        return {size: self._samplers[size](self._random) for size in "mnk"}

    def _completed(self, draft: Draft) -> Draft:
        """Return a draft with exactly the keys of this hunt. Those that it lacked are drawn."""
        samplers = self._samplers.items()
        return {key: draft[key] if key in draft else draw(self._random) for key, draw in samplers}

    def _mutated(self) -> Draft:
        """Return a mutation of a draft that launched a rarely checked kernel."""
        random = self._random
        draft, is_unchecked = self._coverage.choose(random)
        # An earlier hunt may have had other pinned axes.
        if tuple(draft["types"]) not in self._types:
            draft["types"] = self._samplers["types"](random)
        for axis, sampler in self._pinned_samplers.items():
            if draft.get(axis) not in self._pinned.get(axis, ()):
                draft[axis] = sampler(random)
        if is_unchecked:
            return draft
        for axis in random.choices(self._mutable_keys, k=random.randint(1, _MAX_CHANGES)):
            draft[axis] = self._samplers[axis](random)
        # A fault may depend on any remainder of a size, so sizes are not repeated exactly.
        for size in (size for size in "mnk" if size not in self._pinned):
            nearby = round(draft[size] * 2 ** random.uniform(-_SIZE_JITTER, _SIZE_JITTER))
            draft[size] = near_tile(random, nearby)
        return draft
