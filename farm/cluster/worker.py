"""The actor that owns one device, and takes chunks of cases through every environment on it."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from farm.cluster.child import Child
from farm.model.case import Entry
from farm.model.fingerprint import Fingerprint
from farm.model.messages import Request, SetUp, Start, Verify
from farm.model.result import Result
from farm.model.settings import Environment, Settings

__all__ = ["Worker"]

# A chunk is meant to take a second. Past this, a hang or a slow library is holding rows back.
_OVERDUE_SECONDS = 3.0

# Enough for a median. Further processes tell more than further set-ups in one.
_REVISIT_SETUPS = 3


@dataclass
class _Trial:
    """One case in one environment, on its way."""

    child: Child
    result: Result
    seconds_left: float

    def advance(self, request: Request) -> None:
        """Once a case has had a setback, nothing more is asked about it."""
        result = self.result
        if result.setback:
            return
        began = time.monotonic()
        reply, used = self.child.ask(request, self.seconds_left)
        self.seconds_left -= used
        self.result = replace(
            result,
            setback=reply.setback,
            verification=reply.verification or result.verification,
            kernels=reply.kernels or result.kernels,
            replicates=result.replicates + ((reply.replicate,) if reply.replicate else ()),
            wall_s=result.wall_s + time.monotonic() - began,
        )


class Worker:
    def __init__(
        self,
        environments: Sequence[Environment],
        settings: Settings,
        backends: tuple[str, ...],
        slot: int,
        sharers: int,
    ) -> None:
        """`sharers` is the number of workers that draw on the same memory."""
        self._settings = settings
        share = 1 / (len(environments) * sharers)
        self._children = [
            Child(Start(environment, settings, backends, slot, share))
            for environment in environments
        ]
        self._unfinished: deque[Iterator[list[Result]]] = deque()
        self._due = 0.0
        self._visit = 0

    def install(self) -> None:
        for child in self._children:
            child.install()

    def start(self) -> list[Fingerprint]:
        """A new process for each environment."""
        for child in self._children:
            child.stop()
            child.spawn()
        for child in self._children:
            child.await_ready()
        return [each for child in self._children for each in child.fingerprints.values()]

    def run(self, chunk: Sequence[Entry] = (), visit: int = 0) -> list[Result]:
        """The results of whole cases. If some are missing, call again with no chunk.

        The cases take turns, so that no one moment sways all the set-ups of one. Once the chunk is
        overdue, they are finished and handed back one at a time instead.

        Each `visit` has processes of its own, as a process can keep one offset for all its life.
        """
        if chunk:
            if visit != self._visit:
                self._visit = visit
                self.start()
            self._unfinished.extend(self._steps(*each) for each in enumerate(chunk))
            self._due = time.monotonic() + _OVERDUE_SECONDS
        results: list[Result] = []
        while self._unfinished and not (results and time.monotonic() > self._due):
            if finished := next(self._unfinished[0]):
                results += finished
                self._unfinished.popleft()
            elif time.monotonic() <= self._due:
                self._unfinished.rotate(-1)
        return results

    def _steps(self, position: int, entry: Entry) -> Iterator[list[Result]]:
        """Yields nothing between a case's steps, and at the end its result in each environment."""
        settings, case = self._settings, entry.case
        trials = [
            _Trial(
                child,
                Result(entry, child.environment, child.fingerprints[case.backend]),
                settings.timeout_s,
            )
            for child in self._children
        ]

        def in_turn(number: int) -> list[_Trial]:
            """Each environment goes first as often as any other, and the order runs both ways."""
            turn, forwards = divmod(number + position, 2)
            shift = turn % len(trials) if len(trials) > 2 else 0
            order = trials[shift:] + trials[:shift]
            return order if forwards else order[::-1]

        if settings.verify:
            for trial in in_turn(self._visit + 1):
                trial.advance(Verify(case))
        setups = min(settings.setups, _REVISIT_SETUPS) if self._visit else settings.setups
        start = self._visit and settings.setups + (self._visit - 1) * setups
        for number in range(start, start + (setups if settings.time else 1)):
            if all(trial.result.setback for trial in trials):
                break
            yield []
            for trial in in_turn(number):
                verified = trial.result.verification
                trial.advance(SetUp(case, number, verified.digest if verified else None))
        yield [trial.result for trial in trials]
