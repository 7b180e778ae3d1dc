"""The plan: a job expanded into cases for one platform."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from farm.model.case import Case, Entry
from farm.model.platforms import CPU, DeviceKind, Platform, platform_named, platform_of_sku
from farm.model.run.fleet import allows_sku, combined_limit
from farm.model.text import listed, quoted

__all__ = [
    "DISABLED",
    "DUPLICATE",
    "FILTERED",
    "FOREIGN",
    "MASKED",
    "Claim",
    "Plan",
    "SuiteCount",
    "case_columns",
    "case_values",
]

# Reasons for dropping a case. Never change them: they are stored in manifests, the release gate
# looks for them, and `--resume` compares them with those of the new plan.
MASKED = "not in the mask"
FILTERED = "not matched by -k"
# This prefix is followed by the reason that the suite gives.
DISABLED = "disabled: "
# This prefix is followed by the name of the suite that keeps the case.
DUPLICATE = "already in suite "
# This prefix is followed by the title of another GPU platform.
FOREIGN = "its backend needs "

_CASE_COLUMNS = ("case_id", "name", "suite", *Case._fields, "weight")


@dataclass
class SuiteCount:
    """What happened to a suite's cases in planning. written = kept + skipped + all dropped."""

    name: str
    written: int
    """The number of cases that the suite's axes describe."""
    kept: int = 0
    skipped: int = 0
    """The number of cases that get a row, but cannot run on this kind of device."""
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of cases that get no row, by reason."""
    every_gpu: bool = False
    weighted: bool = False
    """Whether the job sets weights for the suite, even if they are all 1."""
    skus: tuple[str, ...] = ()
    """Patterns for the SKUs that the suite is limited to. On others, its cases are skipped."""
    vendor: str | None = field(default=None, compare=False)
    """The name of the only GPU platform that has any of the suite's backends, if there is one."""

    def runs_on(self, sku: str) -> bool:
        """Return whether the suite is meant for a SKU. On a CPU, it may still lack a GPU."""
        platform = platform_of_sku(sku)
        is_foreign = self.vendor not in (None, platform.name) and platform is not CPU
        return allows_sku(self.skus, sku) and not is_foreign

    @property
    def limit(self) -> str:
        """Say where the suite runs, if that is not everywhere."""
        if self.vendor and not self.skus:
            return f"it needs {platform_named(self.vendor).title}"
        return f"it is limited to {listed(self.skus)}"

    @property
    def has_cases(self) -> bool:
        """Whether any of the suite's cases is planned, even if in another suite or platform."""
        elsewhere = any(why.startswith((DUPLICATE, FOREIGN)) for why in self.dropped)
        return bool(self.kept or self.skipped) or elsewhere

    @property
    def disabled(self) -> str | None:
        """The reason that the suite is disabled, or None if it was planned."""
        reasons = (why for why in self.dropped if why.startswith(DISABLED))
        return next((why.removeprefix(DISABLED) for why in reasons), None)

    @property
    def masked(self) -> int:
        """The number of cases that a mask or `-k` removed."""
        return self.dropped.get(MASKED, 0) + self.dropped.get(FILTERED, 0)


class Claim(NamedTuple):
    """A case as one suite has it."""

    entry: Entry
    skipped: str | None = None
    """Why the case does not run, if it does not."""


@dataclass(frozen=True)
class Plan:
    """The cases of a job for one platform."""

    platform: Platform
    entries: list[Entry]
    """The cases to run, on the SKUs that their suites allow."""
    skipped: list[tuple[Entry, str]]
    """The cases that get a row but cannot run on this kind of device, each with the reason."""
    suites: list[SuiteCount]
    contested: dict[Case, list[Claim]] = field(default_factory=dict)
    """The cases that a suite with `skus` shares with later suites, in order of precedence. On each
    SKU, such a case belongs to the first of these suites that runs there."""

    @property
    def kind(self) -> DeviceKind:
        return self.platform.kind

    @property
    def size(self) -> int:
        return len(self.entries) + len(self.skipped)

    @property
    def all_entries(self) -> Iterator[Entry]:
        """Every case that gets a row."""
        return chain(self.entries, (entry for entry, _ in self.skipped))

    def on_sku(self, sku: str) -> "Plan":
        """Return the plan for one SKU, which has the same number of rows.

        The cases of suites that are limited to other SKUs are skipped, unless another suite has
        them too.
        """
        ruled_out = {
            suite.name: f"its suite is limited to {listed(suite.skus)}"
            for suite in self.suites
            if not allows_sku(suite.skus, sku)
        }
        if not ruled_out and not self.contested:
            return self
        screened = {suite.name: suite.every_gpu for suite in self.suites}

        def settled(own: Claim) -> Claim:
            entry = own.entry
            claims = self.contested.get(entry.case, (own,))
            first = next((each for each in claims if each.entry.suite not in ruled_out), None)
            # Screened and other suites have separate rows, so they cannot replace each other.
            if first and screened[first.entry.suite] == screened[entry.suite]:
                return first
            if first and entry.suite not in ruled_out:
                return Claim(entry, f"{DUPLICATE}{quoted(first.entry.suite)}")
            return Claim(entry, ruled_out[entry.suite])

        plan = Plan(self.platform, [], [], self.suites)
        for own in chain(map(Claim, self.entries), (Claim(*each) for each in self.skipped)):
            entry, reason = settled(own)
            if reason:
                plan.skipped.append((entry, reason))
            else:
                plan.entries.append(entry)
        return plan

    def skus_of(self, entry: Entry) -> tuple[str, ...]:
        """Return patterns for the SKUs on which a case runs in any suite, or () if that is all."""
        claims = self.contested.get(entry.case, (Claim(entry),))
        return combined_limit(self._limits[each.entry.suite] for each in claims)

    def backend_skus(self) -> dict[str, tuple[str, ...]]:
        """Return the backends that the cases to run use, each with its SKUs as in `skus_of`."""
        contested = (claim for claims in self.contested.values() for claim in claims)
        entries = chain(self.entries, (claim.entry for claim in contested if not claim.skipped))
        uses = sorted({(entry.case.backend, entry.suite) for entry in entries})
        return {
            backend: combined_limit(self._limits[suite] for _, suite in group)
            for backend, group in groupby(uses, itemgetter(0))
        }

    @cached_property
    def _limits(self) -> dict[str, tuple[str, ...]]:
        return {suite.name: suite.skus for suite in self.suites}


def case_columns(entry: Entry) -> dict[str, Any]:
    """Return the entry's values by column name. Stored plans and results share these columns."""
    return dict(zip(_CASE_COLUMNS, case_values(entry), strict=True))


def case_values(entry: Entry) -> tuple[Any, ...]:
    """Return the entry's values in column order."""
    return *entry.case.id_and_name(), entry.suite, *entry.case, entry.weight
