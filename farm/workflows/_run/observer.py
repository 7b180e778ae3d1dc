"""How a caller follows a run."""

from collections.abc import Mapping, Sequence

from farm.model.case import Entry
from farm.model.run.fleet import Wait
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import Result, Status
from farm.model.run.settings import Environment

__all__ = ["Observer"]


class Observer:
    """Told of a run's progress. This one ignores it."""

    def loading(self, environments: Sequence[Environment]) -> None:
        """Their packages may have to be downloaded first."""

    def started(self, manifest: Manifest, plan: Plan) -> None:
        pass

    def resumed(self, counts: Mapping[Status, int]) -> None:
        """The rows that the run had already."""

    def assigned(self, entries: Sequence[Entry]) -> None:
        """One target is to run these."""

    def changed(self, manifest: Manifest) -> None:
        """It may have other cards, targets or incidents."""

    def waiting(self, waits: Sequence[Wait]) -> None:
        """Called as often as `received`, and mostly with none."""

    def received(self, results: Sequence[Result]) -> None:
        """Called about twice a second or more, with no results if none have come."""

    def told(self, news: str) -> None:
        """A line on how a hunt or a bisection is going."""

    def revisiting(self, cases: int, left_out: int) -> None:
        """These many are measured again in new processes, and these do not fit the budget."""
