"""Going through a store for all that a dashboard shows."""

from collections.abc import Iterator, Sequence

import pandas as pd

from farm.analysis.history.events import History, trace_history
from farm.analysis.history.outlier_devices import FLEET_COLUMNS, survey_fleet
from farm.analysis.history.table import HistoryTable
from farm.analysis.history.versions import RunStack, run_stacks
from farm.analysis.known_issues import ISSUE_COLUMNS
from farm.analysis.overview.review import Review, ReviewedComparison, RunReview
from farm.analysis.overview.status import current_runs
from farm.analysis.overview.version_grid import shown_stacks
from farm.analysis.run.correctness import CORRECTNESS_COLUMNS
from farm.analysis.run.device_activity import ACTIVITY_COLUMNS, SETUP_FIELDS
from farm.analysis.run.summary import SUMMARY_COLUMNS, in_suite_order, summarize
from farm.analysis.run.throughput import THROUGHPUT_COLUMNS
from farm.analysis.run.tuning import TUNING_COLUMNS
from farm.analysis.run.variants import AGREEMENT_COLUMNS
from farm.model.errors import UserError
from farm.model.run.manifest import Manifest, criteria_of
from farm.spec.values import SPELLINGS
from farm.store.lease import with_current_state
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows, read_timed_rows
from farm.store.selector import Selection, select
from farm.workflows._load.dashboard_comparisons import named_pair, own_pairs, unasked_pairs
from farm.workflows._load.history_table import load_history_table
from farm.workflows._load.sides import stacks_of
from farm.workflows._run.outcome import Run
from farm.workflows.trends import SURVEYED_RUNS

__all__ = ["review_store"]

# Each is judged again and gets three pages, which takes a second at 10,000 cases.
_RECENT_RUNS, _RECENT_LARGE_RUNS, _LARGE_RUN_ROWS = 5, 3, 5_000

_RUN_COLUMNS = list(
    {
        *(*SUMMARY_COLUMNS, *ISSUE_COLUMNS, *AGREEMENT_COLUMNS, *TUNING_COLUMNS, *FLEET_COLUMNS),
        *(*CORRECTNESS_COLUMNS, *THROUGHPUT_COLUMNS, *ACTIVITY_COLUMNS),
    }
)


def review_store(
    store: Store, selector: str | None, named: Sequence[tuple[str, str]], most_runs: int
) -> Review:
    """The selector picks the runs to judge, and earlier runs of their jobs come along.

    Runs are taken whole, so that no filter sways a verdict.
    """
    every = [with_current_state(store, run) for run in list_runs(store)]
    if selector is None:
        # A bisection runs bad versions on purpose.
        chosen = [run for run in every if run.command != "bisect"] or every
    else:
        chosen = select(store, selector, runs=every, spellings=SPELLINGS).runs
    every = _among(every, [*chosen, *(run for run in every if run.command != "bisect")])
    pairs = [named_pair(store, *each) for each in named]
    last = {run.job: run.started_at for run in chosen}
    so_far = [run for run in every if run.job in last and run.started_at <= last[run.job]]
    standing = current_runs(chosen)
    runs = _among(every, [*so_far[-most_runs:], *standing])

    places = run_stacks(every)
    speaking = shown_stacks(_places_in(places, runs))
    wanted = _among(runs, [*_recent(runs), *standing, *(each.run for each in speaking)])
    detailed = {run.run_id: _review_run(store, run, every, runs) for run in wanted}
    pairs += [pair for each in detailed.values() for pair in each.pairs]
    pairs += unasked_pairs(store, _places_in(places, so_far), speaking, standing)

    read = _among(every, [*runs, *_compared_runs(pairs)])
    history_table = load_history_table(store, read)
    return Review(
        runs,
        _places_in(places, read),
        [detailed[run.run_id] for run in standing],
        detailed,
        pairs,
        list(_histories(runs, history_table)),
        history_table,
    )


def _recent(runs: list[Manifest]) -> list[Manifest]:
    large = any(run.planned_rows > _LARGE_RUN_ROWS for run in runs[-_RECENT_RUNS:])
    return runs[-(_RECENT_LARGE_RUNS if large else _RECENT_RUNS) :]


def _review_run(
    store: Store, run: Manifest, every: list[Manifest], shown: list[Manifest]
) -> RunReview:
    rows, setups = read_timed_rows(store, [run.run_id], _RUN_COLUMNS, {}, SETUP_FIELDS)
    rows = in_suite_order(rows, run.suites)
    summary = summarize(rows, run.planned_rows - len(rows), run.known_issues)
    remarks = ["It is still going."] if run.state == "running" else []
    remarks += [f"It ended early: {run.stopped_by}."] if run.stopped_by else []
    remarks += [
        f"Its {part.name} is damaged." for part in store.damaged if part.parent.name == run.run_id
    ]
    try:
        pairs = own_pairs(store, run, every)
    except UserError as error:
        pairs = []
        remarks.append(f"Its baseline cannot be had: {error}.")
    comparisons = [pair.comparison for pair in pairs]
    decision = Run(run.run_id, store, summary, " ".join(remarks) or None, comparisons).decision

    # In one run, a SKU's cards share its cases out and have few in common.
    of_job = [each for each in shown if each.job == run.job]
    surveyed = of_job[-SURVEYED_RUNS:] if run is of_job[-1] else [run]
    earlier = read_rows(store, [each.run_id for each in surveyed[:-1]], FLEET_COLUMNS)
    cards = survey_fleet(
        pd.concat([earlier, rows[earlier.columns]], ignore_index=True), run.criteria
    )
    return RunReview(run, decision, summary, pairs, remarks, rows, setups, cards, len(surveyed))


def _histories(runs: list[Manifest], history_table: HistoryTable) -> Iterator[History]:
    for job in dict.fromkeys(run.job for run in runs):
        own = Selection([run for run in runs if run.job == job], {})
        rows = history_table.rows[
            history_table.rows["run_id"].isin(own.run_ids) & history_table.rows["time_us"].notna()
        ]
        stacks = stacks_of(own, own.runs)
        yield trace_history(own.runs, rows, stacks, criteria_of(own.runs), history_table.cases)


def _compared_runs(pairs: Sequence[ReviewedComparison]) -> list[Manifest]:
    sides = (side for pair in pairs for side in (pair.comparison.base, pair.comparison.candidate))
    return [run for side in sides for run in side.runs]


def _places_in(places: list[RunStack], runs: Sequence[Manifest]) -> list[RunStack]:
    ids = {run.run_id for run in runs}
    return [place for place in places if place.run.run_id in ids]


def _among(runs: list[Manifest], wanted: Sequence[Manifest]) -> list[Manifest]:
    ids = {run.run_id for run in wanted}
    return [run for run in runs if run.run_id in ids]
