"""Sends a hunt's requests to a measuring process, and counts the replies."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from farm.model.case import Case
from farm.model.protocol.messages import Reply, ReplyBatch, Request, RequestBatch
from farm.model.run.hunt import CoverageKey, HuntCounts, HuntFailure, Slowdown
from farm.model.run.result import FAILING, UNNAMED_KERNEL, Failure, Status, is_unnamed
from farm.worker.process import MeasuringProcess, ProcessKilled

__all__ = [
    "REPORT_SECONDS",
    "SearchReport",
    "ask_all",
    "hunt_failure",
    "kernel_text",
    "was_refused",
]

REPORT_SECONDS = 1.0

# The names of graph nodes that do not identify a kernel.
_NON_KERNEL_NODES = {"memset", "memcpy", "mem_alloc", "mem_free", "empty", UNNAMED_KERNEL}


@dataclass
class SearchReport:
    """What a search has found since its previous report."""

    tally: HuntCounts = field(default_factory=HuntCounts)
    sightings: list[HuntFailure] = field(default_factory=list)
    drafts: dict[tuple[CoverageKey, str], str] = field(default_factory=dict)
    """For each kernel that no hunt had reached, the draft of a case that launched it."""
    identified: int = 0
    """The number of cases whose kernels were compared between environments."""
    different: int = 0
    """The number of those whose kernels differ."""
    slowdowns: list[Slowdown] = field(default_factory=list)
    waived: Counter[str] = field(default_factory=Counter)
    """The number of slow cases that known issues waived, by the issue's reason."""
    unexamined: int = 0
    """The number of suspects that no region explains, and for which there was no time."""
    examining: bool = False
    """Whether the drawing has ended, and the search is now examining what it found."""

    def record(self, process: MeasuringProcess, case: Case, reply: Reply) -> list[str]:
        """Count the outcome of one request, and return the names of its kernels."""
        key = CoverageKey(process.environment, case.backend, case.dtype)
        (self.tally.not_run if was_refused(reply) else self.tally.checked)[key] += 1
        names = sorted({kernel.name for kernel in reply.kernels} - _NON_KERNEL_NODES)
        self.tally.kernels.update((key, name) for name in names)
        if failure := hunt_failure(process, case, reply):
            self.sightings.append(failure)
        return names


def ask_all(
    process: MeasuringProcess, requests: Sequence[Request], deadline: float = math.inf
) -> list[Reply]:
    """Return the replies to the requests, in order. Some are missing only after the deadline.

    A failure ends a batch, so the remaining requests are sent again.
    """
    replies: list[Reply] = []
    while len(replies) < len(requests) and (seconds := deadline - time.monotonic()) > 0:
        unanswered = tuple(requests[len(replies) :])
        try:
            batch = process.ask(RequestBatch(unanswered, seconds=seconds))
        except ProcessKilled as killed:
            batch = ReplyBatch((Reply(Failure(Status.CRASH, str(killed))),), killed.position)
        # A process that crashes loses its replies to the earlier requests, so those are repeated.
        replies += [*ask_all(process, unanswered[: batch.first]), *batch.replies]
    return replies


def was_refused(reply: Reply) -> bool:
    """Return whether the case was unsupported, or did not fit in memory."""
    return reply.failure is not None and reply.failure.status not in FAILING


def hunt_failure(process: MeasuringProcess, case: Case, reply: Reply) -> HuntFailure | None:
    """Return the reply as a hunt failure, or None if the case passed or could not run."""
    if not reply.failure or was_refused(reply):
        return None
    fingerprint = process.fingerprints[case.backend]
    return HuntFailure(case, fingerprint, reply.failure, kernel_text(reply), reply.recent_calls)


def kernel_text(reply: Reply) -> str | None:
    """Return the names of the reply's kernels as one string, or None if they are not known."""
    text = " + ".join(kernel.name for kernel in reply.kernels)
    return text if text and not is_unnamed(text) else None
