"""Chooses baselines for the comparisons that the dashboard makes automatically.

Each version is compared with the one that it replaced, and each current run is compared with
earlier runs on the same version.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from farm.analysis.history.versions import RunStack
from farm.model.run.manifest import Manifest

__all__ = ["VersionChange", "run_changes", "version_changes"]

# A slowdown that came without a new version is reported for this many runs. After that, the slower
# time counts as normal.
_MAX_EARLIER_RUNS = 5

_START_TIME = attrgetter("run.started_at")


class VersionChange(NamedTuple):
    """The two sides of an automatic comparison. Both have the same SKUs, and are oldest first."""

    before: list[RunStack]
    after: list[RunStack]

    def for_skus(self, skus: Collection[str]) -> "VersionChange":
        """Return the part of the change that is on these SKUs."""
        return VersionChange(*([stack for stack in side if stack.sku in skus] for side in self))


def version_changes(stacks: Sequence[RunStack]) -> list[VersionChange]:
    """Pair each version with the one that was in use when it first appeared, oldest first.

    A rollback to an earlier version therefore does not start a new comparison. SKUs that went from
    the same old version to the same new version share one change.
    """
    changes: defaultdict[object, VersionChange] = defaultdict(lambda: VersionChange([], []))
    for (job, _, *mode), timeline in _timelines(stacks).items():
        for version in dict.fromkeys(stack.version for stack in timeline):
            after = [stack for stack in timeline if stack.version == version]
            first_used = _START_TIME(_prefer_complete_runs(after)[0])
            earlier = [
                stack
                for stack in timeline
                if _START_TIME(stack) < first_used and stack.version != version
            ]
            if earlier:
                old_version = _prefer_complete_runs(earlier)[-1].version
                change = changes[job, *mode, old_version, version]
                change.before.extend(stack for stack in earlier if stack.version == old_version)
                change.after.extend(after)
    with_sorted_sides = (
        VersionChange(*(sorted(side, key=_START_TIME) for side in change))
        for change in changes.values()
    )
    return sorted(with_sorted_sides, key=lambda change: _START_TIME(change.after[0]))


def run_changes(stacks: Sequence[RunStack], run: Manifest) -> list[list[VersionChange]]:
    """Pair the run with each of the last few complete and unfiltered runs on the same version.

    The result has one list for each group of SKUs that have the same earlier runs. In each list,
    the newest of those runs comes first.
    """
    groups: dict[object, list[VersionChange]] = {}
    up_to_run = [stack for stack in stacks if _START_TIME(stack) <= run.started_at]
    for *earlier, last in _timelines(up_to_run).values():
        usable = [
            each for each in reversed(earlier) if each.run.whole and each.version == last.version
        ]
        if (baselines := usable[:_MAX_EARLIER_RUNS]) and last.run.run_id == run.run_id:
            run_ids = tuple(baseline.run.run_id for baseline in baselines)
            changes = groups.setdefault(run_ids, [VersionChange([], []) for _ in baselines])
            for change, baseline in zip(changes, baselines, strict=True):
                change.before.append(baseline)
                change.after.append(last)
    return list(groups.values())


def _prefer_complete_runs(stacks: list[RunStack]) -> list[RunStack]:
    """Return the stacks of complete and unfiltered runs, or all the stacks if there are none.

    Trying a few cases on a version does not make it the version in use.
    """
    return [stack for stack in stacks if stack.run.whole] or stacks


def _timelines(stacks: Sequence[RunStack]) -> dict[tuple[str, str, str, int], list[RunStack]]:
    """Group the stacks of each submit's first environment by job, SKU and timing mode.

    Other environments and canaries are left out, because they are compared within their own run.
    """
    timelines = defaultdict(list)
    for stack in stacks:
        run = stack.run
        is_trial = stack.canary or stack.environment != run.environments[0]
        if run.command == "submit" and not is_trial:
            timelines[run.job, stack.sku, run.settings.cache, stack.method_version].append(stack)
    return timelines
