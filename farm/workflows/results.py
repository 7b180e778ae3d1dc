"""Looking into a store, and labelling its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from farm.analysis.run.summary import status_counts
from farm.analysis.run.variants import AGREEMENT_COLUMNS, side_by_side
from farm.model.axes import (
    Effect,
    axes_with,
)
from farm.model.errors import NoMatch, UserError
from farm.model.run.manifest import PIN, Manifest
from farm.model.text import quoted
from farm.spec.values import SPELLINGS
from farm.store.lease import with_current_state
from farm.store.location import locate_store
from farm.store.manifests import list_runs, write_manifest
from farm.store.reader import read_rows
from farm.store.selector import check_labels, select, select_one

__all__ = ["label_run", "later_pins", "load_results", "load_runs", "load_side_by_side"]

_OUTCOME = ("status", "failed_check")


def load_results(
    selector: str = "latest",
    *,
    store: str | Path | None = None,
    columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Load the stored rows that a selector matches, with all columns or with the given ones."""
    target = locate_store(store)
    selection = select(target, selector, spellings=SPELLINGS)
    return read_rows(target, selection.run_ids, columns, selection.equal)


def load_side_by_side(selector: str = "latest", *, store: str | Path | None = None) -> pd.DataFrame:
    """Raises NoMatch if no problem was run in more than one way."""
    target = locate_store(store)
    selection = select(target, selector, spellings=SPELLINGS)
    # An outcome picks problems, each with all its variants.
    outcome = {key: value for key, value in selection.equal.items() if key in _OUTCOME}
    equal = {key: value for key, value in selection.equal.items() if key not in _OUTCOME}
    found = side_by_side(read_rows(target, selection.run_ids, AGREEMENT_COLUMNS, equal), outcome)
    if found.empty:
        raise NoMatch(
            f"{quoted(selector)} has no cases that differ only in one of these axes: "
            + ", ".join(axes_with(Effect.VARIANT))
        )
    return found


def load_runs(store: str | Path | None = None) -> list[tuple[Manifest, dict[str, int]]]:
    """Newest first, each with its rows counted by status.

    A run whose submitter was killed is stored as `running`, and is `incomplete` here.
    """
    target = locate_store(store)
    runs = [with_current_state(target, run) for run in reversed(list_runs(target))]
    rows = read_rows(target, [run.run_id for run in runs], ["run_id", "status"])
    counts = status_counts(rows, ["run_id"]).to_dict("index")
    return [
        (run, {str(status): n for status, n in counts.get(run.run_id, {}).items() if n})
        for run in runs
    ]


def label_run(
    selector: str,
    labels: Mapping[str, str],
    remove: Sequence[str] = (),
    *,
    store: str | Path | None = None,
) -> Manifest:
    """Set and remove labels of the one run that the selector finds."""
    check_labels(labels)
    target = locate_store(store)
    run = select_one(target, selector)
    if absent := [key for key in remove if key not in run.labels]:
        raise UserError(f"run {run.run_id} has no label {quoted(absent[0])}")
    kept = {key: value for key, value in run.labels.items() if key not in remove}
    labelled = replace(run, labels={**kept, **labels})
    write_manifest(target, labelled)
    return labelled


def later_pins(run: Manifest, *, store: str | Path | None = None) -> list[str]:
    """The ids of newer runs that are pinned as this one is, and so take its place."""
    return [
        other.run_id
        for other in list_runs(locate_store(store))
        if PIN in run.labels
        and (other.job, other.skus, other.labels.get(PIN)) == (run.job, run.skus, run.labels[PIN])
        and other.started_at > run.started_at
    ]
