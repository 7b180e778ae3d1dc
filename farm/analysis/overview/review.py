"""Defines the review of a store, which holds everything that a dashboard shows."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.side import STACK_KEY
from farm.analysis.history.events import History
from farm.analysis.history.outlier_devices import DeviceReport
from farm.analysis.history.table import HistoryTable
from farm.analysis.history.versions import RunStack
from farm.analysis.run.summary import Summary
from farm.model.rules.decision import Decision, combine, decide
from farm.model.rules.verdict import Flag
from farm.model.run.manifest import Manifest

if TYPE_CHECKING:
    from farm.analysis.overview.status import OverallStatus
    from farm.analysis.tracking.issue_states import TrackedIssue
    from farm.analysis.tracking.problems import Problem
    from farm.analysis.tracking.trend import TrendPoint

__all__ = [
    "ComparisonKind",
    "Review",
    "ReviewedComparison",
    "RunReview",
    "StackReview",
    "State",
    "worst",
]


class State(StrEnum):
    """How the dashboard displays a `Decision`, from worst to best. style.css uses the values."""

    REGRESSED = "regressed"
    FAILS = "fails"
    """Some cases fail, and they were not seen to pass before."""
    INCOMPLETE = "incomplete"
    INCONCLUSIVE = "inconclusive"
    """No problem was found, but most timings are inconclusive."""
    PASS = "pass"
    NOT_RUN = "not run"

    @classmethod
    def of(cls, decision: Decision, *, regressed: bool = False, conclusive: bool = True) -> "State":
        """Return the state for a decision.

        A state also distinguishes a regression from other failures, and an inconclusive pass from
        other passes.
        """
        return {
            Decision.FAIL: cls.REGRESSED if regressed else cls.FAILS,
            Decision.INCOMPLETE: cls.INCOMPLETE,
            Decision.PASS: cls.PASS if conclusive else cls.INCONCLUSIVE,
        }[decision]

    @property
    def rank(self) -> int:
        """A sort key that puts the worst state first."""
        return list(State).index(self)


def worst(*states: State) -> State:
    return min(states, key=lambda state: state.rank)


class ComparisonKind(StrEnum):
    """Why two sides were compared. The dashboard lists comparisons in this order."""

    NAMED = "named"
    """The user named both sides with `--compare`."""
    VERSIONS = "versions"
    """A version is compared with an earlier version."""
    ENVIRONMENTS = "environments"
    """An environment is compared with the first environment of its run."""
    CANARY = "canary"
    """A canary is compared with the rest of its SKU."""
    BASELINE = "baseline"
    """A run is compared with the baseline that was given with `--baseline`."""
    RUNS = "runs"
    """A run is compared with an earlier run."""


@dataclass(frozen=True, eq=False)
class ReviewedComparison:
    """A comparison as the dashboard shows it, with titles and a state for each SKU."""

    kind: ComparisonKind
    base_title: str
    candidate_title: str
    since: Manifest
    """The candidate's first run."""
    details: Comparison
    """The verdicts and findings. To save memory, its sides have no rows or replicates."""

    @property
    def requested(self) -> bool:
        """Whether a job or the user asked for this comparison. Otherwise it is automatic.

        An automatic comparison is not incomplete merely because its timings are inconclusive.
        """
        return self.kind not in (ComparisonKind.VERSIONS, ComparisonKind.RUNS)

    @cached_property
    def candidate_keys(self) -> set[tuple[str, ...]]:
        """The `RunStack.key` of each of the candidate's stacks."""
        return set(self.details.candidate.stacks[STACK_KEY].itertuples(index=False, name=None))

    @cached_property
    def states(self) -> dict[str, State]:
        """The state of each SKU."""
        states, details = {}, self.details
        for sku, passing in details.cases.groupby("device_name")["both_pass"].any().items():
            gating = {each.flag for each in details.findings if each.gates and each.sku == sku}
            states[str(sku)] = State.of(
                decide(failed=bool(gating), complete=not self.gaps_on({str(sku)})),
                regressed=gating != {Flag.FAILING},
                conclusive=passing and not details.mostly_open(str(sku)),
            )
        return states

    def gaps_on(self, skus: Set[str]) -> list[str]:
        """Return the reasons why the comparison is incomplete on any of these SKUs."""
        details = self.details
        lacking = set(details.lacking["device_name"])
        undecided = {shift.sku for shift in details.shifts if shift.undecided}
        if skus & (lacking | undecided) or (self.requested and len(details.gaps) > bool(lacking)):
            return details.gaps
        return details.store_gaps

    @property
    def state(self) -> State:
        """The worst state of any SKU. A comparison without cases is incomplete."""
        return worst(*self.states.values() or [State.INCOMPLETE])


@dataclass(frozen=True, eq=False)
class RunReview:
    """The data behind one run's Correctness, Performance and Fleet pages."""

    run: Manifest
    decision: Decision
    """The decision that the submitter reached, but incomplete if the baseline cannot be read."""
    summary: Summary
    comparisons: Sequence[ReviewedComparison]
    """The comparisons that the run's job requested."""
    problems: Sequence[str]
    """Sentences that say why the run is incomplete, for example because it is still running."""
    rows: pd.DataFrame
    replicates: pd.DataFrame
    survey: Callable[[], Sequence[DeviceReport]]
    """Compares the devices with each other. Only a dashboard needs that."""
    surveyed_runs: int
    """The number of runs, ending with this one, that `devices` is based on."""

    @cached_property
    def devices(self) -> Sequence[DeviceReport]:
        return self.survey()

    @property
    def state(self) -> State:
        """The worst state of the run's decision and its comparisons."""
        return worst(State.of(self.decision), *(each.state for each in self.comparisons))

    @property
    def checks_state(self) -> State:
        """The state of the correctness checks in all environments, ignoring the comparisons."""
        finished = decide(failed=False, complete=not self.problems)
        return State.of(combine([self.summary.decision, finished]))


class StackReview(NamedTuple):
    """What is known about a stack that represents a cell of a version grid."""

    problems: "Sequence[Problem]"
    """The problems that were open in it."""
    comparison: ReviewedComparison | None
    """The comparison of its version with the one that it replaced."""


@dataclass(frozen=True)
class Review:
    """Everything that a dashboard shows. Runs and stacks are always sorted oldest first."""

    runs: Sequence[Manifest]
    stacks: Sequence[RunStack]
    """The stacks of `runs`, and of any other runs that a comparison uses."""
    current: Sequence[RunReview]
    """The runs that determine the overall status."""
    run_reviews: Mapping[str, RunReview]
    """The runs that have their own pages, by id: the current runs, the most recent runs, and the
    runs that represent a cell of a version grid."""
    comparisons: Sequence[ReviewedComparison]
    histories: Sequence[History]
    """The history of each job."""
    history_table: HistoryTable
    status: "OverallStatus"
    stack_reviews: Mapping[tuple[str, str, str, str], StackReview]
    """The `shown_stacks`, by their keys."""
    trends: "Sequence[Sequence[TrendPoint]]"
    """The trend of each job, SKU and timing mode."""
    issues: "Sequence[TrackedIssue]"
