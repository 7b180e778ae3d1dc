"""How things stand: one verdict on the newest runs, and the findings behind it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from farm.analysis.compare.findings import Finding
from farm.analysis.compare.fingerprints import Difference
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

# A night's runs of several jobs and SKUs are read together. An older run is history.
_ONE_NIGHT = timedelta(hours=24)

_LISTED_SKUS = 3


@dataclass(frozen=True)
class Alert:
    state: State
    what: str
    where: str
    why: str
    sku: str
    environment: str
    case_ids: list[str]
    """Worst first."""
    run: Manifest
    since: Manifest
    pair: ReviewedComparison | None = None
    finding: Finding | None = None

    @property
    def changed(self) -> list[Difference] | None:
        """None where the pair cannot tell what came with it."""
        if (
            not self.pair
            or self.state == State.FAILS
            or self.since.run_id != self.pair.since.run_id
        ):
            return None
        return [each for each in self.pair.comparison.differences if each.sku == self.sku]


class StaleFailure(NamedTuple):
    """A job that ended badly on a SKU before last night, and has not run there since."""

    state: State
    run: Manifest
    sku: str
    pair: ReviewedComparison | None


@dataclass(frozen=True)
class OverallStatus:
    state: State
    headline: str
    pairs: list[ReviewedComparison]
    """Those that bear on the verdict, worst first."""
    alerts: list[Alert]
    """Worst first."""
    earlier: list[StaleFailure]
    """They do not change the state."""


def current_runs(runs: Sequence[Manifest]) -> list[Manifest]:
    """The last night's, less those that a later run has done over. Both are oldest first.

    One that is partial or unfinished brings along its job's last whole one, however old.
    """
    night = [run for run in runs if runs[-1].started_at - run.started_at < _ONE_NIGHT]
    ids, last_whole = {run.run_id for run in night}, _last_whole(runs)
    for (job, sku), whole in last_whole.items():
        # A run that has yet to find its cards has no SKU.
        if any(r.job == job and not r.whole and sku in (r.skus or {sku}) for r in night):
            ids.add(whole.run_id)
    night = [run for run in runs if run.run_id in ids]
    return [
        run
        for place, run in enumerate(night)
        if not any(_does_over(later, run) for later in night[place + 1 :])
    ]


def _last_whole(runs: Sequence[Manifest]) -> dict[tuple[str, str], Manifest]:
    """By job and SKU."""
    return {(run.job, sku): run for run in runs if run.whole for sku in run.skus}


def _does_over(later: Manifest, run: Manifest) -> bool:
    def extent(each: Manifest) -> tuple[object, ...]:
        halves = each.settings.verify, each.settings.time
        return each.command, each.param_mask, each.keywords, each.instance_index, halves

    def breadth(each: Manifest) -> Counter[object]:
        """A canary's driver counts apart, and an upgraded one does not."""
        targets = {(p.device.device_name, p.device.driver_version) for p in each.fingerprints}
        return Counter([(name, sku) for sku, _ in targets for name in each.environments])

    as_much = later.whole or (later.state == "complete" and extent(later) == extent(run))
    alike = (later.job, later.settings.cache) == (run.job, run.settings.cache)
    return alike and as_much and breadth(later) >= breadth(run)


def overall_status(review: Review) -> OverallStatus:
    if not review.standing:
        return OverallStatus(State.NOT_RUN, "No runs yet.", [], [], [])
    bearing = dict(_bearing(review))
    states = [each.state for each in review.standing]
    for pair, skus in bearing.items():
        # Whether a case that has always failed fails a run is for that run to say.
        own = (pair.states.get(sku, State.INCOMPLETE) for sku in skus)
        states += [state for state in own if pair.asked or state != State.FAILS]
    alerts = [each for pair, skus in bearing.items() for each in _of_pair(review, pair, skus)]
    alerts += [each for run in review.standing for each in _of_failures(review, run)]
    # Of two alerts on the same cases, the first is kept.
    alerts.sort(key=lambda alert: alert.state.rank)
    alerts = sorted(_each_once(alerts), key=_rank)
    state, pairs = worst(*states), sorted(bearing, key=lambda pair: pair.state.rank)
    headline = _headline(review, state, alerts, bool(bearing))
    if earlier := list(_left_bad(review)):
        jobs = listed(dict.fromkeys(each.run.job for each in earlier))
        headline += f" Not passing when last run: {jobs}."
    return OverallStatus(state, headline, pairs, alerts, earlier)


def _left_bad(review: Review) -> Iterator[StaleFailure]:
    tonight = {(each.run.job, sku) for each in review.standing for sku in each.run.skus}
    for (job, sku), run in _last_whole(review.runs).items():
        found = review.detailed.get(run.run_id)
        if found and (job, sku) not in tonight:
            own = [p for p in review.pairs if any(key[0] == run.run_id for key in p.places)]
            if pair := next((pair for pair in own if sku in pair.regressed), None):
                yield StaleFailure(State.REGRESSED, run, sku, pair)
            elif found.state == State.FAILS and sku in set(found.summary.failures["device_name"]):
                yield StaleFailure(State.FAILS, run, sku, None)


