"""Runs a hunt's tasks on every device, and collects what they find."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from farm.analysis.search.failure_groups import FailureGroup, FailureGroups
from farm.cluster.actor import DeviceTask, WorkerSpec
from farm.cluster.task_runner import TaskRunner
from farm.model.errors import Incomplete
from farm.model.run.fleet import DeviceId, Target
from farm.model.run.hunt import HuntFinding, Slowdown
from farm.model.run.hunt_record import Goal
from farm.model.text import counted
from farm.workflows._hunt.memory import HuntMemory
from farm.workflows._hunt.outcome import Hunt
from farm.workflows._run.observer import Observer
from farm.workflows._tasks.requests import SearchReport
from farm.workflows._tasks.search_space import SearchSpace
from farm.workflows._tasks.shrink import ShrinkTask, ShrunkFailure

__all__ = ["Search"]

# Each finding costs a new process and time for shrinking, and nobody would read more than this.
_MAX_FINDINGS = 40

# The interval between progress messages.
_PROGRESS_SECONDS = 10.0


@dataclass
class Search:
    """The part of a hunt that holds the devices. It fills in `result`."""

    runner: TaskRunner
    spec: WorkerSpec
    failures: FailureGroups
    memory: HuntMemory
    result: Hunt
    observer: Observer
    slowdowns: list[Slowdown] = field(default_factory=list)
    """What the devices reported. Only cliffs are already confirmed."""
    stopped: bool = False
    """Whether the search was interrupted. Failures that it had not confirmed stay unconfirmed."""

    def run(
        self, space: SearchSpace, task_of: Callable[[SearchSpace], DeviceTask[SearchReport]]
    ) -> None:
        """Search on every device, and then confirm and shrink the failures."""
        runner, result = self.runner, self.result
        confirmed: dict[FailureGroup, ShrunkFailure] = {}
        try:
            self._search(space, task_of)
            unused = [each.name for each in runner.targets if not self.spec.needed_on(each.sku)]
            result.gaps += (f"{e} was not searched" for e in runner.unreached if e not in unused)
            for name in unused:
                self.observer.told(
                    f"Not searching {name}: the job's suites are limited to other SKUs."
                )
            self._confirm_and_shrink(confirmed)
        except (KeyboardInterrupt, Incomplete) as stop:
            if not result.tally.drawn:
                raise
            result.gaps.append(str(stop) or "interrupted")
            self.stopped = True
        checked = {key.environment for key in result.tally.checked}
        idle = dict.fromkeys(
            f.environment for f in runner.fingerprints if f.environment not in checked
        )
        result.gaps += (f"nothing was checked in {name}" for name in idle)
        result.fingerprints, result.incidents = runner.fingerprints, runner.incidents
        result.waived, groups = self.failures.waived, self.failures.groups
        result.left_out, result.new_kernels = len(groups[_MAX_FINDINGS:]), self.memory.new_kernels()
        for group in groups[:_MAX_FINDINGS]:
            drawn, shrunk = confirmed.get(group, [group.smallest[0]] * 2)
            result.findings.append(HuntFinding(drawn, shrunk, group.count, group in confirmed))

    def _search(
        self, space: SearchSpace, task_of: Callable[[SearchSpace], DeviceTask[SearchReport]]
    ) -> None:
        streams: Counter[Target] = Counter()
        result, started_at, reported_at, examining = self.result, math.inf, math.inf, False

        def task_for(device: DeviceId) -> DeviceTask[SearchReport] | None:
            """Give each device of a target its own seed. Every target gets the same seeds."""
            nonlocal started_at
            if not self.spec.needed_on(device.sku):
                return None
            known = self.memory.known_on(device.sku, self.runner.fingerprints)
            started_at = min(started_at, now := time.monotonic())
            streams[device.target] += 1
            seed, left = (
                f"{space.seed}/{streams[device.target]}",
                space.seconds - (now - started_at),
            )
            return (
                task_of(replace(space, seed=seed, seconds=left, known=known)) if left > 0 else None
            )

        for device, report in self.runner.run(task_for, self.observer.waiting):
            self._add(device, report)
            now = time.monotonic()
            reported_at = min(reported_at, now)
            if not report.examining:
                result.seconds = now - started_at
                if now - reported_at >= _PROGRESS_SECONDS:
                    reported_at = now
                    self.observer.told(self._progress())
            elif not examining:
                examining = True
                self.observer.told("Examining the cases that stood out.")

    def _add(self, device: DeviceId, report: SearchReport) -> None:
        self.result.tally.add(report.tally)
        self.result.identified += report.identified
        self.result.different += report.different
        self.result.unexamined += report.unexamined
        self.failures.waived.update(report.waived)
        self.memory.add(device.sku, report)
        self.failures.add(device, report.sightings)
        self.slowdowns += report.slowdowns

    def _progress(self) -> str:
        result, failures = self.result, self.failures
        known, new = failures.waived.total(), sum(group.count for group in failures.groups)
        facts = [
            counted(result.tally.checked.total()),
            counted(len(result.tally.kernel_names), "kernel"),
        ]
        if result.goal is Goal.FAULTS or known or new:
            facts.append(f"{known:,} known and {counted(new, 'new failure')}")
        return f"{result.seconds:.0f} s: {', '.join(facts)}"

    def _confirm_and_shrink(self, confirmed: dict[FailureGroup, ShrunkFailure]) -> None:
        """Confirm and shrink each group on the device that found it, and add it to `confirmed`."""
        groups = self.failures.groups[:_MAX_FINDINGS]

        def task_for(device: DeviceId) -> ShrinkTask | None:
            own = {
                index: [*group.smallest, group.first]
                for index, group in enumerate(groups)
                if group.device == device
            }
            return ShrinkTask(own) if own else None

        if groups:
            self.observer.told(
                f"Confirming and shrinking {counted(len(groups), 'group')} of failures."
            )
            for _, (index, shrunk) in self.runner.run(task_for, self.observer.waiting):
                confirmed[groups[index]] = shrunk
