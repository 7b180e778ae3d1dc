"""Where a run's cases must run, and what happened to the devices that ran them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from farm.model.rules.patterns import sku_matches
from farm.model.text import counted, listed

__all__ = [
    "ANY_SKU",
    "Coverage",
    "DeviceId",
    "FleetRules",
    "Health",
    "Incident",
    "Target",
    "Wait",
    "allows_sku",
    "combined_limit",
]

ANY_SKU = "*"


def allows_sku(limit: Sequence[str], sku: str) -> bool:
    """Return whether a SKU matches one of the patterns of a limit. An empty limit allows all."""
    return not limit or any(sku_matches(pattern, sku) for pattern in limit)


def combined_limit(limits: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return the limit that allows each SKU that any of these limits allows."""
    limits = list(limits)
    return tuple(dict.fromkeys(each for limit in limits for each in limit)) if all(limits) else ()


class Target(NamedTuple):
    """What a row is measured for. Each case has one row per target and environment.

    A target is a SKU with a driver, and any of its devices can run the case. In a screened suite,
    each device is a target of its own.
    """

    sku: str
    driver: str
    card: str | None = None
    """The UUID of the device, in a screened suite."""

    @property
    def shared(self) -> "Target":
        """The SKU and driver alone."""
        return Target(self.sku, self.driver)

    @property
    def device(self) -> "DeviceId | None":
        """The one device that can run the target's cases, in a screened suite."""
        return DeviceId(self.sku, self.driver, self.card) if self.card else None

    @property
    def name(self) -> str:
        """The value of the store's `target` column."""
        return self.card or f"{self.sku}, driver {self.driver}"


class DeviceId(NamedTuple):
    """One GPU, or one CPU worker."""

    sku: str
    driver: str
    uuid: str

    @property
    def target(self) -> Target:
        """The target that the device shares with the others of its SKU and driver."""
        return Target(self.sku, self.driver)

    @property
    def own_target(self) -> Target:
        """The target of the device's rows in a screened suite."""
        return Target(*self)

    @property
    def name(self) -> str:
        return self.uuid


@dataclass(frozen=True)
class FleetRules:
    """The devices that a job asks for."""

    skus: tuple[str, ...] = ()
    """Patterns, each of which is required. If there are none, every SKU of the cluster is."""
    max_gpus: int | None = None
    wait_s: float = 600.0
    screened: frozenset[str] = frozenset()
    """The suites that run on every device."""
    screened_skus: tuple[str, ...] = ()
    """Patterns for the SKUs on which any of those suites runs. If there are none, that is all."""


@dataclass(frozen=True)
class Coverage:
    """The targets that a run has, and those that it lacks."""

    targets: tuple[Target, ...] = ()
    absent: tuple[str, ...] = ()
    """The patterns that no SKU has matched."""
    unknown: tuple[str, ...] = ()
    """The hosts whose SKU could not be determined."""
    unreached: int = 0
    """The number of devices that should have been screened, but were not available."""
    stacks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By the name of a shared target: the software that all its devices must have."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """By the name of a shared target: the most devices that it had at one time."""

    def count(self, screened: bool, at_least: int = 1) -> int:
        """Return the number of rows that a case needs per environment, missing targets included."""
        found = sum((target.card is not None) == screened for target in self.targets)
        return found + self.lacking(screened, at_least)

    def lacking(self, screened: bool, at_least: int = 1) -> int:
        """Return the number of targets that a case needs rows for, but that were not found."""
        found = sum((target.card is not None) == screened for target in self.targets)
        lacking = len(self.absent) + len(self.unknown) + screened * self.unreached
        return max(at_least - found, lacking)


class Wait(NamedTuple):
    """A device or node that a run is waiting for."""

    what: str
    seconds_left: float


@dataclass(frozen=True)
class Health:
    """A GPU's error counters. A field is None if the GPU or the driver does not report it."""

    ecc_corrected: int | None = None
    """The ECC errors since the driver was loaded."""
    ecc_uncorrected: int | None = None
    xids: tuple[int, ...] | None = None
    """The Xid errors since the run took the GPU."""

    @property
    def text(self) -> str:
        ecc = "no ECC counts"
        if self.ecc_corrected is not None:
            ecc = f"ECC errors: {self.ecc_corrected} corrected, {self.ecc_uncorrected} uncorrected"
        if self.xids is None:
            return f"{ecc}; Xid errors cannot be read"
        if not self.xids:
            return f"{ecc}; no Xid errors"
        return f"{ecc}; {counted(len(self.xids), 'Xid error')}: {listed(sorted(set(self.xids)))}"


# Manifests store the keys.
_INCIDENT_WORDS = {"lost": "Lost", "left out": "Excluded", "set aside": "Quarantined"}


@dataclass(frozen=True)
class Incident:
    """A problem with a device or a node, which is not the fault of the library under test."""

    kind: Literal["lost", "left out", "set aside"]
    host: str
    card: str | None
    """The UUID of the device. It is None if the whole node is affected."""
    reason: str
    health: Health | None = None

    @property
    def word(self) -> str:
        """What reports call the `kind`."""
        return _INCIDENT_WORDS[self.kind]

    @property
    def text(self) -> str:
        place = f"{self.card} on {self.host}" if self.card else self.host
        health = f" ({self.health.text})" if self.health else ""
        return f"{self.word}: {place}: {self.reason}{health}"
