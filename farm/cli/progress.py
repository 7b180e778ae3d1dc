"""A run's progress on standard error: a bar on a terminal, plain lines elsewhere."""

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

_LINE_SECONDS = 10
_REMINDER_SECONDS = 60


class Reporter(Observer):
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._counts: Counter[Status] = Counter()
        self._effort = self._effort_done = 0.0
        self._reminded: dict[str, float] = {}
        self.run_id: str | None = None

    def loading(self, environments: Sequence[Environment]) -> None:
        if packages := dict.fromkeys(str(each) for one in environments for each in one.packages):
            _say(f"Installing on each node, unless it has them: {', '.join(packages)}")

    def told(self, news: str) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        _say(news)

    def revisiting(self, cases: int, left_out: int) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        beyond = f"; {left_out:,} more do not fit the budget" if left_out else ""
        _say(f"Measuring {counted(cases)} again, in new processes{beyond}")

    def started(self, manifest: Manifest, plan: Plan) -> None:
        self.run_id, self._run, self._kind = manifest.run_id, manifest, plan.kind
        _say(f"{BEGUN}{manifest.run_id}: {manifest.job}, {plan.size:,} cases")
        if plan.kind == "cpu":
            _say("No GPU is in use: these cases run on the CPU.")
        _say_stacks(manifest.fingerprints)
        for incident in manifest.incidents:
            _say(incident.text)
        self._began = self._last_line = time.monotonic()
        self._counts.clear()
        self._effort = self._effort_done = 0.0
        for earlier in self._bar.task_ids:
            self._bar.remove_task(earlier)
        self._task = self._bar.add_task("")
        self._bar.start()

    def resumed(self, counts: Mapping[Status, int]) -> None:
        self._counts.update(counts)
        _say(f"Resuming, with {counted(self._counts.total(), 'row')} in the store.")

    def assigned(self, entries: Sequence[Entry]) -> None:
        # Cases differ a thousandfold, so the time left goes by their effort, not their number.
        one_pass = sum(estimated_seconds(entry.case, self._kind) for entry in entries)
        self._effort += one_pass * len(self._run.environments)

    def changed(self, manifest: Manifest) -> None:
        before, self._run = self._run, manifest
        if joined := manifest.fingerprints[len(before.fingerprints) :]:
            _say("Joined:")
            _say_stacks(joined)
        for incident in manifest.incidents[len(before.incidents) :]:
            _say(incident.text)

    def waiting(self, waits: Sequence[Wait]) -> None:
        now = time.monotonic()
        self._reminded = {wait.what: self._reminded.get(wait.what, -math.inf) for wait in waits}
        for what, seconds in waits:
            if now - self._reminded[what] >= _REMINDER_SECONDS:
                _say(f"Waiting for {what}, for up to {math.ceil(seconds):,} s more")
                self._reminded[what] = now

    def received(self, results: Sequence[Result]) -> None:
        rows = [result for result in results if result.purpose == Purpose.FIRST]
        self._counts.update(row.status for row in rows)
        self._effort_done += sum(
            estimated_seconds(r.entry.case, self._kind) for r in rows if r.fingerprint
        )
        now, done, planned = time.monotonic(), self._counts.total(), self._run.planned_rows
        counts = "".join(f", {self._counts[s]:,} {s}" for s in Status if s in self._counts)
        text = f"{done:,}/{planned:,}{counts}"
        if done == planned:
            text += f"; took {timedelta(seconds=round(now - self._began))}"
        elif self._effort_done and not self._reminded:
            left = (now - self._began) * max(0, self._effort / self._effort_done - 1)
            text += f"; about {timedelta(seconds=round(left))} left"
        self._bar.update(
            self._task, total=self._effort, completed=self._effort_done, description=text
        )
        if (
            self._bar.disable
            and rows
            and (done == planned or now - self._last_line >= _LINE_SECONDS)
        ):
            _say(text)
            self._last_line = now


@contextmanager
def progress() -> Iterator[Reporter]:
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


def _say_stacks(fingerprints: Sequence[Fingerprint]) -> None:
    stacks = Counter(
        (each.environment, each.library.title, each.device.device_name, each.device.driver_version)
        for each in fingerprints
    )
    for (environment, library, device, driver), count in stacks.items():
        _say(f"  {environment}: {library} on {count} x {device}, driver {driver}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
