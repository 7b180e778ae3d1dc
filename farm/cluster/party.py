"""Workers that each go on an errand of their own, where a crew shares out cases."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from ray.exceptions import RayError

from farm.cluster.roster import Member, Roster, Stage
from farm.cluster.waits import Waits
from farm.model.errors import Incomplete, Unfit
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Incident, Target, Wait
from farm.worker.worker import Worker

__all__ = ["Errand", "Party"]

_T = TypeVar("_T")

Errand = Callable[[Worker], Iterator[_T]]
"""It travels to the actor and runs there. It waits at each report until that has been taken."""

_HEARTBEAT_SECONDS = 0.5


class Party:
    def __init__(self, roster: Roster, waits: Waits) -> None:
        self._roster, self._waits = roster, waits
        self._served: set[Target] = set()

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return list(self._roster.fingerprints)

    @property
    def incidents(self) -> list[Incident]:
        return self._roster.incidents

    @property
    def shortfall(self) -> list[str]:
        """The SKUs that should have had an errand, and had none."""
        admission = self._roster.admission
        unserved = [target.name for target in admission.targets if target not in self._served]
        return [*unserved, *admission.absent]

    def reports(
        self,
        errand_for: Callable[[Target], Errand[_T] | None],
        waiting: Callable[[Sequence[Wait]], None],
    ) -> Iterator[tuple[Target, _T]]:
        """Each card is asked about once, those that join included, until all errands have ended.

        Raises Incomplete if there is no card at all within the job's wait.
        """
        roster, tended = self._roster, 0.0
        asked: set[Member] = set()
        arrived: list[tuple[Member, _T]] = []
        while True:
            if time.monotonic() - tended >= _HEARTBEAT_SECONDS:
                self._tend(waiting)
                tended = time.monotonic()
            for member in [each for each in roster.ready.values() if each not in asked]:
                asked.add(member)
                if errand := errand_for(member.card):
                    self._expect(member, member.actor.begin.remote(errand), arrived)
            if roster.fingerprints and not any(member.busy for member in roster.members):
                return
            roster.calls.attend(_HEARTBEAT_SECONDS)
            while arrived:
                member, report = arrived.pop(0)
                self._expect(member, member.actor.resume.remote(), arrived)
                self._served.add(member.card.shared)
                yield member.card, report

    def _tend(self, waiting: Callable[[Sequence[Wait]], None]) -> None:
        roster = self._roster
        roster.survey()
        roster.admit()
        roster.staff(roster.pools, ())
        if roster.fingerprints:
            return
        if not roster.at(Stage.ASKED, Stage.LOADING):
            roster.refuse()
        self._waits.update(roster.admission.targets, (), screening=False)
        waiting(self._waits.shown)
        if not self._waits.hopeful:
            raise Incomplete("; ".join(self._waits.unmet) or "the cluster has no card")

    def _expect(self, member: Member, reference: Any, arrived: list[tuple[Member, Any]]) -> None:
        def take(report: object) -> None:
            if report is None:
                member.busy = False
            else:
                arrived.append((member, report))

        member.busy = True
        self._roster.calls.expect(reference, take, partial(self._failed, member))

    def _failed(self, member: Member, error: Exception) -> None:
        member.busy = False
        if isinstance(error, RayError):
            self._roster.dismiss(member)
            why = "its worker or node was lost"
            self.incidents.append(Incident("lost", member.node.host, member.card.card, why))
        elif isinstance(error, Unfit | OSError):
            self._roster.bench(member, error)
        else:
            raise error
