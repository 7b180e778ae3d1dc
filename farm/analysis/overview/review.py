"""What was found in a store: all that a dashboard shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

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

__all__ = ["ComparisonKind", "Review", "ReviewedComparison", "RunReview", "State", "worst"]


class State(StrEnum):
    """How the dashboard displays a `Decision`. The worst comes first."""

    REGRESSED = "regressed"
    FAILS = "fails"
    """Cases fail that were not seen to pass before."""
    INCOMPLETE = "incomplete"
    INCONCLUSIVE = "inconclusive"
    """Nothing was found, and most times could not be judged."""
    PASS = "pass"
    NOT_RUN = "not run"

    @classmethod
    def of(cls, decision: Decision, *, regressed: bool = False, conclusive: bool = True) -> "State":
        """Distinguish a regression from another failure, and an inconclusive pass from a pass."""
        return {
            Decision.FAIL: cls.REGRESSED if regressed else cls.FAILS,
            Decision.INCOMPLETE: cls.INCOMPLETE,
            Decision.PASS: cls.PASS if conclusive else cls.INCONCLUSIVE,
        }[decision]

    @property
    def rank(self) -> int:
        return list(State).index(self)


def worst(*states: State) -> State:
    return min(states, key=lambda state: state.rank)


class ComparisonKind(StrEnum):
    """Why two sides were compared."""

    NAMED = "named"
    VERSIONS = "versions"
    ENVIRONMENTS = "environments"
    CANARY = "canary"
    BASELINE = "baseline"
    RUNS = "runs"


@dataclass(frozen=True, eq=False)
class ReviewedComparison:
    occasion: ComparisonKind
    base: str
    candidate: str
    """Both in words."""
    since: Manifest
    """The first run that had the candidate, or its regression."""
    comparison: Comparison
    """Its sides have no rows or set-ups."""

    @property
    def asked(self) -> bool:
        """By a job or by the user. The others are owed no verdict on every time."""
        return self.occasion not in (ComparisonKind.VERSIONS, ComparisonKind.RUNS)

    @cached_property
    def places(self) -> set[tuple[str, ...]]:
        """The keys of the candidate's."""
        return set(self.comparison.candidate.stacks[STACK_KEY].itertuples(index=False, name=None))

    @cached_property
    def states(self) -> dict[str, State]:
        """By SKU."""
        found, comparison = {}, self.comparison
        lacking = set(comparison.lacking["device_name"])
        other_gaps = len(comparison.gaps) > bool(lacking)
        for sku, passing in comparison.cases.groupby("device_name")["both_pass"].any().items():
            gating = {each.flag for each in comparison.findings if each.gates and each.sku == sku}
            incomplete = sku in lacking or comparison.store_gaps or (self.asked and other_gaps)
            found[str(sku)] = State.of(
                decide(failed=bool(gating), complete=not incomplete),
                regressed=gating != {Flag.FAILING},
                conclusive=passing and not comparison.mostly_open(str(sku)),
            )
        return found

    @property
    def regressed(self) -> set[str]:
        return {sku for sku, state in self.states.items() if state == State.REGRESSED}

    @property
    def state(self) -> State:
        return worst(*self.states.values() or [State.INCOMPLETE])


@dataclass(frozen=True, eq=False)
class RunReview:
    run: Manifest
    decision: Decision
    """As its submitter ended, but incomplete if its baseline can no longer be read."""
    summary: Summary
    pairs: Sequence[ReviewedComparison]
    """Those that its job asked for."""
    remarks: Sequence[str]
    rows: pd.DataFrame
    setups: pd.DataFrame
    cards: Sequence[DeviceReport]
    surveyed: int
    """The number of runs, up to this one, that `cards` rests on."""

    @property
    def state(self) -> State:
        return worst(State.of(self.decision), *(pair.state for pair in self.pairs))

    @property
    def own_state(self) -> State:
        """By its checks alone, in all its environments."""
        finished = decide(failed=False, complete=not self.remarks)
        return State.of(combine([self.summary.decision, finished]))


@dataclass(frozen=True)
class Review:
    runs: Sequence[Manifest]
    """Oldest first, as all that follow are."""
    places: Sequence[RunStack]
    """Those of the runs, and of older ones that were compared with them."""
    standing: Sequence[RunReview]
    """The runs that the verdict is about."""
    detailed: Mapping[str, RunReview]
    """By id: the standing runs, the newest, and those that speak for a version."""
    pairs: Sequence[ReviewedComparison]
    histories: Sequence[History]
    """One for each job."""
    history_table: HistoryTable
