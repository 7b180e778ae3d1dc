"""Defines `Worker`, which runs chunks of cases in every environment on one device."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from farm.devices.discovery import cores_per_gpu, platform_for
from farm.devices.drivers import driver_of
from farm.model.case import EVERY_ALGO, Case, Entry
from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.kinds import kind_of
from farm.model.platforms import DeviceKind
from farm.model.protocol.messages import Start, Verify
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Health
from farm.model.run.result import Failure, Result, Status
from farm.model.run.settings import Environment, Settings
from farm.worker.case_run import CaseRun, PendingRequest, RequestSender
from farm.worker.process import ENDS_PROCESS, MeasuringProcess
from farm.worker.sequences import MAX_SEQUENCE_SEARCHES, failing_sequence
from farm.worker.sweep import sweep

__all__ = ["Worker"]

# A chunk should take a second. After this long, a hang or a slow library is delaying results.
_OVERDUE_SECONDS = 3.0

# Enough for a median. More processes give more information than more replicates in one process.
_CONFIRMATION_REPLICATES = 3

# A worker's actor, the process that is measuring and the GPU's driver each need a core.
_BUSY_CORES = 3

# The earlier calls of this many failures are kept for their retries.
_REMEMBERED_FAILURES = 256

# Yields the turns of one case, and finally returns the case's result in each environment. A turn
# has one request for each environment that takes part in it.
_Turns = Generator[list[PendingRequest], None, list[Result]]


@dataclass(eq=False)
class _ActiveCase:
    """A case of the current chunk that is not finished yet."""

    turns: _Turns
    pending: list[PendingRequest] = field(default_factory=list)
    """The requests of the current turn that have no reply yet."""


class Worker:
    """Runs cases on one device, with one measuring process per environment."""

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
        """Create the worker, without starting any process.

        `slot` tells apart the CPU workers of one host, and `sharers` is the number of workers that
        share the same memory. `kind` is the device that own kernels run on, and `bundle` holds
        their files.
        """
        self.settings = settings
        self._own_count, self._sharers, self._bundle = len(environments), sharers, bundle
        share = 1 / (len(environments) * sharers)
        self.platform = platform_for(kind)
        self._start = Start(
            environments[0], settings, backends, slot, share, platform=self.platform
        )
        self._keeps_spares = _keeps_spares(kind, len(environments))
        self.processes = list(map(self._new_process, environments))
        """One per environment of the run, followed by a rebuilt baseline's during its round."""
        self._baseline: Environment | None = None
        self._unloaded_baseline: tuple[str, Failure] | None = None
        self._unfinished: deque[_ActiveCase] = deque()
        self._overdue_at = 0.0
        self._round = 0
        """The confirmation round that the current processes belong to."""
        self._sender = RequestSender(self.processes)
        self._unfit: Unfit | None = None
        self._recent_calls: dict[tuple[Case, str], tuple[Status, tuple[Case, ...]]] = {}
        """By case and environment: the status of its failure, and the calls that preceded it."""
        self._sequence_searches = 0

    def install(self) -> None:
        """Install every environment's packages and the job's own kernels on this node."""
        for process in self.processes:
            process.install()

    def start(self) -> list[Fingerprint]:
        """Start a new process for each environment, and return the backends' fingerprints."""
        self._restart()
        found = [each for process in self.processes for each in process.fingerprints.values()]
        for device in (each.device for each in found if each.device.device_kind == "gpu"):
            if not self._sender.monitor:
                self._sender.monitor = driver_of(self.platform).health_monitor(device.device_uuid)
        return found

    def stop(self) -> None:
        """Stop all the measuring processes, and their spares."""
        for process in self.processes:
            process.close()

    def health(self) -> Health:
        """Return the GPU's ECC counts and Xid errors. They are empty for a CPU."""
        return self._sender.monitor.health() if self._sender.monitor else Health()

    def run(
        self,
        chunk: Sequence[Entry] = (),
        confirmation: int = 0,
        environment: str | None = None,
        restart: bool = False,
        baseline: Environment | None = None,
    ) -> list[Result]:
        """Run a chunk of cases, and return the results of the cases that finished.

        If some cases have no results yet, call it again without a chunk.

        The cases take turns, so that a brief disturbance cannot affect all the replicates of one
        case. Once the chunk is overdue, its cases are instead finished and returned one at a time.

        `confirmation` is the number of the round, or 0 for the first pass. Each round gets new
        processes, because a process can be consistently faster or slower for its whole life. A
        retry names the one `environment` to run in, and sets `restart` to get a new process.

        `baseline` is a further environment for the round. If it cannot be loaded, its results are
        `skipped`, and have the reason.
        """
        if self._unfit:
            raise self._unfit
        if chunk:
            is_new_round = confirmation != self._round
            if is_new_round:
                self._round = confirmation
                self._start_round(baseline)
            processes = [each for each in self.processes if environment in (None, each.environment)]
            if restart and not is_new_round:
                processes[0].stop()
            self._unfinished.extend(
                _ActiveCase(self._turns(*each, processes)) for each in enumerate(chunk)
            )
            self._overdue_at = time.monotonic() + _OVERDUE_SECONDS
        results: list[Result] = []
        try:
            while self._unfinished:
                overdue = time.monotonic() > self._overdue_at
                if overdue and results:
                    break
                results += self._advance(overdue)
        except Unfit as error:
            # Return the results before raising, because they may include the crash that made the
            # GPU unusable.
            self._unfit = error
        if self._unloaded_baseline:
            name, failure = self._unloaded_baseline
            results += [Result(entry, name, None, failure) for entry in {r.entry for r in results}]
        return results or (self.run() if self._unfit else [])

    def _new_process(self, environment: Environment) -> MeasuringProcess:
        process = MeasuringProcess(replace(self._start, environment=environment), self._bundle)
        process.keeps_spare = self._keeps_spares
        return process

    def _restart(self) -> None:
        """Replace the processes of the run's own environments. They load at the same time."""
        for process in self.processes:
            process.stop()
        own = self.processes[: self._own_count]
        for process in own:
            process.spawn()
        for process in own:
            process.await_ready()

    def _start_round(self, baseline: Environment | None) -> None:
        """Start new processes for a confirmation round. All get an equal share of the memory."""
        if baseline != self._baseline or self._unloaded_baseline:
            while len(self.processes) > self._own_count:
                self.processes.pop().close()
            self.processes += [self._new_process(baseline)] if baseline else []
            self._baseline, self._unloaded_baseline = baseline, None
        for process in self.processes:
            process.set_memory_share(1 / (len(self.processes) * self._sharers))
        self._restart()
        for process in self.processes[self._own_count :]:
            try:
                if not process.fingerprints:
                    process.install()
                process.spawn()
                process.await_ready()
            except (UserError, Incomplete) as error:
                self.processes.pop().close()
                self._unloaded_baseline = process.environment, Failure(Status.SKIPPED, str(error))

    def _advance(self, overdue: bool) -> list[Result]:
        """Advance the first unfinished case by one step, and return its results if it is done."""
        cases, first = self._unfinished, self._unfinished[0]
        if first.pending:
            # A turn's replicates are compared as a pair, so no other case may run between them.
            alone = overdue or len(self.processes) > 1
            self._send_next_requests([first] if alone else [each for each in cases if each.pending])
            return []
        try:
            first.pending = next(first.turns)
        except StopIteration as end:
            cases.popleft()
            return list(end.value)
        cases.rotate(0 if overdue else -1)
        return []

    def _send_next_requests(self, cases: list[_ActiveCase]) -> None:
        """Send the next pending request of each of these cases, in one batch."""
        requests = [active.pending[0] for active in cases]
        done = self._sender.send(requests)
        for position in done:
            del cases[position].pending[0]
        # If a case ended its process, finish that case next. Otherwise its result would be lost if
        # a new process fails to start.
        if requests[done[-1]][0].result.status in ENDS_PROCESS:
            self._unfinished.rotate(-self._unfinished.index(cases[done[-1]]))

    def _turns(self, position: int, entry: Entry, processes: list[MeasuringProcess]) -> _Turns:
        """Yield the turns of the case at this position in the chunk, and return its results."""
        settings, case, sender = self.settings, entry.case, self._sender
        is_sweep = case.algo == EVERY_ALGO
        # A sweep's row has the default algorithm's time, which is comparable across versions.
        case = case._replace(algo="default") if is_sweep else case
        runs = [
            CaseRun(
                process,
                Result(entry, process.environment, process.fingerprints[case.backend]),
                sender,
            )
            for process in processes
        ]

        def in_turn(number: int) -> list[CaseRun]:
            """Order the runs so that each goes first equally often, and both directions occur."""
            turn, forward = divmod(number + position, 2)
            shift = turn % len(runs) if len(runs) > 2 else 0
            order = runs[shift:] + runs[:shift]
            return order if forward else order[::-1]

        # Contract cases are always verified, because they have no time. So are sweeps, whose
        # instances are compared with a verified default.
        if settings.verify or is_sweep or kind_of(case).is_probe:
            yield [(run, Verify(case)) for run in in_turn(self._round + 1)]
        count = min(settings.setups, _CONFIRMATION_REPLICATES) if self._round else settings.setups
        start = self._round and settings.setups + (self._round - 1) * count
        for number in range(start, start + (count if settings.time else 1)):
            if kind_of(case).is_probe or all(run.result.failure for run in runs):
                break
            passing = (run for run in in_turn(number) if not run.result.failure)
            yield [(run, run.replicate_request(case, number)) for run in passing]
        for run in runs if is_sweep and not self._round else ():
            sweep(run, case, settings)
        return [run.result if is_sweep else self._with_earlier_calls(run) for run in runs]

    def _with_earlier_calls(self, run: CaseRun) -> Result:
        """Return the result. If it is a retry that passed, look for the calls that make it fail."""
        result, process = run.result, run.process
        key = result.entry.case, result.environment
        if result.failure:
            if run.last_reply.recent_calls and len(self._recent_calls) < _REMEMBERED_FAILURES:
                self._recent_calls.setdefault(key, (result.status, run.last_reply.recent_calls))
            return result
        status, recent = self._recent_calls.pop(key, (None, ()))
        if not recent or self._sequence_searches == MAX_SEQUENCE_SEARCHES:
            return result
        self._sequence_searches += 1

        def fails(case: Case) -> bool:
            process.stop()
            trial = CaseRun(process, replace(result, attempts=()), self._sender)
            trial.send(Verify(case))
            return trial.result.status == status

        found = failing_sequence(result.entry.case, recent, fails)
        return replace(result, earlier_calls=found.after) if found else result


def _keeps_spares(kind: DeviceKind, environments: int) -> bool:
    """Return whether spares can load on idle cores. On a CPU, they would disturb the times."""
    return kind == "gpu" and cores_per_gpu() >= environments + _BUSY_CORES
