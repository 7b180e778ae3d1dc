"""A run's progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from farm.model.footprint import effort
from farm.model.manifest import Manifest
from farm.model.plan import Plan
from farm.model.result import Result, Status
from farm.model.settings import Environment
from farm.model.spelling import counted
from farm.workflows.observer import Observer

__all__ = ["progress"]

_LINE_SECONDS = 10


class _Reporter(Observer):
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._counts: Counter[Status] = Counter()
        self._effort_done = 0.0

    def loading(self, environments: Sequence[Environment]) -> None:
        if packages := dict.fromkeys(str(each) for one in environments for each in one.packages):
            _say(f"Installing on each node, unless it has them: {', '.join(packages)}")

    def revisiting(self, cases: int, left_out: int) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        beyond = f"; {left_out:,} more do not fit the budget" if left_out else ""
        _say(f"Measuring {counted(cases)} again, in new processes{beyond}")

    def started(self, manifest: Manifest, plan: Plan) -> None:
        _say(f"Run {manifest.run_id}: {manifest.job}, {plan.size:,} cases")
        if plan.kind == "cpu":
            _say("No GPU is in use: these cases run on the CPU.")
        stacks = Counter(
            (each.environment, each.library.title, each.device.device_name)
            for each in manifest.fingerprints
        )
        for (environment, library, device), count in stacks.items():
            _say(f"  {environment}: {library} on {count} x {device}")
        self._kind, self._rows = plan.kind, manifest.planned_rows
        # Cases differ a thousandfold, so the time left goes by their effort, not their number.
        one_pass = sum(effort(entry.case, plan.kind) for entry in plan.entries)
        self._effort = one_pass * len(manifest.environments)
        self._began = self._last_line = time.monotonic()
        self._task = self._bar.add_task("", total=self._effort)
        self._bar.start()

    def received(self, results: Sequence[Result]) -> None:
        self._counts.update(result.status for result in results)
        self._effort_done += sum(
            effort(result.entry.case, self._kind) for result in results if result.fingerprint
        )
        now, done = time.monotonic(), self._counts.total()
        counts = "".join(f", {self._counts[s]:,} {s}" for s in Status if s in self._counts)
        text = f"{done:,}/{self._rows:,}{counts}"
        if done == self._rows:
            text += f"; took {timedelta(seconds=round(now - self._began))}"
        elif self._effort_done:
            left = (now - self._began) * (self._effort / self._effort_done - 1)
            text += f"; about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=self._effort_done, description=text)
        if self._bar.disable and (done == self._rows or now - self._last_line >= _LINE_SECONDS):
            _say(text)
            self._last_line = now


@contextmanager
def progress() -> Iterator[Observer]:
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    )
    try:
        yield _Reporter(bar)
    finally:
        if bar.live.is_started:
            bar.stop()


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
