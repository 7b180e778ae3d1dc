"""Where a run's cases must run, and what befell the cards that ran them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from farm.model.text import counted, listed

__all__ = ["ANY_SKU", "Coverage", "FleetRules", "Health", "Incident", "Target", "Wait"]

ANY_SKU = "*"


class Target(NamedTuple):
    """Each case has one row a target: a SKU with a driver, or in a screened suite one card."""

    sku: str
    driver: str
    card: str | None = None
    """Its UUID."""

    @property
    def shared(self) -> "Target":
        """The one that a card shares with its peers."""
        return Target(self.sku, self.driver)

    @property
    def name(self) -> str:
        return self.card or f"{self.sku}, driver {self.driver}"


@dataclass(frozen=True)
class FleetRules:
    skus: tuple[str, ...] = ()
    """Patterns, each of which is required. With none, every SKU of the cluster is."""
    max_gpus: int | None = None
    wait_s: float = 600.0
    screened: frozenset[str] = frozenset()
    """The suites that run on every card."""


@dataclass(frozen=True)
class Coverage:
    """The targets of a run, and those that it should have had."""

    targets: tuple[Target, ...] = ()
    absent: tuple[str, ...] = ()
    """Patterns that no SKU has matched."""
    unknown: tuple[str, ...] = ()
    """Nodes whose SKU could not be learnt."""
    unreached: int = 0
    """Cards that were to be screened, and could not be had."""
    stacks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By a shared target's name: the library builds that all its cards must have."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """By the same: the most cards that it had at once."""

    def count(self, screened: bool) -> int:
        """The rows that a case should have in one environment. What is lacking counts too."""
        found = sum((target.card is not None) == screened for target in self.targets)
        lacking = len(self.absent) + len(self.unknown) + screened * self.unreached
        return max(1, found + lacking)


class Wait(NamedTuple):
    what: str
    seconds_left: float


@dataclass(frozen=True)
class Health:
    """None where the card or the driver does not say."""

    ecc_corrected: int | None = None
    """Since the driver was loaded."""
    ecc_uncorrected: int | None = None
    xids: tuple[int, ...] | None = None
    """Since the run took the card."""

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


@dataclass(frozen=True)
class Incident:
    kind: Literal["lost", "left out", "set aside"]
    host: str
    card: str | None
    reason: str
    health: Health | None = None

    @property
    def text(self) -> str:
        place = f"{self.card} on {self.host}" if self.card else self.host
        health = f" ({self.health.text})" if self.health else ""
        return f"{self.kind.capitalize()}: {place}: {self.reason}{health}"
