"""Reads stored rows and plans into pandas DataFrames."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from farm.model.case import Case
from farm.model.errors import UserError
from farm.store.conditions import Condition, matches
from farm.store.location import Store
from farm.store.parts import scan, scan_runs
from farm.store.schema import PLAN_SCHEMA

__all__ = ["read_compared_rows", "read_plan", "read_rows", "read_timed_rows"]

_NESTED = ("replicates", "confirmations")


def read_rows(
    store: Store,
    run_ids: Sequence[str],
    columns: Sequence[str] | None = None,
    equal: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return the rows of these runs whose columns match `equal`."""
    return _to_frame(_read(store, run_ids, columns, equal))


def read_timed_rows(
    store: Store,
    run_ids: Sequence[str],
    columns: Sequence[str],
    equal: Mapping[str, Any],
    fields: Sequence[str] = ("time_us", "host_us"),
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the matching rows, and a second table with one row per replicate.

    The second table has the `fields` of each replicate, and these columns:

    - `row`: the position of the replicate's row in the first table.
    - `visit`: 0 for the first measurement, and otherwise the confirmation round.
    - `number`: the position of the replicate among those with the same `row` and `visit`.
    """
    table = _read(store, run_ids, [*columns, *_NESTED], equal)
    return _to_frame(table.drop_columns(list(_NESTED))), _replicates(table, _NESTED, fields)


def read_compared_rows(
    store: Store, run_ids: Sequence[str], columns: Sequence[str], equal: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
    """Return the tables of `read_timed_rows`, and any replicates of a rebuilt baseline."""
    nested, fields = [*_NESTED, "baseline_confirmations"], ("time_us", "host_us")
    table = _read(store, run_ids, [*columns, *nested], equal)
    has_baseline = table[nested[-1]].null_count < len(table)
    of_baseline = _replicates(table, nested[-1:], fields) if has_baseline else None
    return _to_frame(table.drop_columns(nested)), _replicates(table, _NESTED, fields), of_baseline


def _replicates(table: pa.Table, names: Sequence[str], fields: Sequence[str]) -> pd.DataFrame:
    frames = []
    for name in names:
        nested = table[name].combine_chunks()
        items = nested.flatten()
        times = {key: items.field(key) for key in fields}
        flat = pa.table({"row": nested.value_parent_indices(), **times}).to_pandas()
        frames.append(flat.assign(visit=0 if name == "replicates" else items.field("visit")))
    replicates: pd.DataFrame = pd.concat(frames, ignore_index=True).astype(
        {"row": int, "visit": int}
    )
    replicates["number"] = replicates.groupby(["row", "visit"]).cumcount()
    return replicates


def read_plan(
    store: Store, run_id: str, columns: Sequence[str], other_platform: str | None = None
) -> pd.DataFrame:
    """Return these columns of a run's plan, with one row per planned case.

    `other_platform` chooses the plan of one of the manifest's `other_suites`.
    """
    path = store.plan(run_id, other_platform)
    try:
        return _to_frame(scan(store, [path], PLAN_SCHEMA, columns=list(columns)))
    except (ValueError, OSError) as error:
        raise UserError(f"the plan {store.shown(path)} is missing or damaged: {error}") from None


def _read(
    store: Store,
    run_ids: Sequence[str],
    columns: Sequence[str] | None,
    equal: Mapping[str, Any] | None,
) -> pa.Table:
    filters = [_column_filter(column, value) for column, value in (equal or {}).items()]
    combined = reduce(and_, filters) if filters else None
    return scan_runs(store, run_ids, columns=columns and list(columns), filter=combined)


def _column_filter(column: str, value: Any) -> Any:
    """Return a filter for a value or a `Condition`. In an axis, null stands for the default."""
    if column == "package":
        return pc.match_substring_regex(ds.field("distributions"), f"(^| ){re.escape(value)}(,|$)")
    field = ds.field(column)
    wanted = value.applied_to(field) if isinstance(value, Condition) else field == value
    is_default = column in Case._field_defaults and matches(value, Case._field_defaults[column])
    return wanted | field.is_null() if is_default else wanted


def _to_frame(table: pa.Table) -> pd.DataFrame:
    # A row that was written before an axis existed gets the default value of that axis.
    for position, name in enumerate(table.column_names):
        if name in Case._field_defaults and table.column(position).null_count:
            table = table.set_column(
                position, name, table[name].fill_null(Case._field_defaults[name])
            )
    # With nullable types, an integer column that has missing values does not become a float column.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get)
    return frame
