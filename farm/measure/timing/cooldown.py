"""Keeping one GPU below its power limit, whichever process is working on it."""

import time

from farm.measure.timing.timer import DIRECT_CALLS
from farm.model.run.result import Replicate

__all__ = ["Cooldown"]

# An H100 that rests this many times as long as it works keeps its full clock in all but the
# heaviest cases.
_REST_FACTOR = 2

# This much rest may still be owed when a set-up begins, so that a light one need not wait.
_CREDIT_SECONDS = 0.02


class Cooldown:
    """Whatever else the card does counts as rest: checks, the host's work and other cases'."""

    def __init__(self, over: float) -> None:
        self.over = over
        """The monotonic time by which all that is owed will have been taken."""
        self._began = 0.0

    def take(self) -> None:
        """Before a set-up."""
        if (owed := self.over - time.monotonic() - _CREDIT_SECONDS) > 0:
            time.sleep(owed)
        self._began = time.monotonic()

    def earn(self, replicate: Replicate) -> None:
        """After it."""
        self.over = max(self.over, self._began) + (1 + _REST_FACTOR) * _busy_seconds(replicate)


def _busy_seconds(replicate: Replicate) -> float:
    # Besides the samples: the checked replay, the call that loads the kernels, and the host's.
    calls = (len(replicate.samples_us) + 1) * replicate.launches + 1 + DIRECT_CALLS["gpu"]
    return calls * (replicate.time_us + (replicate.dense_us or 0)) / 1e6
