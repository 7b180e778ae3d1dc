"""One case in one environment: the requests that it takes, gathered into a result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from farm.cluster.child import MOST_KILLS, Child, Killed
from farm.model.attempt import LOST, Attempt, Purpose
from farm.model.messages import Reply, Request
from farm.model.result import Result, Setback, Status

__all__ = ["Trial"]


@dataclass
class Trial:
    child: Child
    result: Result
    seconds_left: float
    count_others: Callable[[], int | None]
    last: Reply = Reply()  # noqa: RUF009 (frozen)

    @property
    def digest(self) -> int | None:
        return self.result.verification.digest if self.result.verification else None

    def advance(self, request: Request) -> None:
        """Once a case has had a setback, nothing more is asked about it."""
        if self.result.setback:
            return
        began = time.monotonic()
        reply, result = self._ask(request), self.result
        self.last = reply
        seen = [each for each in (result.other_processes, self.count_others()) if each is not None]
        self.result = replace(
            result,
            setback=reply.setback,
            verification=reply.verification or result.verification,
            kernels=reply.kernels or result.kernels,
            replicates=result.replicates + ((reply.replicate,) if reply.replicate else ()),
            wall_s=result.wall_s + time.monotonic() - began,
            other_processes=max(seen, default=None),
            algorithm=reply.algorithm or result.algorithm,
        )

    def _ask(self, request: Request) -> Reply:
        while True:
            try:
                reply, used = self.child.ask(request, self.seconds_left)
            except Killed as killed:
                lost, stack = self.result.attempts, self.result.fingerprint
                if len(lost) + 1 == MOST_KILLS:
                    words = f"{killed}, {MOST_KILLS} times over; is the host out of memory?"
                    return Reply(Setback(Status.CRASH, words))
                assert stack
                place = stack.host, stack.device.device_uuid
                attempt = Attempt(Purpose.FIRST, LOST, *place, str(killed))
                self.result = replace(self.result, attempts=(*lost, attempt))
            else:
                self.seconds_left -= used
                return reply