def _bearing(review: Review) -> Iterator[tuple[ReviewedComparison, set[str]]]:
    """Each with the SKUs on which it does: a SKU that has moved on has left its step behind."""
    ids = {each.run.run_id for each in review.standing}
    for pair in sorted(review.pairs, key=lambda pair: list(ComparisonKind).index(pair.occasion)):
        skus = {sku for run_id, _, sku, _ in pair.places if run_id in ids}
        if pair.occasion == ComparisonKind.NAMED or (pair.asked and skus):
            yield pair, set(pair.states)
        elif skus:
            yield pair, skus


def _of_pair(review: Review, pair: ReviewedComparison, skus: set[str]) -> Iterator[Alert]:
    runs = {run.run_id: run for run in pair.comparison.candidate.runs}
    cases = pair.comparison.cases
    for found in (each for each in pair.comparison.findings if each.gates and each.sku in skus):
        if found.flag == Flag.FAILING and not pair.asked:
            continue
        row = cases[(cases["case_id"] == found.case_ids[0]) & (cases["device_name"] == found.sku)]
        run, environment = runs[row["run_id"].iloc[0]], row["environment"].iloc[0]
        since = pair.since
        if found.flag in (Flag.BROKEN, Flag.FAILING):
            since = _failing_since(review, found.case_ids[0], run, environment, found.sku)
        yield Alert(
            State.FAILS if found.flag == Flag.FAILING else State.REGRESSED,
            *(found.what, found.where, found.cause, found.sku, environment, found.case_ids),
            *(run, since, pair, found),
        )


def _of_failures(review: Review, found: RunReview) -> Iterator[Alert]:
    if found.state not in (State.REGRESSED, State.FAILS):
        return
    failures = found.summary.failures.fillna({"device_name": "no device"})
    region = Region(found.rows) if len(failures) else None
    for key, alike in failures.groupby(["device_name", "environment", "cause"], sort=False):
        assert region
        sku, environment, cause = map(str, key)
        ids = alike["case_id"].unique().tolist()
        yield Alert(
            *(State.FAILS, f"{counted(len(ids))} failing", region.describe(alike.index)),
            *(f"{cause}: {alike['message'].iloc[0]}", sku, environment),
            case_ids=ids,
            run=found.run,
            since=_failing_since(review, ids[0], found.run, environment, sku),
        )


def _failing_since(
    review: Review, case_id: str, run: Manifest, environment: str, sku: str
) -> Manifest:
    first = review.history_table.failing_since(case_id, run.run_id, environment, sku)
    return next((each for each in review.runs if each.run_id == first), run)


def _each_once(alerts: Sequence[Alert]) -> Iterator[Alert]:
    """A new driver's regression shows against the old driver, and against last night too."""
    told: dict[object, set[str]] = {}
    for alert in alerts:
        flag = alert.finding.flag if alert.finding else Flag.FAILING
        kind = Flag.BROKEN if flag == Flag.FAILING else flag
        cases = told.setdefault((alert.run.job, alert.environment, alert.sku, kind), set())
        if not cases.issuperset(alert.case_ids):
            cases.update(alert.case_ids)
            yield alert


def _rank(alert: Alert) -> tuple[int, float, int]:
    found = alert.finding
    factor = found.factors[1] if found and found.factors else 0.0
    return list(Flag).index(found.flag if found else Flag.FAILING), -factor, -len(alert.case_ids)


def _headline(review: Review, state: State, alerts: Sequence[Alert], compared: bool) -> str:
    if state in (State.REGRESSED, State.FAILS):
        own = [alert for alert in alerts if alert.state == state]
        cases = {case for alert in own for case in alert.case_ids}
        skus = sorted({alert.sku for alert in own})
        where = listed(skus) if len(skus) <= _LISTED_SKUS else counted(len(skus), "SKU")
        others = {case for alert in alerts for case in alert.case_ids} - cases
        more = f", and {len(others):,} more failing" if others else ""
        word = "Regressed" if state == State.REGRESSED else "Failed"
        return f"{word}: {counted(len(cases))} on {where}{more}."
    if state == State.INCOMPLETE:
        return "Incomplete: nothing is known to be wrong, but not all could be judged."
    reports = [each for found in review.standing for each in found.summary.issues]
    reports += [
        each for found in review.standing for p in found.pairs for each in p.comparison.issues
    ]
    but = ", known issues aside" if any(report.waived for report in reports) else ""
    if any(len(found.summary.failures) for found in review.standing):
        return f"Passed: only the baseline has failures{but}."
    if state == State.INCONCLUSIVE:
        return f"Passed: no failure{but}, but most times could not be judged."
    if compared:
        return f"Passed: no failure and no regression{but}."
    return f"Passed: no failure{but}. There is nothing to compare times with yet."
