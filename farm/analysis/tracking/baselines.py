"""Makes the comparisons that nobody requested: with earlier runs, and with the previous version."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Protocol

import pandas as pd

from farm.analysis.history.outlier_devices import DeviceReport
from farm.analysis.history.version_changes import VersionChange, version_changes
from farm.analysis.history.versions import RunStack
from farm.analysis.overview.review import ComparisonKind, ReviewedComparison
from farm.analysis.tracking.observations import JobResults
from farm.analysis.tracking.series import POOLED_RUNS
from farm.analysis.tracking.timelines import has_ended, role_of
from farm.model.run.manifest import Manifest

__all__ = ["Baselines", "Evidence", "LeftOut"]

# The ids of the cases that a comparison leaves out of some stacks, by `RunStack.key`.
LeftOut = Mapping[tuple[str, ...], set[str]]


class Evidence(Protocol):
    """Reads from a store what tracking needs."""

    def results(self, job: str) -> JobResults:
        """Return the results of all of a job's runs."""

    def rows(self, run: Manifest) -> pd.DataFrame:
        """Return the `PROBLEM_COLUMNS` of a run's rows."""

    def burn_in(self, run: Manifest) -> Sequence[DeviceReport]:
        """Return a report for each device that the run put under sustained load."""

    def is_damaged(self, run: Manifest) -> bool:
        """Return whether any of the run's parts that were read so far is damaged."""

    def requested(self, run: Manifest) -> Sequence[ReviewedComparison]:
        """Return the comparisons that the run's job requested, as far as they can be made."""

    def compare(
        self, kind: ComparisonKind, change: VersionChange, among: int, left_out: LeftOut
    ) -> ReviewedComparison:
        """Compare two sides. `among` comparisons share the allowance for false alarms."""


class Baselines:
    """Chooses the sides of automatic comparisons, and makes each comparison only once."""

    def __init__(
        self,
        stacks: Sequence[RunStack],
        evidence: Evidence,
        unrelated: Callable[[VersionChange], LeftOut],
    ) -> None:
        """`unrelated` returns the results that would blame a version for another change."""
        self._stacks = [s for s in stacks if has_ended(s.run) and s.sku not in s.run.idle_skus]
        self._evidence, self._unrelated = evidence, unrelated
        self._changes = version_changes(self._stacks)
        self._of_change = cache(self._compare_versions)
        self._of_runs: dict[object, ReviewedComparison] = {}
        self.made: list[ReviewedComparison] = []
        """The comparisons that were made so far."""

    def of_version(self, stack: RunStack) -> ReviewedComparison | None:
        """Compare the stack's version with the one that it replaced, if there is one."""
        number = self._change_of(stack)
        return None if number is None else self._of_change(number)

    def introduces_version(self, stack: RunStack) -> bool:
        """Return whether the stack is the first that `of_version` compares on its SKU."""
        number = self._change_of(stack)
        return (
            number is not None and _first_runs(self._changes[number].after, stack.sku)[0] is stack
        )

    def with_previous(self, stack: RunStack) -> ReviewedComparison | None:
        """Compare a stack with the previous complete and unfiltered run on the same version."""
        earlier = [
            each
            for each in self._stacks
            if _mode(each) == _mode(stack)
            and (each.run.whole, each.version) == (True, stack.version)
            and each.run.started_at < stack.run.started_at
        ]
        return self.of_runs(earlier[-1], stack) if earlier else None

    def of_trial(self, stack: RunStack) -> list[ReviewedComparison]:
        """Return the comparisons of a trial with its control, which its run requested."""
        requested = self._evidence.requested(stack.run)
        return [each for each in requested if stack.key in each.candidate_keys]

    def of_runs(self, before: RunStack, after: RunStack, among: int = 1) -> ReviewedComparison:
        """Compare two stacks. The comparison also has the other SKUs that their runs share."""
        key = before.run.run_id, after.run.run_id, role_of(after)
        if key not in self._of_runs:
            old, new = (
                {_mode(each): each for each in self._stacks if each.run is side.run}
                for side in (before, after)
            )
            shared = [mode for mode in new if mode in old and role_of(new[mode]) == role_of(after)]
            change = VersionChange([old[mode] for mode in shared], [new[mode] for mode in shared])
            self._of_runs[key] = self._compare(ComparisonKind.RUNS, change, among, {})
        return self._of_runs[key]

    def _change_of(self, stack: RunStack) -> int | None:
        changes = enumerate(self._changes)
        return next((n for n, each in changes if any(s is stack for s in each.after)), None)

    def _compare_versions(self, number: int) -> ReviewedComparison:
        """Compare the first runs on a version, so that a later change is not blamed on it."""
        before, after = self._changes[number]
        first = {s.key for sku in {s.sku for s in after} for s in _first_runs(after, sku)}
        change = VersionChange(before, [stack for stack in after if stack.key in first])
        return self._compare(ComparisonKind.VERSIONS, change, 1, self._unrelated(change))

    def _compare(
        self, kind: ComparisonKind, change: VersionChange, among: int, left_out: LeftOut
    ) -> ReviewedComparison:
        self.made.append(self._evidence.compare(kind, change, among, left_out))
        return self.made[-1]


def _first_runs(stacks: Sequence[RunStack], sku: str) -> list[RunStack]:
    """Return the first complete and unfiltered runs on a SKU, or else the newest other ones."""
    on_sku = [stack for stack in stacks if stack.sku == sku]
    return [stack for stack in on_sku if stack.run.whole][:POOLED_RUNS] or on_sku[-POOLED_RUNS:]


def _mode(stack: RunStack) -> tuple[object, ...]:
    return stack.run.job, role_of(stack), stack.sku, stack.run.settings.cache, stack.method_version
