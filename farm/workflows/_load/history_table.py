"""Reading many runs into a ledger, a few at a time."""

from collections.abc import Iterator, Sequence

import pandas as pd
from pandas.api.types import is_string_dtype, union_categoricals

from farm.analysis.history.table import CASE_COLUMNS, TABLE_COLUMNS, HistoryTable
from farm.model.run.manifest import Manifest
from farm.store.location import Store
from farm.store.reader import read_timed_rows

__all__ = ["load_history_table"]

# As they are read, rows take a kilobyte each. In a ledger they take a tenth of that.
_ROWS_AT_ONCE = 100_000

_WRONG = ["wrong_count", "wrong_elements"]
_COLUMNS = list({*CASE_COLUMNS, *TABLE_COLUMNS, *_WRONG})


def load_history_table(store: Store, runs: Sequence[Manifest]) -> HistoryTable:
    """`runs` are oldest first."""
    cases, parts, setups, wrong, start = pd.DataFrame(), [], [], [], 0
    for batch in _batches(runs):
        rows, times = read_timed_rows(store, batch, _COLUMNS, {}, ["time_us"])
        rows.index += start
        cases = pd.concat([cases, rows[list(CASE_COLUMNS)]]).drop_duplicates("case_id", keep="last")
        text = [name for name in TABLE_COLUMNS if is_string_dtype(rows[name].dtype)]
        parts.append(rows[list(TABLE_COLUMNS)].astype(dict.fromkeys(text, "category")))
        times = times[["row", "visit", "time_us"]].assign(row=times["row"] + start)
        setups.append(times.astype({"row": "int32", "visit": "int32", "time_us": "float32"}))
        wrong.append(rows.loc[rows["wrong_count"].notna(), _WRONG])
        start += len(rows)
    joined = {
        name: union_categoricals([part[name] for part in parts])
        if name in text
        else pd.concat([part[name] for part in parts])
        for name in TABLE_COLUMNS
    }
    return HistoryTable(
        cases.set_index("case_id"),
        pd.DataFrame(joined, copy=False),
        pd.concat(setups, ignore_index=True),
        pd.concat(wrong),
    )


def _batches(runs: Sequence[Manifest]) -> Iterator[list[str]]:
    """At least one."""
    batch: list[str] = []
    rows = 0
    for run in runs:
        if batch and rows + run.planned_rows > _ROWS_AT_ONCE:
            yield batch
            batch, rows = [], 0
        batch.append(run.run_id)
        rows += run.planned_rows
    yield batch
