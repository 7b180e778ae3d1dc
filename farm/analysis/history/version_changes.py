"""What a job's versions and runs are held against, where no one has said."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from farm.analysis.history.versions import RunStack
from farm.model.run.manifest import Manifest

__all__ = ["VersionChange", "run_changes", "version_changes"]

# For this many runs a slowdown with no new version stands. Then it is the new normal.
_RUNS_BACK = 5

_AGE = attrgetter("run.started_at")


class VersionChange(NamedTuple):
    """Both are oldest first, and have the same SKUs."""

    before: list[RunStack]
    after: list[RunStack]

    def on(self, skus: Collection[str]) -> "VersionChange":
        return VersionChange(*([place for place in side if place.sku in skus] for side in self))


def version_changes(places: Sequence[RunStack]) -> list[VersionChange]:
    """To each version from the one in use when it first came, oldest first.

    So going back to a version is no step. SKUs that made the same step share one.
    """
    steps: defaultdict[object, VersionChange] = defaultdict(lambda: VersionChange([], []))
    for (job, _, *mode), line in _lineages(places).items():
        for version in dict.fromkeys(place.version for place in line):
            after = [place for place in line if place.version == version]
            came = _AGE(_whole_if_any(after)[0])
            if earlier := [p for p in line if _AGE(p) < came and p.version != version]:
                old = _whole_if_any(earlier)[-1].version
                step = steps[job, *mode, old, version]
                step.before.extend(place for place in earlier if place.version == old)
                step.after.extend(after)
    found = (VersionChange(*(sorted(side, key=_AGE) for side in step)) for step in steps.values())
    return sorted(found, key=lambda step: _AGE(step.after[0]))


def run_changes(places: Sequence[RunStack], run: Manifest) -> list[list[VersionChange]]:
    """To this run from each of the last whole ones on its version, the newest first.

    There is one list for SKUs that have those runs in common.
    """
    found: dict[object, list[VersionChange]] = {}
    so_far = [place for place in places if _AGE(place) <= run.started_at]
    for *earlier, last in _lineages(so_far).values():
        whole = [p for p in reversed(earlier) if p.run.whole and p.version == last.version]
        if (bases := whole[:_RUNS_BACK]) and last.run.run_id == run.run_id:
            ids = tuple(base.run.run_id for base in bases)
            steps = found.setdefault(ids, [VersionChange([], []) for _ in bases])
            for step, base in zip(steps, bases, strict=True):
                step.before.append(base)
                step.after.append(last)
    return list(found.values())


def _whole_if_any(places: list[RunStack]) -> list[RunStack]:
    """A few cases that were tried on a version do not make it the one in use."""
    return [place for place in places if place.run.whole] or places


def _lineages(places: Sequence[RunStack]) -> dict[tuple[str, str, str, int], list[RunStack]]:
    """The first environment's, by job, SKU and timing mode.

    Other environments and canaries are trials, which their own run judges.
    """
    lines = defaultdict(list)
    for place in places:
        run = place.run
        trial = place.canary or place.environment != run.environments[0]
        if run.command == "submit" and not trial:
            lines[run.job, place.sku, run.settings.cache, place.method].append(place)
    return lines
