"""Holds the results of many runs in a compact form, so that a million rows fit in memory."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.history.events import SERIES_COLUMNS
from farm.model.case import Case

__all__ = ["CASE_COLUMNS", "TABLE_COLUMNS", "HistoryTable"]

CASE_COLUMNS = ("case_id", "name", "suite", *Case._fields)
TABLE_COLUMNS = (
    *SERIES_COLUMNS,
    *("status", "failed_check", "message", "grid", "host", "device_uuid"),
    *("max_error", "max_error_bound", "frobenius_error", "frobenius_error_bound"),
    *("tflops", "host_us", "sm_clock_mhz", "energy_mj"),
)


@dataclass(frozen=True)
class HistoryTable:
    """Every result of the runs in a dashboard."""

    cases: pd.DataFrame
    """The `CASE_COLUMNS` of each case, indexed by its id."""
    rows: pd.DataFrame
    """The `TABLE_COLUMNS` of each result, oldest run first. Text columns are categorical."""
    replicates: pd.DataFrame
    """The `row`, `visit` (the confirmation round) and `time_us` of each replicate."""
    wrong_outputs: pd.DataFrame
    """The `wrong_count` and `wrong_elements` of the rows that have them."""
    waivers: "pd.Series[str]"
    """The reason of the known issue, for each row whose failure its run waives."""
