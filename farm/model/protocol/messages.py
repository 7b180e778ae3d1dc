"""What an actor and its child process say to each other."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.model.case import Case
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.packages import Package
from farm.model.run.result import Algorithm, Failure, Kernel, Replicate, Verification
from farm.model.run.settings import DeviceKind, Environment, Settings

__all__ = [
    "Aborted",
    "Accepted",
    "CountInstances",
    "Dump",
    "QuickCheck",
    "Ready",
    "Refused",
    "Reply",
    "ReplyBatch",
    "Request",
    "RequestBatch",
    "Start",
    "TimeReplicate",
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
class QuickCheck:
    """The first launches of the exact pass, with their guards. The reply names the kernels."""

    case: Case


@dataclass(frozen=True)
class Dump:
    case: Case
    folder: str


@dataclass(frozen=True)
class CountInstances:
    """The instances that the backend offers for a case."""

    case: Case


@dataclass(frozen=True)
class TimeReplicate:
    """Build the timed graph afresh, check it against `digest` if there is one, and time it."""

    case: Case
    number: int
    digest: int | None
    last_us: float = 0.0
    """The time of a call in the case's last set-up, if it has had one."""


Request = Verify | QuickCheck | Dump | CountInstances | TimeReplicate


@dataclass(frozen=True)
class RequestBatch:
    """Requests to serve in turn, up to the first that fails. A message each would cost a sixth."""

    requests: tuple[Request, ...]
    spent: tuple[float, ...] = ()
    """The seconds of its timeout that each one's case has used so far, if any has."""
    cooled_at: float = 0.0
    """The monotonic time by which the device will have rested from earlier set-ups."""
    seconds: float = math.inf
    """After so long, no further request is begun."""


@dataclass(frozen=True)
class Accepted:
    """The first answer to a series. From here on, a crash or hang belongs to one of its cases."""


@dataclass(frozen=True)
class Reply:
    failure: Failure | None = None
    verification: Verification | None = None
    kernels: tuple[Kernel, ...] = ()
    replicate: Replicate | None = None
    algorithm: Algorithm | None = None
    symbol: str | None = None
    """The call's. A user's instances may launch one kernel with different arguments."""
    instances: int = 0
    library_s: float = 0.0
    """What its case has now used of its timeout."""
    wall_s: float = 0.0


@dataclass(frozen=True)
class ReplyBatch:
    """At least one reply to a series. The requests that have none must be sent again."""

    replies: tuple[Reply, ...]
    first: int = 0
    """The position of the first. A process that ends takes its earlier replies with it."""
    cooled_at: float = 0.0


@dataclass(frozen=True)
class Aborted:
    """A fault in the farm's own code, which must not be blamed on the library."""

    traceback: str
