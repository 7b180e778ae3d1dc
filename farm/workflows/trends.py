"""Looking over many runs: how cases changed with time, and how cards differ."""

from dataclasses import replace
from pathlib import Path

from farm.analysis.history.events import HISTORY_COLUMNS, History, trace_history
from farm.analysis.history.outlier_devices import FLEET_COLUMNS, DeviceReport, survey_fleet
from farm.model.run.manifest import criteria_of
from farm.spec.values import SPELLINGS
from farm.store.location import Store, locate_store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.selector import Selection, select
from farm.workflows._load.sides import stacks_of

__all__ = ["SURVEYED_RUNS", "fleet", "history"]

SURVEYED_RUNS = 10


def history(
    selector: str | None = None, *, store: str | Path | None = None, most_runs: int = 100
) -> History:
    """Of the newest runs that the selector finds; by default, those of the latest run's job."""
    target = locate_store(store)
    found = _newest(target, selector, most_runs)
    rows = read_rows(target, found.run_ids, HISTORY_COLUMNS, found.equal | {"timed": True})
    return trace_history(found.runs, rows, stacks_of(found, found.runs), criteria_of(found.runs))


def fleet(
    selector: str | None = None, *, store: str | Path | None = None, most_runs: int = SURVEYED_RUNS
) -> list[DeviceReport]:
    """Each card against the others of its SKU, in the same runs as `history` takes."""
    target = locate_store(store)
    found = _newest(target, selector, most_runs)
    rows = read_rows(target, found.run_ids, FLEET_COLUMNS, found.equal)
    return survey_fleet(rows, criteria_of(found.runs))


def _newest(store: Store, selector: str | None, most_runs: int) -> Selection:
    runs = list_runs(store)
    found = select(
        store, "latest" if selector is None else selector, runs=runs, spellings=SPELLINGS
    )
    if selector is None:
        found = replace(found, runs=[run for run in runs if run.job == found.runs[0].job])
    return replace(found, runs=found.runs[-most_runs:])
