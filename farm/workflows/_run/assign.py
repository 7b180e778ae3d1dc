"""Decides which cases each target runs, and which device each case should prefer."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from farm.analysis.compare.side import Side
from farm.cluster.scheduler import Assignment
from farm.cluster.work.queue import QueueKey, running_order
from farm.cluster.work.retries import Retry
from farm.model.case import Entry
from farm.model.run.fleet import DeviceId, Target
from farm.model.run.plan import Plan
from farm.workflows._run.plans import Plans
from farm.workflows._run.resume import ResumedRun

__all__ = ["Assigner"]


class _SkuPlan:
    """The cases of one SKU, in the order in which they run."""

    def __init__(self, plan: Plan, screened: Collection[str]) -> None:
        self.skipped = plan.skipped
        self.entries: dict[bool, list[Entry]] = {False: [], True: []}
        """The cases to run, by whether their suite is screened."""
        for entry in running_order(plan.entries, plan.kind):
            self.entries[entry.suite in screened].append(entry)

    @cached_property
    def ids(self) -> dict[Entry, str]:
        return {entry: entry.case.id for entries in self.entries.values() for entry in entries}

    @cached_property
    def by_id(self) -> dict[str, Entry]:
        return {case_id: entry for entry, case_id in self.ids.items()}


class Assigner:
    def __init__(self, plans: Plans, baseline: Side | None, resumed: ResumedRun | None) -> None:
        self._plans, self._baseline, self._resumed = plans, baseline, resumed
        self._screened = {suite.name for suite in plans.first.suites if suite.every_gpu}
        self._sku_plans: dict[tuple[object, ...], _SkuPlan] = {}

    def assign(self, target: Target, devices: Mapping[str, DeviceId]) -> Assignment:
        """Return the work that the target still has to do. `devices` are by their UUID."""
        screened, plan = target.device is not None, self._plan_for(target.sku)
        entries = plan.entries[screened]
        skipped = [e for e in plan.skipped if (e[0].suite in self._screened) == screened]
        retries = []
        if self._resumed and (done := self._resumed.done.get(target.name)):
            entries = [entry for entry in entries if plan.ids[entry] not in done]
            skipped = [each for each in skipped if each[0].case.id not in done]
            retries = self._retries(self._resumed, target, devices)
        return Assignment(self._by_queue(entries, target, devices), skipped, retries)

    def entry_of(self, case_id: str, sku: str) -> Entry:
        """Return a case that runs on a SKU, with the suite that it belongs to there."""
        return self._plan_for(sku).by_id[case_id]

    def _plan_for(self, sku: str) -> _SkuPlan:
        """Return the plan for a SKU. SKUs on which the same suites run share one."""
        plan = self._plans.on(sku)
        key = plan.platform, *(suite.runs_on(sku) for suite in plan.suites)
        if key not in self._sku_plans:
            self._sku_plans[key] = _SkuPlan(plan.on_sku(sku), self._screened)
        return self._sku_plans[key]

    def _by_queue(
        self, entries: Sequence[Entry], target: Target, devices: Mapping[str, DeviceId]
    ) -> Mapping[QueueKey, Sequence[Entry]]:
        """Send each case to the device that measured it for the baseline, if the run has that."""
        if self._baseline is None or target.device:
            return {target.device or target: entries}
        own = {uuid: device for uuid, device in devices.items() if device.target == target}
        rows = self._baseline.rows[self._baseline.rows["device_uuid"].isin(list(own))]
        measured_on = dict(zip(rows["case_id"], map(own.get, rows["device_uuid"]), strict=True))
        queues = defaultdict(list)
        for entry in entries:
            queues[measured_on.get(entry.case.id) or target].append(entry)
        return queues

    def _retries(
        self, resumed: ResumedRun, target: Target, devices: Mapping[str, DeviceId]
    ) -> list[Retry]:
        failures = resumed.not_retried[resumed.not_retried["target"] == target.name]
        retries = []
        for row in failures.to_dict("records"):
            uuid = row["device_uuid"]
            device = devices.get(uuid, DeviceId(target.sku, target.driver, uuid))
            entry = self.entry_of(row["case_id"], target.sku)
            retries.append(Retry(entry, row["environment"], target, device))
        return retries
