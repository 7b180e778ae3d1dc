"""Finds one case in the store, and the other results that it can be compared with."""

from typing import Any, NamedTuple

import pandas as pd

from farm.model.case import Case
from farm.model.errors import NoMatch, UserError
from farm.model.run.manifest import Manifest
from farm.model.run.result import FAILING, Status
from farm.model.run.software import Software
from farm.model.text import listed, quoted, unknown
from farm.spec.values import SPELLINGS
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.selector import Selection, select

__all__ = ["StoredCase", "counterparts", "find_case"]

# The search for an earlier result covers at most this many runs.
_EARLIER_RUNS = 10


class StoredCase(NamedTuple):
    """One stored row, and the run that it belongs to."""

    run: Manifest
    row: dict[Any, Any]
    """The row's values by column. A missing value is None."""

    @property
    def case(self) -> Case:
        """The row's case, with the earlier calls that it was found to need in order to fail."""
        case = Case(*(self.row[axis] for axis in Case._fields))
        return case._replace(after=self.row["earlier_calls"] or case.after)


def find_case(store: Store, case: str, selector: str | None, environment: str | None) -> StoredCase:
    """Find a case by its id, a prefix of its id, or its name, in the newest run that has it.

    If that run has several rows for the case, return the last failing one, or else the last one.
    A reference environment is used only if no other one is selected, and a skipped row only if
    the case ran nowhere.
    """
    if not case:
        raise UserError("name a case by its id, the start of its id, or its name")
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
            raise UserError(
                f"{quoted(case)} begins several ids, so give one of: {listed(sorted(ids))}"
            )
        if len(ids):
            rows = read_rows(store, [run.run_id], None, equal | {"case_id": ids[0]})
            judged = rows[rows["environment"].isin(run.judged_environments)]
            rows = judged if len(judged) else rows
            ran = rows[rows["status"] != Status.SKIPPED]
            rows = ran if len(ran) else rows
            failing = rows[rows["status"].isin(FAILING)]
            return StoredCase(run, _records(failing if len(failing) else rows)[-1])
    raise NoMatch(f"no selected run has the case {quoted(case)}; `farm results` lists the cases")


def counterparts(store: Store, stored: StoredCase) -> list[dict[Any, Any]]:
    """Return other rows of the same case, on the same SKU and in the same timing mode.

    They come from the other environments of its run. If there are none, they come from the newest
    earlier run of the job that has the case, and from the newest that had other software, because
    a slowdown may be some nights old.
    """
    run, row = stored
    equal = {key: row[key] for key in ("case_id", "device_name", "cache", "method_version")}
    rows = read_rows(store, [run.run_id], None, equal)
    rows = rows[rows["environment"] != row["environment"]]
    if len(rows):
        return _records(rows.drop_duplicates(["environment", "driver_version"]))
    earlier = [r for r in list_runs(store) if r.job == run.job and r.started_at < run.started_at]
    software = Software.of(row)
    upgraded = [r for r in earlier if all(each.software != software for each in r.fingerprints)]
    for runs in (earlier, upgraded):
        found = (read_rows(store, [r.run_id], None, equal) for r in reversed(runs[-_EARLIER_RUNS:]))
        rows = pd.concat([rows, next(filter(len, found), None)])
    return _records(rows.drop_duplicates(["run_id", "environment", "driver_version"]))


def _records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    return rows.astype(object).where(rows.notna(), None).to_dict("records")
