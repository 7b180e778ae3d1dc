"""Reads the results and makes the comparisons that the status and the dashboard need.

The titles of a comparison's sides determine the file name of its page. If their wording changes,
existing links to those pages break.
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import STACK_KEY, Side
from farm.analysis.history.outlier_devices import DeviceReport, survey_burn_in
from farm.analysis.history.version_changes import VersionChange
from farm.analysis.history.versions import RunStack
from farm.analysis.overview.review import ComparisonKind, ReviewedComparison
from farm.analysis.tracking.baselines import LeftOut
from farm.analysis.tracking.observations import OBSERVED_COLUMNS, JobResults
from farm.analysis.tracking.problems import PROBLEM_COLUMNS
from farm.analysis.tracking.timelines import governing_runs, has_ended, role_of
from farm.model.errors import UserError
from farm.model.run.manifest import Manifest, criteria_of, known_issues_of
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.selector import Selection
from farm.workflows._load.burn_in import burn_in_rows
from farm.workflows._load.history_table import run_batches
from farm.workflows._load.read_side import load_side
from farm.workflows._load.run_comparisons import compare_run, load_baseline
from farm.workflows._load.run_selection import runs_to_read
from farm.workflows.compare import compare

__all__ = ["StoredEvidence", "named_comparison"]


def named_comparison(store: Store, base: str, candidate: str) -> ReviewedComparison:
    """Compare two selectors, as `farm compare` does."""
    details = compare(base, candidate, store=store.root)
    return ReviewedComparison(
        ComparisonKind.NAMED, base, candidate, details.candidate.runs[0], _without_rows(details)
    )


def _job_comparisons(
    store: Store, run: Manifest, all_runs: Sequence[Manifest]
) -> list[ReviewedComparison]:
    """Repeat the comparisons that the run's submitter made.

    Raises UserError if the run's baseline is no longer in the store.
    """
    comparisons = []
    for details in compare_run(store, run, load_baseline(store, run, all_runs)):
        base, candidate = (
            side.selector.removeprefix("environment=").replace(",", ", ")
            for side in (details.base, details.candidate)
        )
        kind = ComparisonKind.CANARY if details.of_canary else ComparisonKind.ENVIRONMENTS
        if details.base.runs[-1].run_id != run.run_id:
            kind = ComparisonKind.BASELINE
            base, candidate = _runs_title(details.base.runs), _runs_title([run])
        comparisons.append(ReviewedComparison(kind, base, candidate, run, _without_rows(details)))
    return comparisons


class StoredEvidence:
    """The `Evidence` of a store. Everything is read at most once."""

    def __init__(
        self, store: Store, runs: Sequence[Manifest], all_runs: Sequence[Manifest]
    ) -> None:
        """`runs` are those to track. A baseline may be any of `all_runs`."""
        self._store, self._runs, self._all_runs = store, runs, all_runs
        self._results: dict[str, JobResults] = {}
        self._rows: dict[str, pd.DataFrame] = {}
        self._burn_ins: dict[str, list[DeviceReport]] = {}
        self.comparisons: dict[str, list[ReviewedComparison]] = {}
        """The requested comparisons that were made so far, by the id of their run."""
        self.errors: dict[str, UserError] = {}
        """Why a run's comparisons could not be made, by its id."""

    def results(self, job: str) -> JobResults:
        if job not in self._results:
            batches = run_batches(self._submits(job))
            rows = (read_rows(self._store, each, OBSERVED_COLUMNS) for each in batches)
            self._results[job] = JobResults(rows)
        return self._results[job]

    def rows(self, run: Manifest) -> pd.DataFrame:
        if run.run_id not in self._rows:
            self._rows[run.run_id] = read_rows(self._store, [run.run_id], PROBLEM_COLUMNS)
        return self._rows[run.run_id]

    def burn_in(self, run: Manifest) -> list[DeviceReport]:
        if run.run_id not in self._burn_ins:
            self._burn_ins[run.run_id] = survey_burn_in(burn_in_rows(self._store, run), run)
        return self._burn_ins[run.run_id]

    def is_damaged(self, run: Manifest) -> bool:
        return any(part.parent.name == run.run_id for part in self._store.damaged)

    def requested(self, run: Manifest) -> list[ReviewedComparison]:
        """Repeat the run's comparisons. Until it has ended, they would show mere suspects."""
        if run.run_id not in self.comparisons:
            self.comparisons[run.run_id] = []
            try:
                if has_ended(run):
                    self.comparisons[run.run_id] = _job_comparisons(
                        self._store, run, self._all_runs
                    )
            except UserError as error:
                self.errors[run.run_id] = error
        return self.comparisons[run.run_id]

    def compare(
        self, kind: ComparisonKind, change: VersionChange, among: int, left_out: LeftOut
    ) -> ReviewedComparison:
        """Compare the sides of a change, with the rules of the job's newest unfiltered submit."""
        first_old, first_new = change.before[0], change.after[0]
        base, candidate = _runs_title([first_old.run]), _runs_title([first_new.run])
        if kind == ComparisonKind.VERSIONS:
            base = first_old.version.title_versus(first_new.version)
            candidate = first_new.version.title_versus(first_old.version)
        elif role := role_of(first_new):
            base, candidate = (f"{title}, {role}" for title in (base, candidate))
        old = _without(_load_stacks(self._store, base, change.before), left_out)
        new = _without_removed_cases(_load_stacks(self._store, candidate, change.after))
        newest = governing_runs(self._submits(first_new.run.job))[:1]
        # A job's `max_inconclusive` and `max_limit` apply only to the comparisons that it requests.
        criteria = replace(criteria_of(newest), max_inconclusive=1.0, max_limit=None)
        details = compare_sides(
            *(old, _without(new, left_out), criteria, known_issues_of(newest)),
            partial=new.runs[-1].state == "complete",
            among=among,
        )
        return ReviewedComparison(kind, base, candidate, first_new.run, _without_rows(details))

    def _submits(self, job: str) -> list[Manifest]:
        return [run for run in self._runs if (run.job, run.command) == (job, "submit")]


