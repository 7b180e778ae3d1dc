"""Reads a store, and builds its overall status or the `Review` that a dashboard shows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pandas as pd

from farm.analysis.compare.sku_table import SKU_COLUMNS
from farm.analysis.history.events import History, trace_history
from farm.analysis.history.outlier_devices import (
    FLEET_COLUMNS,
    DeviceReport,
    survey_fleet,
)
from farm.analysis.history.table import HistoryTable
from farm.analysis.history.versions import RunStack, run_stacks
from farm.analysis.known_issues import ISSUE_COLUMNS
from farm.analysis.overview.current import current_runs, last_complete_runs
from farm.analysis.overview.review import Review, ReviewedComparison, RunReview, StackReview
from farm.analysis.overview.status import OverallStatus, Situation, overall_status
from farm.analysis.overview.version_grid import shown_stacks
from farm.analysis.run.correctness import CORRECTNESS_COLUMNS
from farm.analysis.run.device_activity import ACTIVITY_COLUMNS, REPLICATE_FIELDS
from farm.analysis.run.summary import SUMMARY_COLUMNS, in_suite_order, summarize_rows_of
from farm.analysis.run.throughput import THROUGHPUT_COLUMNS
from farm.analysis.run.tuning import TUNING_COLUMNS
from farm.analysis.run.variants import AGREEMENT_COLUMNS
from farm.analysis.tracking.findings import TrackedFinding
from farm.analysis.tracking.issue_states import tracked_issues
from farm.analysis.tracking.schedule import overdue_findings, schedules_of
from farm.analysis.tracking.timelines import role_of
from farm.analysis.tracking.tracker import Tracker
from farm.analysis.tracking.trend import TrendPoint, trend_of
from farm.model.run.manifest import Manifest, criteria_of
from farm.model.run.row_counts import missing_manifest, missing_rows
from farm.spec.values import SPELLINGS
from farm.store.audit import audit_rows, runs_without_manifest
from farm.store.lease import with_current_state
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows, read_timed_rows
from farm.store.selector import Selection, select
from farm.workflows._load.evidence import StoredEvidence, named_comparison
from farm.workflows._load.history_table import load_history_table
from farm.workflows._load.read_side import fingerprints_of
from farm.workflows._run.outcome import Run
from farm.workflows.trends import SURVEYED_RUNS

__all__ = ["StoreReader", "review_store"]

# Each recent run is judged again and gets three pages, which takes a second per 10,000 cases. So
# fewer runs count as recent if any of them is large.
_RECENT_RUNS, _RECENT_LARGE_RUNS, _LARGE_RUN_ROWS = 5, 3, 5_000

_RUN_COLUMNS = list(
    {
        *(*SUMMARY_COLUMNS, *ISSUE_COLUMNS, *AGREEMENT_COLUMNS, *TUNING_COLUMNS, *FLEET_COLUMNS),
        *(*CORRECTNESS_COLUMNS, *THROUGHPUT_COLUMNS, *ACTIVITY_COLUMNS, *SKU_COLUMNS),
    }
)


class StoreReader:
    """The runs that a selector chooses, together with the earlier runs of their jobs.

    All rows of a chosen run are used, so that a selector cannot hide a failure.
    """

    def __init__(self, store: Store, selector: str | None, most_runs: int = 100) -> None:
        """`most_runs` limits the histories that are shown. Problems are tracked in all runs."""
        self._store = store
        all_runs = [with_current_state(store, run) for run in list_runs(store)]
        if selector is None:
            # A bisection runs bad versions on purpose.
            selected = [run for run in all_runs if run.command != "bisect"] or all_runs
        else:
            selected = select(store, selector, runs=all_runs, spellings=SPELLINGS).runs
        self._all_runs = _keep(
            all_runs, [*selected, *(r for r in all_runs if r.command != "bisect")]
        )
        last_start = {run.job: run.started_at for run in selected}
        self.runs = [
            run
            for run in self._all_runs
            if run.job in last_start and run.started_at <= last_start[run.job]
        ]
        # A selector of older runs asks how things stood then, when nothing was overdue yet.
        selected_ids = {run.run_id for run in selected}
        self._schedules = [
            each for each in schedules_of(self._all_runs) if each.runs[-1].run_id in selected_ids
        ]
        self._current = current_runs(selected, {each.runs[-1].run_id for each in self._schedules})
        self._shown_runs = _keep(self.runs, [*self.runs[-most_runs:], *self._current])
        self._stacks = run_stacks(self._all_runs)
        self._evidence = StoredEvidence(store, self.runs, self._all_runs)
        self.tracker = Tracker(_stacks_in(self._stacks, self.runs), self._evidence)
        self._run_reviews: dict[str, RunReview] = {}

    def status(
        self,
        named: Sequence[ReviewedComparison] = (),
        now: datetime | None = None,
        fixed_after: datetime | None = None,
    ) -> OverallStatus:
        """Return the overall status. `overall_status` describes `fixed_after`."""
        covered = {(run.job, sku) for run in self._current for sku in run.skus}
        last_runs = last_complete_runs(self._shown_runs)
        stale = _keep(self.runs, [run for key, run in last_runs.items() if key not in covered])
        situation = Situation(
            self.runs,
            list(map(self._review_of, self._current)),
            list(map(self._review_of, stale)),
            named,
            overdue_findings(self._schedules, now or datetime.now(UTC)),
            [f"The {missing_manifest(run_id)}." for run_id in runs_without_manifest(self._store)],
            self.tracker,
        )
        return overall_status(situation, fixed_after)

    def review(
        self, selector_pairs: Sequence[tuple[str, str]] = (), now: datetime | None = None
    ) -> Review:
        """Return everything that a dashboard shows.

        `selector_pairs` has the baseline and the candidate of each additional comparison.
        """
        runs, tracker = self._shown_runs, self.tracker
        named = [named_comparison(self._store, *each) for each in selector_pairs]
        status, shown = self.status(named, now), shown_stacks(_stacks_in(self._stacks, runs))
        findings = [*status.findings, *status.waived]
        linked = [*(each.run for each in shown), *(each.run for each in findings)]
        with_pages = _keep(runs, [*_recent_runs(runs), *self._current, *linked])
        loaded = self._runs_to_load(named)
        with ThreadPoolExecutor(1) as executor:
            # Reading releases the GIL, so it overlaps with the comparisons. A Store is not shared.
            loading = executor.submit(load_history_table, Store(self._store.root), loaded)
            run_reviews = {run.run_id: self._review_of(run) for run in with_pages}
            stack_reviews = {stack.key: self._stack_review(stack, findings) for stack in shown}
            issues = tracked_issues(tracker, self.runs)
        to_load, history_table = self._runs_to_load(named), loading.result()
        if len(to_load) > len(loaded):
            history_table = load_history_table(self._store, to_load)
        return Review(
            runs,
            _stacks_in(self._stacks, to_load),
            list(map(self._review_of, self._current)),
            run_reviews,
            self._comparisons(named),
            list(_histories(runs, history_table)),
            history_table,
            status,
            stack_reviews,
            list(self._trends()),
            issues,
        )

    def _comparisons(self, named: Sequence[ReviewedComparison]) -> list[ReviewedComparison]:
        """Return the named comparisons, and then all that were made so far, oldest first."""
        requested = (each for of_run in self._evidence.comparisons.values() for each in of_run)
        made = [*requested, *self.tracker.baselines.made]
        return [*named, *sorted(made, key=lambda each: each.since.started_at)]

    def _runs_to_load(self, named: Sequence[ReviewedComparison]) -> list[Manifest]:
        compared = _compared_runs(self._comparisons(named))
        return _keep(self._all_runs, [*self._shown_runs, *compared])

    def _stack_review(self, stack: RunStack, findings: Sequence[TrackedFinding]) -> StackReview:
        place = stack.run.run_id, role_of(stack), stack.sku
        of_findings = [
            each
            for finding in findings
            for each in finding.problems
            if (each.run.run_id, each.role, each.sku) == place and not each.fixed
        ]
        problems = [*self.tracker.problems_in(stack), *of_findings]
        return StackReview(problems, self.tracker.baselines.of_version(stack))

    def _trends(self) -> Iterator[list[TrendPoint]]:
        shown_ids = {run.run_id for run in self._shown_runs}
        tracks = (each for each in self.tracker.tracks if not each.timeline.newest.canary)
        return filter(None, (trend_of(each, shown_ids) for each in tracks))

    def _review_of(self, run: Manifest) -> RunReview:
        if run.run_id not in self._run_reviews:
            review = _review_run(self._store, run, self._evidence, self._shown_runs)
            self._run_reviews[run.run_id] = review
        return self._run_reviews[run.run_id]


def review_store(
    store: Store, selector: str | None, selector_pairs: Sequence[tuple[str, str]], most_runs: int
) -> Review:
    """Return everything that a dashboard shows of the runs that the selector chooses."""
    return StoreReader(store, selector, most_runs).review(selector_pairs)


def _recent_runs(runs: list[Manifest]) -> list[Manifest]:
    large = any(run.planned_rows > _LARGE_RUN_ROWS for run in runs[-_RECENT_RUNS:])
    return runs[-(_RECENT_LARGE_RUNS if large else _RECENT_RUNS) :]


def _review_run(
    store: Store, run: Manifest, evidence: StoredEvidence, shown_runs: list[Manifest]
) -> RunReview:
    """Judge a run again as its submitter did, and compare its devices with each other."""
    counts = audit_rows(store, [run])
    rows, replicates = read_timed_rows(store, [run.run_id], _RUN_COLUMNS, {}, REPLICATE_FIELDS)
    rows = in_suite_order(rows, run.suites)
    summary = summarize_rows_of(run, rows, missing_rows(counts))
    problems = ["The run is still in progress."] if run.state == "running" else []
    problems += [f"The run ended early: {run.stopped_by}."] if run.stopped_by else []
    problems += [
        f"The run's file {part.name} is damaged."
        for part in store.damaged
        if part.parent.name == run.run_id
    ]
    problems += [f"The {each.problem}." for each in counts if each.duplicates]
    comparisons = evidence.requested(run)
    if error := evidence.errors.get(run.run_id):
        problems.append(f"The run's baseline is not available: {error}.")
    details = [each.details for each in comparisons]
    gap, burn_in = " ".join(problems) or None, evidence.burn_in(run)
    outcome = Run(run.run_id, store, summary, gap, details, burn_in=burn_in)

    # A run divides its cases among the devices of a SKU, so they have few cases in common. For a
    # job's newest run, the survey therefore includes earlier runs.
    job_runs = [each for each in shown_runs if each.job == run.job]
    surveyed = job_runs[-SURVEYED_RUNS:] if run is job_runs[-1] else [run]

    def survey() -> Sequence[DeviceReport]:
        earlier = read_rows(store, [each.run_id for each in surveyed[:-1]], FLEET_COLUMNS)
        return survey_fleet(
            pd.concat([earlier, rows[earlier.columns]], ignore_index=True), run.criteria
        )

    return RunReview(
        *(run, outcome.decision, summary, comparisons, problems, rows, replicates),
        *(survey, len(surveyed)),
    )


def _histories(runs: list[Manifest], table: HistoryTable) -> Iterator[History]:
    """Yield the history of each job."""
    for job in dict.fromkeys(run.job for run in runs):
        selection = Selection([run for run in runs if run.job == job], {})
        rows = table.rows[
            table.rows["run_id"].isin(selection.run_ids) & table.rows["time_us"].notna()
        ]
        fingerprints, criteria = (
            fingerprints_of(selection, selection.runs),
            criteria_of(selection.runs),
        )
        yield trace_history(selection.runs, rows, fingerprints, criteria, table.cases)


def _compared_runs(comparisons: Sequence[ReviewedComparison]) -> list[Manifest]:
    sides = (side for each in comparisons for side in (each.details.base, each.details.candidate))
    return [run for side in sides for run in side.runs]


def _stacks_in(stacks: list[RunStack], runs: Sequence[Manifest]) -> list[RunStack]:
    run_ids = {run.run_id for run in runs}
    return [stack for stack in stacks if stack.run.run_id in run_ids]


def _keep(runs: list[Manifest], wanted: Sequence[Manifest]) -> list[Manifest]:
    """Return the wanted runs, without duplicates and in the order of `runs`."""
    run_ids = {run.run_id for run in wanted}
    return [run for run in runs if run.run_id in run_ids]
