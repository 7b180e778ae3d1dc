"""The messages between a worker and its measuring processes.

The worker sends `Start` and then `Activate`, and the process answers `Ready` or `Refused`. After
that, the worker sends one `RequestBatch` at a time, and the process answers `Accepted` and then
`ReplyBatch`. The process can send `Aborted` instead of any answer.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.model.case import Case
from farm.model.platforms import CPU, Platform
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.packages import Package
from farm.model.run.result import Algorithm, Failure, Kernel, Replicate, Verification
from farm.model.run.settings import Environment, Settings

__all__ = [
    "Aborted",
    "Accepted",
    "Activate",
    "CountInstances",
    "Dump",
    "Identify",
    "QuickCheck",
    "Ready",
    "Refused",
    "Reply",
    "ReplyBatch",
    "Request",
    "RequestBatch",
    "Screen",
    "Start",
    "TimeReplicate",
    "Verify",
    "repeats_earlier_calls",
]


@dataclass(frozen=True)
class Start:
    """The first message, which tells a measuring process what to load."""

    environment: Environment
    settings: Settings
    backends: tuple[str, ...]
    slot: int
    """The number that distinguishes the CPU workers of one host."""
    memory_share: float
    """The fraction of the device's usable memory that this process may allocate."""
    installed: Mapping[Package, str] = field(default_factory=dict)
    """The folder of each of the environment's library wheels on this node."""
    platform: Platform = CPU
    """The platform of the worker's device, which own kernels run on."""
    bundle_folder: str | None = None
    """The folder on this node that contains the job's unpacked bundle."""
    import_paths: tuple[str, ...] = ()
    """The folders with the environment's own Python code, which is preferred to any other copy."""
    commit: str | None = None
    """The commit that the environment's `rev` named when it was built."""
    checkout: str | None = None
    """The folder with that commit's files."""
    image: str | None = None
    """The digest of the environment's container image on this node."""


@dataclass(frozen=True)
class Activate:
    """Lets the process open its device. Until then, it only loads libraries and packages."""

    memory_share: float
    """This replaces the share in `Start`, which may have been sent long before."""


@dataclass(frozen=True)
class Ready:
    """The process has loaded its environment, and is waiting for requests."""

    fingerprints: dict[str, Fingerprint]
    """The fingerprint of each backend."""
    axes: dict[str, frozenset[str]]
    """The axes that each backend implements."""


@dataclass(frozen=True)
class Refused:
    """The process cannot load the environment as the job describes it."""

    reason: str


@dataclass(frozen=True)
class Verify:
    """A request to check a case with the oracle."""

    case: Case
    in_sweep: bool = False
    """Whether the case is an instance in a sweep. If so, the reply names the kernels even if the
    case passes."""


@dataclass(frozen=True)
class QuickCheck:
    """A request to run only the first launches of the exact pass, with their guards.

    On a CPU or under a sanitizer, it also runs the bounds pass. The reply names the kernels.
    """

    case: Case
    special_values: bool = True
    """Whether to run the pass with special values too."""


@dataclass(frozen=True)
class Identify:
    """A request for the algorithm that a case would use, or else for its kernels."""

    case: Case


@dataclass(frozen=True)
class Screen:
    """A request for a rough time of one call, and for its kernels. Nothing is checked."""

    case: Case


@dataclass(frozen=True)
class Dump:
    """A request to write the operands and the result of one launch to files in `folder`."""

    case: Case
    folder: str


@dataclass(frozen=True)
class CountInstances:
    """A request for the number of instances that the backend offers for a case."""

    case: Case


@dataclass(frozen=True)
class TimeReplicate:
    """A request to build a new graph for a case, check its output, and time it."""

    case: Case
    number: int
    """The number of the replicate, which determines where the operands are placed."""
    digest: int | None
    """The digest that the graph's output must have, or None to skip the check."""
    last_us: float = 0.0
    """The time per call in the case's previous replicate, or 0 if there was none."""


Request = Verify | QuickCheck | Identify | Screen | Dump | CountInstances | TimeReplicate


def repeats_earlier_calls(request: Request) -> bool:
    """Return whether the request starts with the calls in its case's `after`."""
    return request.case.after != "none" and isinstance(request, Verify | QuickCheck | Dump)


@dataclass(frozen=True)
class RequestBatch:
    """Requests that the process handles in order, stopping after the first one that fails.

    Sending each request in its own message would add about a sixth to the time.
    """

    requests: tuple[Request, ...]
    spent: tuple[float, ...] = ()
    """For each request, the seconds of the timeout that its case has used. Empty means none."""
    cooled_at: float = 0.0
    """The `time.monotonic()` value at which the cooldown for earlier replicates ends."""
    seconds: float = math.inf
    """The process starts no further request after this many seconds."""


@dataclass(frozen=True)
class Accepted:
    """The process has received a batch. A later crash or hang is attributed to one of its cases."""


@dataclass(frozen=True)
class Reply:
    """The result of one request. Which fields are set depends on the request."""

    failure: Failure | None = None
    verification: Verification | None = None
    kernels: tuple[Kernel, ...] = ()
    replicate: Replicate | None = None
    algorithm: Algorithm | None = None
    symbol: str | None = None
    """`Call.symbol`. It distinguishes the instances of an own kernel, which may launch the same
    kernel with different arguments."""
    instances: int = 0
    library_s: float = 0.0
    """The seconds of the timeout that the case has used, including this request."""
    wall_s: float = 0.0
    compile_s: float = 0.0
    screened_us: float | None = None
    recent_calls: tuple[Case, ...] = ()
    """For a failure, the cases that the process ran before it, oldest first."""


@dataclass(frozen=True)
class ReplyBatch:
    """The replies to a batch. There is at least one, and unanswered requests must be sent again."""

    replies: tuple[Reply, ...]
    first: int = 0
    """The position in the batch of the request that the first reply answers. It can be above 0
    after a crash or a hang, because the earlier replies are lost with the process."""
    cooled_at: float = 0.0
    """The new value for `RequestBatch.cooled_at`."""


@dataclass(frozen=True)
class Aborted:
    """gemm-farm's own code raised an exception, which must not be attributed to the library."""

    traceback: str
