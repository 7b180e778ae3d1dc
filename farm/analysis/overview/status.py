"""Works out the overall status, which both `farm status` and the dashboard show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from farm.analysis.overview.headline import headline_of
from farm.analysis.overview.review import ReviewedComparison, RunReview, State, worst
from farm.analysis.tracking.devices import device_findings
from farm.analysis.tracking.findings import Age, Event, TrackedFinding, finding_id, findings_of
from farm.analysis.tracking.tracker import Tracker
from farm.model.errors import ExitCode
from farm.model.platforms import caveats
from farm.model.rules.decision import Decision, decide
from farm.model.run.manifest import Manifest
from farm.model.text import listed

__all__ = ["OverallStatus", "Situation", "overall_status"]


@dataclass(frozen=True)
class Situation:
    """What the status is worked out from. Runs are always sorted oldest first."""

    runs: Sequence[Manifest]
    """All runs of the selected jobs, up to the newest selected one."""
    current: Sequence[RunReview]
    """The runs that determine the status."""
    stale: Sequence[RunReview]
    """The last complete runs of the jobs and SKUs that have no current run."""
    named: Sequence[ReviewedComparison]
    """The comparisons that the user named."""
    overdue: Sequence[TrackedFinding]
    unreadable: Sequence[str]
    """Sentences about runs that cannot be read, any of which could change the status."""
    tracker: Tracker


@dataclass(frozen=True)
class OverallStatus:
    """The state of a store, and the findings that explain it."""

    state: State
    headline: str
    findings: list[TrackedFinding]
    """The open findings that no known issue waives, new ones first, and then the fixed findings."""
    waived: list[TrackedFinding]
    """The open findings that known issues waive."""
    runs: Sequence[Manifest] = ()
    """The current runs, oldest first."""
    comparisons: Sequence[ReviewedComparison] = ()
    """The comparisons of the current runs, worst first."""
    notes: Sequence[str] = ()
    """Reasons for the state that are not findings, such as a run that is still going."""

    @property
    def caveats(self) -> list[str]:
        """The warnings that go with the current runs' platforms. They do not affect the state."""
        return caveats(sorted({sku for run in self.runs for sku in run.skus}))

    @property
    def decision(self) -> Decision:
        return decide(
            failed=self.state in (State.REGRESSED, State.FAILS),
            complete=self.state in (State.PASS, State.INCONCLUSIVE),
        )

    @property
    def exit_code(self) -> ExitCode:
        return self.decision.exit_code


def overall_status(situation: Situation, fixed_after: datetime | None = None) -> OverallStatus:
    """Return the worst state of the open findings and the current runs.

    Fixed findings are those of the current runs, and of the runs that started `fixed_after`.
    """
    current, tracker = situation.current, situation.tracker
    if not current and not situation.unreadable:
        return OverallStatus(State.NOT_RUN, "No runs yet.", [], [])
    problems = tracker.problems(current, situation.named, fixed_after)
    current_ids = {each.run.run_id for each in current}
    findings = findings_of(problems, tracker.evidence.rows, current_ids)
    compared = {
        review.run.run_id: [*review.comparisons, *tracker.automatic_comparisons(review.run)]
        for review in current
    }
    troubled = {each.run.job for each in findings if _counts(each)}
    of_runs = (
        finding
        for review in current
        for finding in _incomplete(situation, review, compared[review.run.run_id], troubled)
    )
    # A job has one such finding. That of its newest incomplete run wins.
    findings += {each.id: each for each in sorted(of_runs, key=_counts)}.values()
    findings += [*situation.overdue, *_stale_findings(situation)]
    findings += device_findings(situation.runs, current_ids, tracker.evidence.burn_in, fixed_after)
    findings.sort(key=lambda each: each.rank)

    comparisons = list(
        dict.fromkeys([*situation.named, *(c for e in compared.values() for c in e)])
    )
    notes = [*situation.unreadable, *_notes(situation)]
    states = [each.state for each in findings if _counts(each)] + [State.INCOMPLETE] * bool(notes)
    states += (
        State.INCONCLUSIVE for each in comparisons if State.INCONCLUSIVE in each.states.values()
    )
    state = worst(State.PASS, *states)
    waived = [each for each in findings if each.known_issue and each.age != Age.FIXED]
    others = [each for each in findings if not each.known_issue or each.age == Age.FIXED]
    headline = headline_of(state, list(filter(_counts, findings)), waived, current, comparisons)
    if jobs := dict.fromkeys(each.run.job for each in others if each.stale):
        headline += f" Not passing when last run: {listed(jobs)}."
    comparisons.sort(key=lambda each: each.state.rank)
    runs = [each.run for each in current]
    return OverallStatus(state, headline, others, waived, runs, comparisons, notes)


