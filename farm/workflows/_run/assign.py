"""Giving each target the cases that it owes."""

from functools import cached_property

from farm.cluster.queue import longest_first
from farm.cluster.scheduler import Scheduler
from farm.model.case import Entry
from farm.model.run.fleet import Target
from farm.model.run.plan import Plan
from farm.workflows._run.confirm import Confirmer
from farm.workflows._run.observer import Observer
from farm.workflows._run.resume import ResumedRun

__all__ = ["Assigner"]


class Assigner:
    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler,
        confirmer: Confirmer,
        earlier: ResumedRun | None,
        observer: Observer,
    ) -> None:
        self._plan, self._scheduler, self._confirmer = plan, scheduler, confirmer
        self._earlier, self._observer = earlier, observer
        self._screened = {suite.name for suite in plan.suites if suite.every_gpu}
        self._entries: dict[bool, list[Entry]] = {False: [], True: []}
        for entry in longest_first(plan.entries, plan.kind):
            self._entries[entry.suite in self._screened].append(entry)

    def assign(self, target: Target) -> None:
        screened = target.card is not None
        entries = self._entries[screened]
        skipped = [e for e in self._plan.skipped if (e[0].suite in self._screened) == screened]
        if self._earlier and (done := self._earlier.done.get(target.name)):
            entries = [entry for entry in entries if self._ids[entry] not in done]
            skipped = [each for each in skipped if each[0].case.id not in done]
            self._retry(self._earlier, target)
        self._scheduler.skip(skipped, target)
        self._confirmer.assign(self._scheduler, entries, target)
        self._observer.assigned(entries)

    def _retry(self, earlier: ResumedRun, target: Target) -> None:
        failures = earlier.untried[earlier.untried["target"] == target.name]
        cards = self._scheduler.cards
        for row in failures.to_dict("records"):
            uuid = row["device_uuid"]
            card = cards.get(uuid, target._replace(card=uuid))
            self._scheduler.retry(self._by_id[row["case_id"]], row["environment"], target, card)

    @cached_property
    def _ids(self) -> dict[Entry, str]:
        return {entry: entry.case.id for entry in self._plan.entries}

    @cached_property
    def _by_id(self) -> dict[str, Entry]:
        return {case_id: entry for entry, case_id in self._ids.items()}
