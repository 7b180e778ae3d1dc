"""What an actor and its child process say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.model.case import Case
from farm.model.fingerprint import Fingerprint
from farm.model.packages import Package
from farm.model.result import Algorithm, Kernel, Replicate, Setback, Verification
from farm.model.settings import DeviceKind, Environment, Settings

__all__ = [
    "Aborted",
    "Accepted",
    "Count",
    "Dump",
    "Ready",
    "Refused",
    "Reply",
    "Request",
    "Screen",
    "Screening",
    "SetUp",
    "Start",
    "Verify",
]


@dataclass(frozen=True)
class Start:
    """The first message. The child answers Ready or Refused."""

    environment: Environment
    settings: Settings
    backends: tuple[str, ...]
    slot: int
    """Tells apart the CPU workers of one host."""
    memory_share: float
    installed: Mapping[Package, str] = field(default_factory=dict)
    """The folder that holds each of the environment's packages on this node."""
    kind: DeviceKind = "cpu"
    """The device that users' own kernels get."""
    shipped: str | None = None
    """The folder that holds the job's shipped files on this node."""


@dataclass(frozen=True)
class Ready:
    fingerprints: dict[str, Fingerprint]
    """By backend."""
    axes: dict[str, frozenset[str]]
    """Those that each backend honours."""


@dataclass(frozen=True)
class Refused:
    """The environment cannot be set up as the job asks."""

    reason: str


@dataclass(frozen=True)
class Verify:
    case: Case
    in_sweep: bool = False
    """Then the reply names the kernels even if the case passes."""


@dataclass(frozen=True)
class Screen:
    """The first launches of the exact pass, with their guards. The reply names the kernels."""

    case: Case


@dataclass(frozen=True)
class Dump:
    case: Case
    folder: str


@dataclass(frozen=True)
class Count:
    """The instances that the backend offers for a case."""

    case: Case


@dataclass(frozen=True)
class SetUp:
    """Build the timed graph afresh, check it against `digest` if there is one, and time it."""

    case: Case
    number: int
    digest: int | None


Request = Verify | Screen | Dump | Count | SetUp


@dataclass(frozen=True)
class Screening:
    """A `Screen` of each in turn, up to the first that fails. A message a case would cost a third.

    A reply that has a setback of its own is that of the case at the watch's position.
    """

    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Accepted:
    """The first answer to a request. From here on, a crash or hang belongs to its case."""


@dataclass(frozen=True)
class Reply:
    setback: Setback | None = None
    verification: Verification | None = None
    kernels: tuple[Kernel, ...] = ()
    replicate: Replicate | None = None
    algorithm: Algorithm | None = None
    symbol: str | None = None
    """The call's. A user's instances may launch one kernel with different arguments."""
    instances: int = 0
    each: tuple["Reply", ...] = ()
    """To a `Screening`."""


@dataclass(frozen=True)
class Aborted:
    """A fault in the farm's own code, which must not be blamed on the library."""

    traceback: str
