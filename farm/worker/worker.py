"""Taking chunks of cases through every environment on one device."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

from farm.devices.cuda.health import HealthMonitor
from farm.model.case import EVERY_ALGO, Entry
from farm.model.errors import Unfit
from farm.model.kinds import (
    kind_of,
)
from farm.model.protocol.messages import Start, Verify
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Health
from farm.model.run.result import Result
from farm.model.run.settings import DeviceKind, Environment, Settings
from farm.worker.case_run import CaseRun, PendingRequest, RequestSender
from farm.worker.process import ENDS_PROCESS, MeasuringProcess
from farm.worker.sweep import sweep

__all__ = ["Worker"]

# A chunk is meant to take a second. Past this, a hang or a slow library is holding rows back.
_OVERDUE_SECONDS = 3.0

# Enough for a median. Further processes tell more than further set-ups in one.
_REVISIT_SETUPS = 3

# A case's steps, one for each environment at a time, and at the end its result in each.
_Turns = Generator[list[PendingRequest], None, list[Result]]


@dataclass(eq=False)
class _Course:
    turns: _Turns
    due: list[PendingRequest] = field(default_factory=list)


class Worker:
    def __init__(
        self,
        environments: Sequence[Environment],
        settings: Settings,
        backends: tuple[str, ...],
        slot: int,
        sharers: int,
        kind: DeviceKind = "cpu",
        bundle: bytes | None = None,
    ) -> None:
        """`sharers` is the number of workers that draw on the same memory."""
        self.settings = settings
        share = 1 / (len(environments) * sharers)
        self.processes = [
            MeasuringProcess(Start(environment, settings, backends, slot, share, kind=kind), bundle)
            for environment in environments
        ]
        self._unfinished: deque[_Course] = deque()
        self._due = 0.0
        self._visit = 0
        self._sender = RequestSender(self.processes)
        self._unfit: Unfit | None = None

    def install(self) -> None:
        for process in self.processes:
            process.install()

    def start(self) -> list[Fingerprint]:
        """A new process for each environment."""
        self.stop()
        for process in self.processes:
            process.spawn()
        for process in self.processes:
            process.await_ready()
        found = [each for process in self.processes for each in process.fingerprints.values()]
        for device in (each.device for each in found if each.device.device_kind == "gpu"):
            self._sender.monitor = self._sender.monitor or HealthMonitor(device.device_uuid)
        return found

    def stop(self) -> None:
        for process in self.processes:
            process.stop()

    def health(self) -> Health:
        return self._sender.monitor.health() if self._sender.monitor else Health()

    def run(
        self,
        chunk: Sequence[Entry] = (),
        visit: int = 0,
        environment: str | None = None,
        renew: bool = False,
    ) -> list[Result]:
        """The results of whole cases. If some are missing, call again with no chunk.

        The cases take turns, so that no one moment sways all the set-ups of one. Once the chunk is
        overdue, they are finished and handed back one at a time instead.

        Each `visit` has processes of its own, as a process can keep one offset for all its life.
        A retry names its one `environment`, and may `renew` its process.
        """
        if self._unfit:
            raise self._unfit
        if chunk:
            processes = [c for c in self.processes if environment in (None, c.environment)]
            if visit != self._visit:
                self._visit = visit
                self.start()
            elif renew:
                processes[0].stop()
            self._unfinished.extend(
                _Course(self._turns(*each, processes)) for each in enumerate(chunk)
            )
            self._due = time.monotonic() + _OVERDUE_SECONDS
        results: list[Result] = []
        try:
            while self._unfinished:
                overdue = time.monotonic() > self._due
                if overdue and results:
                    break
                results += self._go_on(overdue)
        except Unfit as error:
            # The crash that has wrecked the card may be among the results, so they go first.
            self._unfit = error
        return results or (self.run() if self._unfit else [])

    def _go_on(self, overdue: bool) -> list[Result]:
        """The first case takes its next step. Returns its results if it has none left."""
        courses, first = self._unfinished, self._unfinished[0]
        if first.due:
            # Nothing may come between the set-ups of a turn, which are compared as a pair.
            alone = overdue or len(self.processes) > 1
            self._take_steps([first] if alone else [each for each in courses if each.due])
            return []
        try:
            first.due = next(first.turns)
        except StopIteration as end:
            courses.popleft()
            return list(end.value)
        courses.rotate(0 if overdue else -1)
        return []

    def _take_steps(self, courses: list[_Course]) -> None:
        """The next step of each, in one message."""
        steps = [course.due[0] for course in courses]
        done = self._sender.deliver(steps)
        for position in done:
            del courses[position].due[0]
        # A case that ended its process goes first: its row would be lost if no other starts.
        if steps[done[-1]][0].result.status in ENDS_PROCESS:
            self._unfinished.rotate(-self._unfinished.index(courses[done[-1]]))

    def _turns(self, position: int, entry: Entry, processes: list[MeasuringProcess]) -> _Turns:
        settings, case, sender = self.settings, entry.case, self._sender
        sweeps = case.algo == EVERY_ALGO
        # The row of a sweep has the default's time, which compares from one version to the next.
        case = case._replace(algo="default") if sweeps else case
        runs = [
            CaseRun(
                process,
                Result(entry, process.environment, process.fingerprints[case.backend]),
                sender,
            )
            for process in processes
        ]

        def in_turn(number: int) -> list[CaseRun]:
            """Each environment goes first as often as any other, and the order runs both ways."""
            turn, forwards = divmod(number + position, 2)
            shift = turn % len(runs) if len(runs) > 2 else 0
            order = runs[shift:] + runs[:shift]
            return order if forwards else order[::-1]

        # A contract case has no time, and a sweep's instances are held against a verified default.
        if settings.verify or sweeps or kind_of(case).is_probe:
            yield [(run, Verify(case)) for run in in_turn(self._visit + 1)]
        setups = min(settings.setups, _REVISIT_SETUPS) if self._visit else settings.setups
        start = self._visit and settings.setups + (self._visit - 1) * setups
        for number in range(start, start + (setups if settings.time else 1)):
            if kind_of(case).is_probe or all(run.result.failure for run in runs):
                break
            sound = (run for run in in_turn(number) if not run.result.failure)
            yield [(run, run.set_up(case, number)) for run in sound]
        for run in runs if sweeps and not self._visit else ():
            sweep(run, case, settings)
        return [run.result for run in runs]
