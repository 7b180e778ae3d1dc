"""Chooses the terms of a long k that a run's exact pass covers.

Each run has another phase, so that nightlies cover all terms over time. A case that has failed
keeps its phase until it passes, because otherwise it would seem fixed in the next run.
"""

import zlib
from contextlib import suppress
from dataclasses import replace

from farm.model.errors import UserError
from farm.model.run.manifest import Manifest
from farm.model.run.result import FAILING, Check, Status
from farm.model.run.settings import K_PHASES
from farm.store.location import Store
from farm.store.manifests import read_manifest
from farm.store.reader import read_rows

__all__ = ["with_k_phases"]

# The job's previous run is looked for among this many of the newest runs.
_SEARCHED_RUNS = 200


def with_k_phases(store: Store, run: Manifest) -> Manifest:
    """Return the manifest of a new run, with its own phase and those that failed cases keep."""
    kept: dict[str, int] = {}
    # A damaged run is reported by the commands that judge it, and must not stop a new one.
    with suppress(UserError):
        newest_first = sorted((path.parent.name for path in store.manifests()), reverse=True)
        earlier = (read_manifest(store, run_id) for run_id in newest_first[:_SEARCHED_RUNS])
        if previous := next((each for each in earlier if each.job == run.job), None):
            kept = _phases_of_failures(store, previous)
    phase = zlib.crc32(run.run_id.encode()) % K_PHASES
    return replace(run, settings=replace(run.settings, k_phase=phase, kept_k_phases=kept))


def _phases_of_failures(store: Store, run: Manifest) -> dict[str, int]:
    """Return the phase of each case that failed the exact pass in this run, or still keeps one."""
    runs, kept = [run.run_id], dict(run.settings.kept_k_phases)
    if kept:
        rows = read_rows(store, runs, ["case_id", "status", "verified"])
        passed = set(rows["case_id"][(rows["status"] == Status.PASS) & rows["verified"]])
        fixed = passed.difference(rows["case_id"][rows["status"].isin(FAILING)])
        kept = {case_id: phase for case_id, phase in kept.items() if case_id not in fixed}
    failed = read_rows(store, runs, ["case_id", "k_phase"], {"failed_check": Check.EXACT.value})
    return kept | {case_id: int(phase) for case_id, phase in failed.dropna().to_numpy()}
