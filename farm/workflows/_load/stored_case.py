"""Finding one case in the store."""

from typing import Any, NamedTuple

import pandas as pd

from farm.model.case import Case
from farm.model.errors import NoMatch, UserError
from farm.model.run.manifest import Manifest
from farm.model.run.result import FAILING
from farm.model.text import listed, quoted, unknown
from farm.spec.values import SPELLINGS
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.selector import Selection, select

__all__ = ["StoredCase", "counterparts", "find_case"]

# The search for an earlier result goes no further back.
_EARLIER_RUNS = 10


class StoredCase(NamedTuple):
    run: Manifest
    row: dict[Any, Any]
    """A gap is None."""

    @property
    def case(self) -> Case:
        return Case(*(self.row[axis] for axis in Case._fields))


def find_case(store: Store, case: str, selector: str | None, environment: str | None) -> StoredCase:
    """In the newest of the runs that has it: a failing row if there is any, and else the last."""
    if not case:
        raise UserError("name a case by its id, the start of that, or its name")
    selection = Selection(list_runs(store), {})
    if selector is not None or not selection.runs:
        selection = select(store, selector or "latest", runs=selection.runs, spellings=SPELLINGS)
    runs, equal = selection.runs, selection.equal
    if environment is not None:
        known = dict.fromkeys(name for run in runs for name in run.environments)
        if environment not in known:
            raise UserError(unknown("environment", environment, known))
        equal = equal | {"environment": environment}
    for run in reversed(runs):
        names = read_rows(store, [run.run_id], ["case_id", "name", "suite"], equal)
        named = (names["name"] == case) | (names["suite"] + "/" + names["name"] == case)
        ids = names["case_id"][named | names["case_id"].str.startswith(case.lower())].unique()
        if len(ids) > 1:
            raise UserError(f"{quoted(case)} begins several ids: {listed(sorted(ids))}")
        if len(ids):
            rows = read_rows(store, [run.run_id], None, equal | {"case_id": ids[0]})
            failing = rows[rows["status"].isin(FAILING)]
            return StoredCase(run, _records(failing if len(failing) else rows)[-1])
    raise NoMatch(f"no run that was chosen has the case {quoted(case)}; `farm results` lists them")


def counterparts(store: Store, stored: StoredCase) -> list[dict[Any, Any]]:
    """Its rows on the same SKU: in its run's other environments, or else in the job's last run."""
    run, row = stored
    equal = {key: row[key] for key in ("case_id", "device_name", "cache", "method_version")}
    rows = read_rows(store, [run.run_id], None, equal)
    rows = rows[rows["environment"] != row["environment"]]
    earlier = [r for r in list_runs(store) if r.job == run.job and r.started_at < run.started_at]
    for other in reversed(earlier[-_EARLIER_RUNS:]):
        if len(rows):
            break
        rows = read_rows(store, [other.run_id], None, equal)
    return _records(rows.drop_duplicates(["environment", "driver_version"]))


def _records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    return rows.astype(object).where(rows.notna(), None).to_dict("records")