def _without(side: Side, left_out: LeftOut) -> Side:
    keys = [(*stack, case) for stack, cases in left_out.items() for case in cases]
    if not keys:
        return side
    is_left_out = pd.MultiIndex.from_frame(side.rows[[*STACK_KEY, "case_id"]]).isin(keys)
    return replace(side, rows=side.rows[~is_left_out])


def _without_removed_cases(side: Side) -> Side:
    """Leave out cases that were removed from the job, so that they do not count against a version.

    A case was removed if it is in neither the last complete and unfiltered run nor a later run.
    """
    complete = [position for position, run in enumerate(side.runs) if run.whole]
    if not complete or not complete[-1]:
        return side
    rows = side.rows
    newest = rows["run_id"].isin([run.run_id for run in side.runs[complete[-1] :]])
    kept = newest.groupby(rows["case_id"]).transform("any")
    return side if kept.all() else replace(side, rows=rows[kept])


def _load_stacks(store: Store, title: str, stacks: Sequence[RunStack]) -> Side:
    """Load the newest few stacks of each SKU as one side of a comparison."""
    keys = []
    for sku in {stack.sku for stack in stacks}:
        sku_stacks = [stack for stack in stacks if stack.sku == sku]
        run_ids = runs_to_read([stack.run for stack in sku_stacks])
        keys += [stack.key for stack in sku_stacks if stack.run.run_id in run_ids]
    runs = {stack.run.run_id: stack.run for stack in stacks if stack.key in keys}
    side = load_side(store, title, Selection(list(runs.values()), {}))
    if (
        set(side.stacks[STACK_KEY].itertuples(index=False)) <= set(keys)
        and not side.rows["device_name"].hasnans
    ):
        return side
    return side.only(
        lambda rows: pd.Series(rows.set_index(STACK_KEY).index.isin(keys), rows.index), title
    )


def _runs_title(runs: Sequence[Manifest]) -> str:
    more = f" and {len(runs) - 1} before" if runs[1:] else ""
    return f"run {runs[-1].run_id}{more}"


def _without_rows(comparison: Comparison) -> Comparison:
    """Drop the sides' rows to save memory. There may be dozens of sides, of up to six runs each."""
    base, candidate = (
        replace(side, rows=pd.DataFrame(), setups=pd.DataFrame(), remeasured=None)
        for side in (comparison.base, comparison.candidate)
    )
    return replace(comparison, base=base, candidate=candidate)
