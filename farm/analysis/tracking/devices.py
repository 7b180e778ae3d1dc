"""Follows each device that fails a burn-in, until it passes one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from farm.analysis.history.outlier_devices import DeviceReport
from farm.analysis.overview.review import State
from farm.analysis.tracking.findings import Age, Event, TrackedFinding, finding_id
from farm.model.run.manifest import Manifest

__all__ = ["DEVICE", "device_findings"]

DEVICE = "device"
"""The `kind` of these findings."""

# Only this many of a job's runs are read, besides its current ones. A device that has left the
# fleet is forgotten after them.
_MAX_RUNS = 7

_BurnIn = Callable[[Manifest], Sequence[DeviceReport]]


def device_findings(
    runs: Sequence[Manifest],
    current: Collection[str],
    burn_in: _BurnIn,
    fixed_after: datetime | None,
) -> Iterator[TrackedFinding]:
    """Yield a finding for each device that has failed a recent burn-in.

    `runs` are sorted oldest first, and `current` has the ids of the current ones. A fix is reported
    if its run is current, or started after `fixed_after`.
    """
    by_job = defaultdict(list)
    for run in runs:
        if run.screened_suites:
            by_job[run.job, run.command].append(run)
    for of_job in by_job.values():
        older = [run for run in of_job[:-_MAX_RUNS] if run.run_id in current]
        for finding in _follow([*older, *of_job[-_MAX_RUNS:]], burn_in):
            if not (fix := finding.fixed):
                age = Age.NEW if finding.since.run_id in current else Age.ONGOING
                yield replace(finding, age=age, stale=finding.run.run_id not in current)
            elif fix.run_id in current or (fixed_after and fix.time > fixed_after):
                yield finding


def _follow(runs: Sequence[Manifest], burn_in: _BurnIn) -> Collection[TrackedFinding]:
    """Return the last finding of each device that has one in these runs of one job."""
    findings: dict[str, TrackedFinding] = {}
    needs_peers: set[str] = set()
    for run in runs:
        now = Event(run.started_at, run.run_id)
        for device in burn_in(run):
            uuid, last = device.uuid, findings.get(device.uuid)
            still_open = last if last and not last.fixed else None
            if device.remarks:
                findings[uuid] = _finding(device, run, still_open.since if still_open else now)
                if device.slow or device.other_bits or device.own_failures:
                    needs_peers.add(uuid)
            elif (
                still_open
                and run.repeats(still_open.run)
                and (device.shared_cases or uuid not in needs_peers)
            ):
                findings[uuid] = replace(still_open, age=Age.FIXED, fixed=now)
                needs_peers.discard(uuid)
    return findings.values()


def _finding(device: DeviceReport, run: Manifest, since: Event) -> TrackedFinding:
    return TrackedFinding(
        finding_id(run.job, run.command, DEVICE, device.uuid),
        *(Age.NEW, State.FAILS, DEVICE, f"a device of {device.host} failed its burn-in"),
        *([device.sku], run, since),
        where=device.uuid,
        why=f"Problem: {'; '.join(device.remarks)}.",
    )
