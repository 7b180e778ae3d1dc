"""Chooses the terms of a long k that a run's exact pass covers.

Each run has another phase, so that nightlies cover all terms over time. A case that has failed is
also checked with that phase from then on, because otherwise it would seem fixed in the next run.
"""

import zlib
from contextlib import suppress
from dataclasses import replace

from farm.model.errors import UserError
from farm.model.run.manifest import Manifest
from farm.model.run.result import Check
from farm.model.run.settings import K_PHASES
from farm.store.location import Store
from farm.store.manifests import read_manifest
from farm.store.reader import read_rows

__all__ = ["with_k_phases"]

# The job's runs are looked for among this many of the newest runs. Several are used, because runs
# that overlap do not know each other's failures.
_SEARCHED_RUNS, _USED_RUNS = 200, 5

# A manifest keeps the phases of this many cases, which are those that failed last.
_MAX_KEPT = 2_000


def with_k_phases(store: Store, run: Manifest, job: str) -> Manifest:
    """Return the manifest of a new run, with the phases in which the cases of `job` have failed.

    A run of `submit` also gets a phase of its own. The runs of a bisection must all have the same.
    """
    kept: dict[str, int] = {}
    for earlier in reversed(_newest_runs(store, job)):
        failing = {"failed_check": Check.EXACT.value}
        failed = read_rows(store, [earlier.run_id], ["case_id", "k_phase"], failing).dropna()
        newer = {**earlier.settings.kept_k_phases, **{x: int(y) for x, y in failed.to_numpy()}}
        kept = {case_id: kept[case_id] for case_id in kept if case_id not in newer} | newer
    settings = replace(run.settings, kept_k_phases=dict(list(kept.items())[-_MAX_KEPT:]))
    if run.command == "submit":
        settings = replace(settings, k_phase=zlib.crc32(run.run_id.encode()) % K_PHASES)
    return replace(run, settings=settings)


def _newest_runs(store: Store, job: str) -> list[Manifest]:
    """Return the job's last few runs, newest first."""
    runs: list[Manifest] = []
    newest_first = sorted((path.parent.name for path in store.manifests()), reverse=True)
    for run_id in newest_first[:_SEARCHED_RUNS]:
        # A damaged run is reported by the commands that judge it, and must not stop a new one.
        with suppress(UserError):
            if len(runs) < _USED_RUNS and (run := read_manifest(store, run_id)).job == job:
                runs.append(run)
    return runs
