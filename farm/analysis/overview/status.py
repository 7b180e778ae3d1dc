"""Works out the overall status of the current runs, and the alerts that explain it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.findings import Finding
from farm.analysis.compare.fingerprints import Difference
from farm.analysis.compare.times.limits import limits_of
from farm.analysis.overview.review import (
    ComparisonKind,
    Review,
    ReviewedComparison,
    RunReview,
    State,
    worst,
)
from farm.analysis.region import Region
from farm.model.rules.verdict import Flag
from farm.model.run.manifest import Manifest
from farm.model.text import counted, listed

__all__ = ["Alert", "OverallStatus", "current_runs", "overall_status"]

# Runs that started within this time of the newest run are judged together, because one night can
# have runs of several jobs and SKUs.
_CURRENT_WINDOW = timedelta(hours=24)

_MAX_HEADLINE_SKUS = 3


@dataclass(frozen=True)
class Alert:
    """One entry under "Worst findings": a comparison's finding, or a group of a run's failures."""

    state: State
    what: str
    where: str
    why: str
    sku: str
    environment: str
    case_ids: list[str]
    """The affected cases, worst first."""
    run: Manifest
    since: Manifest
    """The run in which the problem began."""
    comparison: ReviewedComparison | None = None
    finding: Finding | None = None

    @property
    def differences(self) -> list[Difference] | None:
        """What changed in the fingerprints when the problem began.

        This is None if there is no comparison, or if the comparison does not show the beginning.
        """
        if (
            not self.comparison
            or self.state == State.FAILS
            or self.since.run_id != self.comparison.since.run_id
        ):
            return None
        return [each for each in self.comparison.details.differences if each.sku == self.sku]


class StaleFailure(NamedTuple):
    """A job that did not pass on a SKU in an older run, and has no current run there."""

    state: State
    run: Manifest
    sku: str
    comparison: ReviewedComparison | None


@dataclass(frozen=True)
class OverallStatus:
    """The state and headline at the top of the Overview page, and the reasons for them."""

    state: State
    headline: str
    comparisons: list[ReviewedComparison]
    """The comparisons that affect the state, worst first."""
    alerts: list[Alert]
    """The alerts, worst first."""
    stale_failures: list[StaleFailure]
    """These are named in the headline, but do not affect the state."""


def current_runs(runs: Sequence[Manifest]) -> list[Manifest]:
    """Return the runs that determine the overall status. Both lists are sorted oldest first.

    These are the runs that started within 24 hours of the newest one, unless a later run supersedes
    them. If one of them is filtered or unfinished, its job's last complete and unfiltered run is
    included too, however old it is.
    """
    recent = [run for run in runs if runs[-1].started_at - run.started_at < _CURRENT_WINDOW]
    run_ids = {run.run_id for run in recent}
    for (job, sku), complete_run in _last_complete_runs(runs).items():
        # A run that has not found its devices yet has no SKUs, and so counts for every SKU.
        if any(run.job == job and not run.whole and sku in (run.skus or {sku}) for run in recent):
            run_ids.add(complete_run.run_id)
    included = [run for run in runs if run.run_id in run_ids]
    return [
        run
        for position, run in enumerate(included)
        if not any(_supersedes(later, run) for later in included[position + 1 :])
    ]


def _last_complete_runs(runs: Sequence[Manifest]) -> dict[tuple[str, str], Manifest]:
    """Return the newest complete and unfiltered run of each job and SKU."""
    return {(run.job, sku): run for run in runs if run.whole for sku in run.skus}


def _supersedes(later: Manifest, run: Manifest) -> bool:
    """Return whether `later` repeated all of `run`: its cases, environments and targets."""

    def options(each: Manifest) -> tuple[object, ...]:
        stages = each.settings.verify, each.settings.time
        return each.command, each.filters, stages

    def driver_counts(each: Manifest) -> Counter[object]:
        """Count the drivers of each environment and SKU. A canary adds one. An upgrade does not."""
        devices = (fingerprint.device for fingerprint in each.fingerprints)
        targets = {(device.device_name, device.driver_version) for device in devices}
        return Counter([(name, sku) for sku, _ in targets for name in each.environments])

    covers_cases = later.whole or (later.state == "complete" and options(later) == options(run))
    same_job_and_mode = (later.job, later.settings.cache) == (run.job, run.settings.cache)
    covers_targets = driver_counts(later) >= driver_counts(run) and later.skus >= run.unreached_skus
    covers_environments = set(later.environments) >= set(run.environments)
    return same_job_and_mode and covers_cases and covers_targets and covers_environments


def overall_status(review: Review) -> OverallStatus:
    """Return the worst state of the current runs and of the comparisons that affect them."""
    if not review.current and not review.problems:
        return OverallStatus(State.NOT_RUN, "No runs yet.", [], [], [])
    relevant = dict(_relevant_comparisons(review))
    states = [each.state for each in review.current] + [State.INCOMPLETE] * bool(review.problems)
    for comparison, skus in relevant.items():
        # An automatic comparison does not count cases that fail on both sides. The run's own
        # decision says whether those fail it.
        sku_states = (comparison.states.get(sku, State.INCOMPLETE) for sku in skus)
        states += [state for state in sku_states if comparison.requested or state != State.FAILS]
    alerts = [
        alert
        for comparison, skus in relevant.items()
        for alert in _comparison_alerts(review, comparison, skus)
    ]
    alerts += [alert for each in review.current for alert in _failure_alerts(review, each)]
    # If two alerts have the same cases, the first is kept, so the worse one must come first.
    alerts.sort(key=lambda alert: alert.state.rank)
    alerts = sorted(_without_duplicates(alerts), key=_alert_rank)
    state, comparisons = worst(*states), sorted(relevant, key=lambda each: each.state.rank)
    headline = _headline(review, state, alerts, [each.details for each in relevant])
    if stale_failures := list(_stale_failures(review)):
        jobs = listed(dict.fromkeys(each.run.job for each in stale_failures))
        headline += f" Not passing when last run: {jobs}."
    return OverallStatus(state, headline, comparisons, alerts, stale_failures)


def _stale_failures(review: Review) -> Iterator[StaleFailure]:
    """Yield each job and SKU that has no current run, and whose last run did not pass."""
    current = {(each.run.job, sku) for each in review.current for sku in each.run.skus}
    for (job, sku), run in _last_complete_runs(review.runs).items():
        run_review = review.run_reviews.get(run.run_id)
        if run_review and (job, sku) not in current:
            compared = [
                each
                for each in review.comparisons
                if any(key[0] == run.run_id for key in each.candidate_keys)
            ]
            failures = run_review.summary.failures
            if comparison := next((each for each in compared if sku in each.regressed_skus), None):
                yield StaleFailure(State.REGRESSED, run, sku, comparison)
            elif run_review.state == State.FAILS and sku in set(failures["device_name"]):
                yield StaleFailure(State.FAILS, run, sku, None)
            elif not run_review.summary.finished or any(e.details.store_gaps for e in compared):
                yield StaleFailure(State.INCOMPLETE, run, sku, None)


def _relevant_comparisons(review: Review) -> Iterator[tuple[ReviewedComparison, set[str]]]:
    """Yield each comparison that affects the overall status, with the SKUs on which it does.

    A version's comparison no longer counts for a SKU that has moved to another version.
    """
    current_ids = {each.run.run_id for each in review.current}
    kinds = list(ComparisonKind)
    for comparison in sorted(review.comparisons, key=lambda each: kinds.index(each.kind)):
        skus = {sku for run_id, _, sku, _ in comparison.candidate_keys if run_id in current_ids}
        if comparison.kind == ComparisonKind.NAMED or (comparison.requested and skus):
            yield comparison, set(comparison.states)
        elif skus:
            yield comparison, skus


def _comparison_alerts(
    review: Review, comparison: ReviewedComparison, skus: set[str]
) -> Iterator[Alert]:
    """Yield an alert for each finding that fails the comparison on one of the SKUs."""
    details = comparison.details
    runs, cases = {run.run_id: run for run in details.candidate.runs}, details.cases
    for finding in (each for each in details.findings if each.gates and each.sku in skus):
        if finding.flag == Flag.FAILING and not comparison.requested:
            continue
        worst_case, sku = finding.case_ids[0], finding.sku
        row = cases[(cases["case_id"] == worst_case) & (cases["device_name"] == sku)]
        run, environment = runs[row["run_id"].iloc[0]], row["environment"].iloc[0]
        since = comparison.since
        if finding.flag in (Flag.BROKEN, Flag.FAILING):
            since = _failing_since(review, worst_case, run, environment, sku)
        yield Alert(
            State.FAILS if finding.flag == Flag.FAILING else State.REGRESSED,
            *(finding.what, finding.where, finding.cause, sku, environment, finding.case_ids),
            *(run, since, comparison, finding),
        )


def _failure_alerts(review: Review, run_review: RunReview) -> Iterator[Alert]:
    """Yield an alert for each SKU, environment and cause among the failures of a failed run."""
    if run_review.state not in (State.REGRESSED, State.FAILS):
        return
    failures = run_review.summary.failures.fillna({"device_name": "no device"})
    region = Region(run_review.rows) if len(failures) else None
    for key, group in failures.groupby(["device_name", "environment", "cause"], sort=False):
        assert region
        sku, environment, cause = map(str, key)
        case_ids = group["case_id"].unique().tolist()
        yield Alert(
            *(State.FAILS, f"{counted(len(case_ids))} failing", region.describe(group.index)),
            *(f"{cause}: {group['message'].iloc[0]}", sku, environment),
            case_ids=case_ids,
            run=run_review.run,
            since=_failing_since(review, case_ids[0], run_review.run, environment, sku),
        )


def _failing_since(
    review: Review, case_id: str, run: Manifest, environment: str, sku: str
) -> Manifest:
    """Return the first run in the case's streak of failures, or `run` if that one is not shown."""
    first_id = review.history_table.failing_since(case_id, run.run_id, environment, sku)
    return next((each for each in review.runs if each.run_id == first_id), run)


