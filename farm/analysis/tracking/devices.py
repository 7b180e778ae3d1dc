"""Follows the devices that a job's burn-ins name, from the first such run until they pass."""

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


def device_findings(
    runs: Sequence[Manifest],
    current: Collection[str],
    burn_in: Callable[[Manifest], Sequence[DeviceReport]],
    fixed_after: datetime | None,
) -> Iterator[TrackedFinding]:
    """Yield a finding for each device that a current run names, or has found healthy again.

    `runs` are one job's, oldest first, and `current` has the ids of the current runs. A fix is also
    reported if its run started `fixed_after`.
    """
    named: dict[str, tuple[TrackedFinding, DeviceReport]] = {}
    for run in runs:
        now, is_current = Event(run.started_at, run.run_id), run.run_id in current
        for device in burn_in(run):
            finding, before = named.get(device.uuid, (None, device))
            if device.remarks:
                since = finding.since if finding else now
                named[device.uuid] = _finding(device, run, since, current), device
            # A device that had no peer in this run may be as slow as before.
            elif finding and run.whole and (device.shared_cases or not before.shared_cases):
                del named[device.uuid]
                if is_current or (fixed_after and run.started_at > fixed_after):
                    yield replace(finding, age=Age.FIXED, fixed=now)
    yield from (finding for finding, _ in named.values() if finding.run.run_id in current)


def _finding(
    device: DeviceReport, run: Manifest, since: Event, current: Collection[str]
) -> TrackedFinding:
    return TrackedFinding(
        finding_id(run.job, DEVICE, device.uuid, str(since.run_id)),
        Age.NEW if since.run_id in current else Age.ONGOING,
        *(State.FAILS, DEVICE, "1 device failed its burn-in", [device.sku], run, since),
        where=f"{device.host}, {device.uuid}",
        why=f"The device's problems: {'; '.join(device.remarks)}.",
    )
