"""The comparisons that a dashboard offers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import pandas as pd

from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import STACK_KEY, Side
from farm.analysis.history.version_changes import VersionChange, run_changes, version_changes
from farm.analysis.history.versions import RunStack
from farm.analysis.overview.review import ComparisonKind, ReviewedComparison
from farm.model.run.manifest import Manifest, criteria_of, known_issues_of
from farm.store.location import Store
from farm.store.selector import Selection
from farm.workflows._load.run_comparisons import compare_run, load_baseline
from farm.workflows._load.sides import load_side, worth_reading
from farm.workflows.compare import compare

__all__ = ["named_pair", "own_pairs", "unasked_pairs"]


def named_pair(store: Store, base: str, candidate: str) -> ReviewedComparison:
    found = compare(base, candidate, store=store.root)
    return ReviewedComparison(
        ComparisonKind.NAMED, base, candidate, found.candidate.runs[0], _without_rows(found)
    )


def own_pairs(store: Store, run: Manifest, every: Sequence[Manifest]) -> list[ReviewedComparison]:
    """Those that its submitter made. Raises UserError if its baseline is no longer there."""
    pairs = []
    for found in compare_run(store, run, load_baseline(store, run, every)):
        base, candidate = (
            side.selector.removeprefix("environment=").replace(",", ", ")
            for side in (found.base, found.candidate)
        )
        occasion = ComparisonKind.CANARY if found.of_canary else ComparisonKind.ENVIRONMENTS
        if found.base.runs[-1].run_id != run.run_id:
            occasion, base, candidate = (
                ComparisonKind.BASELINE,
                _title(found.base.runs),
                _title([run]),
            )
        pairs.append(ReviewedComparison(occasion, base, candidate, run, _without_rows(found)))
    return pairs


def unasked_pairs(
    store: Store,
    places: Sequence[RunStack],
    speaking: Sequence[RunStack],
    standing: Sequence[Manifest],
) -> Iterator[ReviewedComparison]:
    """The steps to the versions in sight and to the standing runs."""
    in_sight = {place.key for place in speaking}
    steps = [s for s in version_changes(places) if any(place.key in in_sight for place in s.after)]
    yield from _of_versions(store, steps)
    for run in standing:
        for steps in run_changes(places, run):
            yield from _of_runs(store, run, steps)


def _of_versions(store: Store, steps: Sequence[VersionChange]) -> Iterator[ReviewedComparison]:
    """One that is no worse than a bad version is also held against the last good one."""
    # By the key of a place that has regressed: against which places, and since when.
    good: dict[object, tuple[list[RunStack], Manifest]] = {}
    for step in steps:
        yield (pair := _of_step(store, ComparisonKind.VERSIONS, step))
        last = {place.sku: place.key for place in step.before}
        for sku, key in last.items():
            own, regressed = step.on({sku}), sku in pair.regressed
            before, since = good.get(key, (own.before, pair.since))
            if not regressed and key in good:
                again = _of_step(store, ComparisonKind.VERSIONS, VersionChange(before, own.after))
                if regressed := bool(again.regressed):
                    yield replace(again, since=since)
            if regressed:
                good |= {place.key: (before, since) for place in own.after}


def _of_runs(
    store: Store, run: Manifest, steps: Sequence[VersionChange]
) -> Iterator[ReviewedComparison]:
    """A second bad run is no worse than the first, and must not clear it."""

    @cache
    def back(place: int) -> ReviewedComparison:
        return _of_step(store, ComparisonKind.RUNS, steps[place], among=len(steps) if place else 1)

    if run.baseline is None:
        yield back(0)
    if not steps[1:] or not (worse := back(len(steps) - 1).regressed):
        return
    told = back(0).regressed
    for place in range(1, len(steps)):
        if worse <= told:
            return
        if untold := back(place).regressed - told:
            told = told | untold
            yield replace(back(place), since=steps[place - 1].before[0].run)


def _of_step(
    store: Store, occasion: ComparisonKind, step: VersionChange, among: int = 1
) -> ReviewedComparison:
    first, last = step.before[0], step.after[0]
    base, candidate = _title([first.run]), _title([last.run])
    if occasion == ComparisonKind.VERSIONS:
        base = first.version.apart_from(last.version)
        candidate = last.version.apart_from(first.version)
    old, new = _side(store, base, step.before), _as_it_is_now(_side(store, candidate, step.after))
    # A job's limit on what stays inconclusive is for the comparisons that it asks for.
    criteria = replace(criteria_of(new.runs), max_inconclusive=1.0)
    partial = new.runs[-1].state == "complete"
    found = compare_sides(
        old, new, criteria, known_issues_of(new.runs), partial=partial, among=among
    )
    return ReviewedComparison(occasion, base, candidate, last.run, _without_rows(found))


def _as_it_is_now(side: Side) -> Side:
    """Without the cases that the job has lost since, which are no fault of the version's."""
    whole = [place for place, run in enumerate(side.runs) if run.whole]
    if not whole or not whole[-1]:
        return side
    rows = side.rows
    newest = rows["run_id"].isin([run.run_id for run in side.runs[whole[-1] :]])
    kept = newest.groupby(rows["case_id"]).transform("any")
    return side if kept.all() else replace(side, rows=rows[kept])


def _side(store: Store, title: str, places: Sequence[RunStack]) -> Side:
    kept = []
    for sku in {place.sku for place in places}:
        own = [place for place in places if place.sku == sku]
        ids = worth_reading([place.run for place in own])
        kept += [place.key for place in own if place.run.run_id in ids]
    runs = {place.run.run_id: place.run for place in places if place.key in kept}
    side = load_side(store, title, Selection(list(runs.values()), {}))
    return side.only(
        lambda rows: pd.Series(rows.set_index(STACK_KEY).index.isin(kept), rows.index), title
    )


def _title(runs: Sequence[Manifest]) -> str:
    more = f" and {len(runs) - 1} before" if runs[1:] else ""
    return f"run {runs[-1].run_id}{more}"


def _without_rows(found: Comparison) -> Comparison:
    """A side holds up to six runs, and there may be dozens of sides."""
    base, candidate = (
        replace(side, rows=pd.DataFrame(), setups=pd.DataFrame())
        for side in (found.base, found.candidate)
    )
    return replace(found, base=base, candidate=candidate)
