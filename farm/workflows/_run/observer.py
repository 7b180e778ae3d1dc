"""Defines the callbacks through which a caller follows a run."""

from collections.abc import Mapping, Sequence

from farm.model.case import Entry
from farm.model.run.fleet import Wait
from farm.model.run.manifest import Manifest
from farm.model.run.plan import Plan
from farm.model.run.result import Result, Status
from farm.model.run.settings import Environment

__all__ = ["Observer"]


class Observer:
    """Receives the progress of a run. Subclass it, and override the methods that you need.

    The methods of this class do nothing. They are called in the thread that started the run, and
    no new work is scheduled until they return.
    """

    def loading(self, environments: Sequence[Environment]) -> None:
        """Called before the environments are loaded, which may include downloading packages."""

    def started(self, manifest: Manifest, plan: Plan) -> None:
        """Called when the run is in the store, before its first case runs.

        `manifest` has the run's id and its devices so far, and `plan` has its cases.
        """

    def resumed(self, counts: Mapping[Status, int]) -> None:
        """Called after `started` for a resumed run, with its number of stored rows per status."""

    def assigned(self, entries: Sequence[Entry]) -> None:
        """Called with the cases that one target will run. A target is a SKU with a driver."""

    def changed(self, manifest: Manifest) -> None:
        """Called with the new manifest when the devices, targets or incidents may have changed."""

    def waiting(self, waits: Sequence[Wait]) -> None:
        """Called with the devices and nodes that are being waited for, which is usually none.

        It is called as often as `received`, and also during a hunt or a replay.
        """

    def received(self, results: Sequence[Result]) -> None:
        """Called with new results, about twice per second or more often.

        `results` is empty if none have arrived. It includes retries, whose `purpose` is not
        "first". This method is not called during confirmation rounds.
        """

    def told(self, news: str) -> None:
        """Called with a one-line message about the progress of a hunt or a bisection."""

    def revisiting(self, cases: int, left_out: int) -> None:
        """Called before each confirmation round, which measures suspects again in new processes.

        `cases` is the number of suspects in this round, and `left_out` is the number that do not
        fit in the time budget.
        """
