"""Shows a run's progress on standard error, as a bar on a terminal and as plain lines otherwise."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Wait
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import Result, Status
from farm.model.run.settings import Environment
from farm.model.text import counted
from farm.model.time_estimates import estimated_seconds
from farm.workflows._run.detach import BEGUN
from farm.workflows._run.observer import Observer

__all__ = ["Reporter", "progress"]

# The interval between progress lines when there is no terminal.
_LINE_SECONDS = 10
# The interval at which the message about a wait is repeated.
_REMINDER_SECONDS = 60


class Reporter(Observer):
    """The observer of the commands. It can follow several runs, one after another."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._counts: Counter[Status] = Counter()
        self._work = self._work_done = 0.0
        self._reminded_at: dict[str, float] = {}
        self.run_id: str | None = None
        """The id of the current run, or None if no run has started."""

    def loading(self, environments: Sequence[Environment]) -> None:
        if packages := dict.fromkeys(str(each) for one in environments for each in one.packages):
            _log(f"Installing packages on the nodes that do not have them: {', '.join(packages)}")
        for each in (each for each in environments if each.git):
            _log(f"Building {each.rev} of {each.git} on the nodes that do not have it")

    def told(self, news: str) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        _log(news)

    def revisiting(self, cases: int, left_out: int) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        over_budget = f"; {left_out:,} more do not fit in the time budget" if left_out else ""
        _log(f"Measuring {counted(cases)} again, in new processes{over_budget}")

    def started(self, manifest: Manifest, plan: Plan) -> None:
        self.run_id, self._manifest, self._kind = manifest.run_id, manifest, plan.kind
        # `--detach` reads the run's id from this line, so the id must directly follow `BEGUN`.
        _log(f"{BEGUN}{manifest.run_id}: {manifest.job}, {counted(plan.size)}")
        if plan.kind == "cpu":
            _log("No GPU is in use: these cases run on the CPU.")
        _log_fingerprints(manifest.fingerprints)
        for incident in manifest.incidents:
            _log(incident.text)
        self._started_at = self._last_line_at = time.monotonic()
        self._counts.clear()
        self._work = self._work_done = 0.0
        for earlier in self._bar.task_ids:
            self._bar.remove_task(earlier)
        self._task = self._bar.add_task("")
        self._bar.start()

    def resumed(self, counts: Mapping[Status, int]) -> None:
        self._counts.update(counts)
        _log(f"Resuming, with {counted(self._counts.total(), 'row')} already in the store.")

    def assigned(self, entries: Sequence[Entry]) -> None:
        # One case can take a thousand times as long as another, so progress is measured in
        # estimated seconds and not in cases.
        per_environment = sum(estimated_seconds(entry.case, self._kind) for entry in entries)
        self._work += per_environment * len(self._manifest.environments)

    def changed(self, manifest: Manifest) -> None:
        before, self._manifest = self._manifest, manifest
        if joined := manifest.fingerprints[len(before.fingerprints) :]:
            _log("These devices joined the run:")
            _log_fingerprints(joined)
        for incident in manifest.incidents[len(before.incidents) :]:
            _log(incident.text)

    def waiting(self, waits: Sequence[Wait]) -> None:
        now = time.monotonic()
        self._reminded_at = {what: self._reminded_at.get(what, -math.inf) for what, _ in waits}
        for what, seconds in waits:
            if now - self._reminded_at[what] >= _REMINDER_SECONDS:
                _log(f"Waiting for {what}, for up to {math.ceil(seconds):,} s more")
                self._reminded_at[what] = now

    def received(self, results: Sequence[Result]) -> None:
        rows = [result for result in results if result.purpose == Purpose.FIRST]
        self._counts.update(row.status for row in rows)
        self._work_done += sum(
            estimated_seconds(r.entry.case, self._kind) for r in rows if r.fingerprint
        )
        now, done, planned = time.monotonic(), self._counts.total(), self._manifest.planned_rows
        counts = "".join(f", {self._counts[s]:,} {s}" for s in Status if s in self._counts)
        text = f"{done:,}/{planned:,}{counts}"
        if done == planned:
            text += f"; took {timedelta(seconds=round(now - self._started_at))}"
        elif self._work_done and not self._reminded_at:
            left = (now - self._started_at) * max(0, self._work / self._work_done - 1)
            text += f"; about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, total=self._work, completed=self._work_done, description=text)
        if (
            self._bar.disable
            and rows
            and (done == planned or now - self._last_line_at >= _LINE_SECONDS)
        ):
            _log(text)
            self._last_line_at = now


@contextmanager
def progress() -> Iterator[Reporter]:
    """Yield an observer that shows progress, and stop its bar when the block ends."""
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    )
    try:
        yield Reporter(bar)
    finally:
        if bar.live.is_started:
            bar.stop()


def _log_fingerprints(fingerprints: Sequence[Fingerprint]) -> None:
    """Print one line per environment, library, SKU and driver, with its number of devices."""
    counts = Counter(
        (each.environment, each.library.title, each.device.device_name, each.device.driver_version)
        for each in fingerprints
    )
    for (environment, library, device, driver), count in counts.items():
        _log(f"  {environment}: {library} on {count} x {device}, driver {driver}")


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
