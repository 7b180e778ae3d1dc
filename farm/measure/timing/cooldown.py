"""Pauses between replicates to keep a GPU below its power limit, across all its processes."""

import time
from collections.abc import Sequence
from math import prod

from farm.measure.timing.timed_graph import DIRECT_CALLS
from farm.model.case import Case
from farm.model.kinds import kind_of
from farm.model.run.result import Kernel, Replicate

__all__ = ["Cooldown", "share_in_use"]

# An H100 keeps its full clock speed in all but the heaviest cases if it cools down for this many
# times as long as it works.
_COOLDOWN_FACTOR = 2

# A replicate may start with this much cooldown remaining, so that a short one need not wait.
_TOLERANCE_SECONDS = 0.02

# However long a sustained load was, a burst waits no longer than this after it.
_MAX_AFTER_LOAD_SECONDS = 5.0


class Cooldown:
    """Tracks how much cooldown a GPU needs.

    All time outside the timed calls counts as cooldown, including checks and the host's work for
    this case or any other.
    """

    def __init__(self, cooled_at: float) -> None:
        self.cooled_at = cooled_at
        """The monotonic time at which the cooldown ends."""
        self._started = 0.0

    def wait(self) -> None:
        """Sleep until the next replicate may start."""
        if (remaining := self.cooled_at - time.monotonic() - _TOLERANCE_SECONDS) > 0:
            time.sleep(remaining)
        self._started = time.monotonic()

    def record(self, replicate: Replicate, share: float = 1.0) -> None:
        """Add the cooldown for the last replicate, which used this `share` of the SMs."""
        work = share * _busy_seconds(replicate)
        self.cooled_at = max(self.cooled_at, self._started) + (1 + _COOLDOWN_FACTOR) * work

    def record_sustained_load(self, seconds: float) -> None:
        """Add the cooldown that a burst needs after this long under sustained load."""
        pause = min(_COOLDOWN_FACTOR * seconds, _MAX_AFTER_LOAD_SECONDS)
        self.cooled_at = max(self.cooled_at, time.monotonic() + pause)


def share_in_use(case: Case, kernels: Sequence[Kernel], multiprocessors: int) -> float:
    """Return the largest share of the SMs that a call can use. Each block runs on one SM.

    It is 1 if the grids are not known, or if the replicate runs a second GEMM.
    """
    if case.concurrent or kind_of(case).sparse_b:
        return 1.0
    blocks = max((prod(each.grid) for each in kernels if each.grid), default=multiprocessors)
    return min(blocks / multiprocessors, 1.0)


def _busy_seconds(replicate: Replicate) -> float:
    # Besides the samples, count the checked replay, any call that loads the kernels, and the direct
    # calls that measure `host_us`.
    calls = (len(replicate.samples_us) + 1) * replicate.launches + 1 + DIRECT_CALLS["gpu"]
    return calls * (replicate.time_us + (replicate.dense_us or 0)) / 1e6