def _counts(finding: TrackedFinding) -> bool:
    """Return whether a finding affects the state."""
    return not (finding.age == Age.FIXED or finding.known_issue or finding.stale)


def _notes(situation: Situation) -> Iterator[str]:
    for run in (each.run for each in situation.current if each.run.state == "running"):
        yield f"Run {run.run_id} of {run.job} is still in progress, so its times are not judged."
    current = {each.run.run_id for each in situation.current}
    jobs = {each.run.job for each in situation.current}
    for run in filter(situation.tracker.evidence.is_damaged, situation.runs):
        if run.job in jobs and run.run_id not in current:
            yield f"Run {run.run_id} is damaged, which could hide a finding. Restore or remove it."
    for each in situation.named:
        if each.details.gaps or each.state == State.INCOMPLETE:
            yield f"{each.candidate_title} against {each.base_title}. {each.details.headline}"


def _incomplete(
    situation: Situation,
    review: RunReview,
    comparisons: Sequence[ReviewedComparison],
    troubled: set[str],
) -> Iterator[TrackedFinding]:
    """Yield a finding if a run that has ended is incomplete, or if it follows incomplete ones.

    For a `troubled` job, which has other findings, gaps that those could have caused are left out.
    """
    run, summary = review.run, review.summary
    if run.state == "running":
        return
    reasons = list(review.problems)
    if not (summary.finished if run.job in troubled else summary.complete):
        reasons.append(f"Rows: {summary.tally}.")
    for each in comparisons:
        gaps = each.details.store_gaps if run.job in troubled else each.gaps_on(run.skus)
        reasons += (f"{gap[0].upper()}{gap[1:]}." for gap in gaps)
    earlier = [
        each
        for each in situation.runs
        if (each.job, each.command, each.filters) == (run.job, run.command, run.filters)
        and each.started_at < run.started_at
        and (each.planned_skus or run.planned_skus) >= run.planned_skus
    ]
    streak = list(takewhile(lambda each: each.state == "incomplete", reversed(earlier)))
    if not reasons and not streak:
        return
    first, last = (streak or [run])[-1], run if reasons else streak[0]
    yield TrackedFinding(
        finding_id(run.job, "incomplete"),
        (Age.ONGOING if streak else Age.NEW) if reasons else Age.FIXED,
        *(State.INCOMPLETE, "incomplete", "incomplete run", sorted(last.planned_skus), last),
        Event(first.started_at, first.run_id),
        why=" ".join(dict.fromkeys(reasons)),
        fixed=None if reasons else Event(run.started_at, run.run_id),
    )


def _stale_findings(situation: Situation) -> Iterator[TrackedFinding]:
    """Yield what was open when a job last ran on a SKU on which it has no current run."""
    tracker = situation.tracker
    current = {(each.run.job, sku) for each in situation.current for sku in each.run.skus}
    problems = tracker.problems(situation.stale, (), None)
    problems = [each for each in problems if (each.run.job, each.sku) not in current]
    findings = findings_of(problems, tracker.evidence.rows, ())
    jobs = {each.run.job for each in situation.stale}
    for review in situation.stale:
        compared = [*review.comparisons, *tracker.automatic_comparisons(review.run)]
        findings += _incomplete(situation, review, compared, jobs)
    open_findings = (each for each in findings if each.age != Age.FIXED)
    return (replace(each, age=Age.ONGOING, stale=True) for each in open_findings)
