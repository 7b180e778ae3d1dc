"""Finds the runs and rows that a selector has missed, and that could change a verdict."""

from collections.abc import Iterator, Sequence

from farm.analysis.compare.fingerprints import FINGERPRINT_COLUMNS
from farm.analysis.compare.side import Side
from farm.model.case import Case
from farm.model.rules.patterns import sku_matches
from farm.model.run.manifest import Manifest
from farm.model.run.row_counts import missing_manifest
from farm.model.text import listed, quoted
from farm.store.audit import runs_without_manifest
from farm.store.location import Store
from farm.store.selector import Selection

__all__ = ["failed_start_gaps", "selector_gaps"]

# The values of these columns are known before a case runs. All others depend on its result.
_PLANNED_COLUMNS = {
    *(*Case._fields, *FINGERPRINT_COLUMNS, "case_id", "name", "suite", "weight", "target"),
    *("device_kind", "started_at", "schema_version"),
}


def selector_gaps(store: Store, selector: str, selection: Selection) -> Iterator[str]:
    """Yield a gap for terms that could hide failures, and for runs that no selector can see."""
    if on_results := [column for column in selection.equal if column not in _PLANNED_COLUMNS]:
        yield (
            f"{quoted(selector)} chooses rows by their results ({listed(on_results)}), which can "
            "hide failures"
        )
    if not selection.is_by_id:
        yield from map(missing_manifest, runs_without_manifest(store))


def failed_start_gaps(selection: Selection, side: Side, runs: Sequence[Manifest]) -> Iterator[str]:
    """Yield a gap for each newer submit that would be the candidate, if it had loaded on its SKU.

    Such a run has no fingerprints there, so the selector falls back to an older run.
    """
    equal, jobs = selection.equal, {run.job for run in side.runs}
    names_library = any(column.startswith("library_") for column in equal)
    if names_library or not set(selection.run_terms) <= {"latest", "latest~0"}:
        return
    any_job = bool(selection.run_terms) and "job" not in equal
    for position, run in enumerate(runs):
        if not (
            run.started_at > side.runs[-1].started_at
            and (run.command, run.state != "complete") == ("submit", True)
            and (any_job or run.job in jobs)
            and selection.labels.items() <= run.labels.items()
            and equal.get("environment") in (None, *run.environments)
        ):
            continue
        repeated = {sku for later in runs[position:] if later.job == run.job for sku in later.skus}
        skus = sorted(set(side.stacks["device_name"].dropna()) - repeated)
        if missed := [sku for sku in skus if _was_to_run_on(run, sku, equal.get("driver_version"))]:
            why = (run.stopped_by or "it has not finished").splitlines()[0]
            yield f"the newer run {run.run_id} did not start on {listed(missed)} ({why})"


def _was_to_run_on(run: Manifest, sku: str, driver: str | None) -> bool:
    """Return whether a run was meant for a SKU. If it did not get to know its SKUs, assume so."""
    coverage = run.coverage
    return (
        any(target.sku == sku and driver in (None, target.driver) for target in coverage.targets)
        or any(sku_matches(pattern, sku) for pattern in coverage.absent)
        or bool(coverage.unknown)
        or not (coverage.targets or coverage.absent or run.fingerprints)
    )
