"""Analyzes many runs together: how cases changed over time, and how devices differ."""

from dataclasses import replace
from pathlib import Path

from farm.analysis.history.events import HISTORY_COLUMNS, History, trace_history
from farm.analysis.history.outlier_devices import FLEET_COLUMNS, DeviceReport, survey_fleet
from farm.model.run.manifest import criteria_of
from farm.spec.values import SPELLINGS
from farm.store.audit import warn_about_rows
from farm.store.location import Store, locate_store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.selector import Selection, select
from farm.workflows._load.read_side import fingerprints_of

__all__ = ["SURVEYED_RUNS", "fleet", "history"]

# The default number of runs over which devices are compared, here and in the dashboard.
SURVEYED_RUNS = 10


def history(
    selector: str | None = None, *, store: str | Path | None = None, most_runs: int = 100
) -> History:
    """Find the runs in which cases became slower or faster, in a step or by drifting.

    It analyzes the newest `most_runs` runs that the selector matches. By default, these are runs of
    the latest run's job.

    Returns a `History`. Each of its `events` is one change, with the cases that it affects and the
    differences between the fingerprints before and after it.

    Raises UserError if the selector is invalid or matches nothing.
    """
    target = locate_store(store)
    found = _select_newest(target, selector, most_runs)
    rows = read_rows(target, found.run_ids, HISTORY_COLUMNS, found.equal | {"timed": True})
    return trace_history(
        found.runs, rows, fingerprints_of(found, found.runs), criteria_of(found.runs)
    )


def fleet(
    selector: str | None = None, *, store: str | Path | None = None, most_runs: int = SURVEYED_RUNS
) -> list[DeviceReport]:
    """Compare each device with the other devices of its SKU.

    `selector` and `most_runs` choose the runs, as for `history`.

    Returns one report per device, sorted by SKU and then slowest first. A report has `remarks` if
    its device is slow, gives different output bits, or fails a case that another device passes.

    Raises UserError if the selector is invalid or matches nothing.
    """
    target = locate_store(store)
    found = _select_newest(target, selector, most_runs)
    rows = read_rows(target, found.run_ids, FLEET_COLUMNS, found.equal)
    return survey_fleet(rows, criteria_of(found.runs))


def _select_newest(store: Store, selector: str | None, most_runs: int) -> Selection:
    """Select the newest runs that match, or with no selector those of the latest run's job."""
    runs = list_runs(store)
    found = select(
        store, "latest" if selector is None else selector, runs=runs, spellings=SPELLINGS
    )
    if selector is None:
        found = replace(found, runs=[run for run in runs if run.job == found.runs[0].job])
    found = replace(found, runs=found.runs[-most_runs:])
    warn_about_rows(store, found.runs)
    return found