def _without_duplicates(alerts: Sequence[Alert]) -> Iterator[Alert]:
    """Leave out each alert whose cases are all in earlier alerts of the same kind.

    For example, a new driver's regression is found both in the comparison with the old driver and
    in the comparison with the previous run.
    """
    reported: dict[object, set[str]] = {}
    for alert in alerts:
        flag = alert.finding.flag if alert.finding else Flag.FAILING
        kind = {Flag.FAILING: Flag.BROKEN, Flag.RUN_SLOWER: Flag.SLOWER}.get(flag, flag)
        cases = reported.setdefault((alert.run.job, alert.environment, alert.sku, kind), set())
        if not cases.issuperset(alert.case_ids):
            cases.update(alert.case_ids)
            yield alert


def _alert_rank(alert: Alert) -> tuple[int, float, int]:
    """Return a sort key: the worst flag first, then the largest change, then the most cases."""
    finding = alert.finding
    flag = finding.flag if finding else Flag.FAILING
    factor = finding.factors[1] if finding and finding.factors else 0.0
    return list(Flag).index(flag), -factor, -len(alert.case_ids)


def _headline(
    review: Review, state: State, alerts: Sequence[Alert], comparisons: Sequence[Comparison]
) -> str:
    """Return the headline. The text before its first colon is also the title of the page."""
    if state in (State.REGRESSED, State.FAILS):
        worst_alerts = [alert for alert in alerts if alert.state == state]
        cases = {case for alert in worst_alerts for case in alert.case_ids}
        skus = sorted({alert.sku for alert in worst_alerts})
        where = listed(skus) if len(skus) <= _MAX_HEADLINE_SKUS else counted(len(skus), "SKU")
        other_cases = {case for alert in alerts for case in alert.case_ids} - cases
        more = f", and {len(other_cases):,} more failing" if other_cases else ""
        word = "Regressed" if state == State.REGRESSED else "Failed"
        return f"{word}: {counted(len(cases))} on {where}{more}."
    if state == State.INCOMPLETE:
        return "Incomplete: no problem was found, but some results are missing or cannot be judged."
    issues = [issue for each in review.current for issue in each.summary.issues]
    issues += [
        issue
        for each in review.current
        for comparison in each.comparisons
        for issue in comparison.details.issues
    ]
    caveat = " (apart from known issues)" if any(issue.waived for issue in issues) else ""
    limits = limits_of(pd.concat(each.cases for each in comparisons)) if comparisons else None
    limit = f" Between different GPUs, there is {limits.claim}." if limits else ""
    if any(len(each.summary.failures) for each in review.current):
        return f"Passed: only the baseline has failures{caveat}.{limit}"
    if state == State.INCONCLUSIVE:
        if all(each.cases["ratio"].isna().all() for each in comparisons):
            return f"Passed: no failures{caveat}. The cases were not timed on both sides."
        return f"Passed: no failures{caveat}, but most timings are inconclusive."
    if limits:
        return f"Passed: no failures{caveat}.{limit}"
    if comparisons:
        return f"Passed: no failures or regressions{caveat}."
    return f"Passed: no failures{caveat}. There is nothing to compare the times with yet."
