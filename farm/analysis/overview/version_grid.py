"""How each SKU stands on each version."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from farm.analysis.compare.side import STACK_KEY
from farm.analysis.history.versions import RunStack, VersionLabel
from farm.analysis.overview.review import (
    ComparisonKind,
    Review,
    ReviewedComparison,
    RunReview,
    State,
)
from farm.model.rules.decision import decide
from farm.model.run.manifest import Manifest
from farm.model.text import counted

__all__ = ["Cell", "Grid", "grids_of", "shown_stacks"]

# Of one job. Each costs a comparison, and more would not fit a window.
_MOST_VERSIONS = 5


class Cell(NamedTuple):
    state: State
    words: str
    run: Manifest
    """Where its state was seen, or for a SKU that was not run, the version's newest run."""
    pair: ReviewedComparison | None = None


@dataclass(frozen=True)
class Grid:
    job: str
    versions: list[VersionLabel]
    """In the order in which they came."""
    cells: dict[str, list[Cell]]
    """By SKU, one for each version."""
    older: int
    """Versions that are left out."""


def shown_stacks(places: Sequence[RunStack]) -> list[RunStack]:
    """Each cell's newest run, and its newest whole one: a few cases must not hide the rest.

    Nor must one timing mode hide the other.
    """
    shown, newest = _newest_versions(places), {}
    for place in places:
        if place.version in shown[place.run.job]:
            for whole in {False, place.run.whole}:
                newest[_cell(place), place.run.settings.cache, whole] = place.run.run_id
    speaking = {(cell, run_id) for (cell, *_), run_id in newest.items()}
    return [place for place in places if (_cell(place), place.run.run_id) in speaking]


def grids_of(review: Review) -> list[Grid]:
    """The job that ran last comes first."""
    ids = {run.run_id for run in review.runs}
    places = [place for place in review.places if place.run.run_id in ids]
    shown, speaking = _newest_versions(places), shown_stacks(places)
    return [
        _grid(review, job, shown[job], [p for p in places if p.run.job == job], speaking)
        for job in dict.fromkeys(place.run.job for place in reversed(places))
    ]


def _grid(
    review: Review,
    job: str,
    shown: set[VersionLabel],
    places: list[RunStack],
    speaking: list[RunStack],
) -> Grid:
    newest = {place.version: place.run for place in places}
    versions = [version for version in newest if version in shown]
    ever_whole = any(place.run.whole for place in places)

    def cell(sku: str, version: VersionLabel) -> Cell:
        own = [place for place in speaking if _cell(place) == (job, sku, version)]
        found = [each for place in reversed(own) for each in _evidence(review, place)]
        absent = Cell(State.NOT_RUN, "", newest[version])
        if own and ever_whole and not any(place.run.whole for place in own):
            found.append(Cell(State.INCOMPLETE, "part of the job", own[-1].run))
        return min(found, key=lambda each: each.state.rank, default=absent)

    skus = sorted({place.sku for place in places if place.version in shown})
    cells = {sku: [cell(sku, version) for version in versions] for sku in skus}
    return Grid(job, versions, cells, len(newest) - len(versions))


def _evidence(review: Review, place: RunStack) -> Iterator[Cell]:
    """Of equally bad ones, the first tells most."""
    for pair in sorted(review.pairs, key=lambda pair: list(ComparisonKind).index(pair.occasion)):
        if pair.occasion != ComparisonKind.NAMED and place.key in pair.places:
            state = pair.states.get(place.sku, State.INCOMPLETE)
            yield Cell(state, _compared(pair, place.sku, state), place.run, pair)
    yield _by_itself(review.detailed[place.run.run_id], place)


def _compared(pair: ReviewedComparison, sku: str, state: State) -> str:
    cases = pair.comparison.cases[pair.comparison.cases["device_name"] == sku]
    if state in (State.REGRESSED, State.FAILS):
        return f"{cases['gates'].sum():,} of {counted(len(cases))}"
    compared = int(cases["both_pass"].sum())
    some = f"{compared:,} of " if compared < len(cases) else ""
    return f"{some}{len(cases):,} compared"


def _by_itself(found: RunReview, place: RunStack) -> Cell:
    rows, failures = (
        each[(each[STACK_KEY] == list(place.key)).all(axis=1)]
        for each in (found.rows, found.summary.failures)
    )
    cases = counted(rows["case_id"].nunique())
    complete = found.summary.complete and not found.remarks
    failing = f"{failures['case_id'].nunique():,} of " if len(failures) else ""
    state = State.of(decide(failed=bool(len(failures)), complete=complete))
    return Cell(state, failing + cases, place.run)


def _cell(place: RunStack) -> tuple[str, str, VersionLabel]:
    return place.run.job, place.sku, place.version


def _newest_versions(places: Sequence[RunStack]) -> dict[str, set[VersionLabel]]:
    """By job. The one that a SKU ran last is kept however many there are."""
    by_job = defaultdict(list)
    for place in reversed(places):
        by_job[place.run.job].append(place)
    found = {}
    for job, own in by_job.items():
        last = {place.sku: place.run.run_id for place in reversed(own)}
        found[job] = {place.version for place in own if place.run.run_id == last[place.sku]}
        found[job].update(list(dict.fromkeys(place.version for place in own))[:_MOST_VERSIONS])
    return found
