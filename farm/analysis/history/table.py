"""Every result of many runs, in few enough bytes that a million fit."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.history.events import SERIES_COLUMNS
from farm.model.case import Case
from farm.model.run.result import FAILING

__all__ = ["CASE_COLUMNS", "TABLE_COLUMNS", "HistoryTable"]

CASE_COLUMNS = ("case_id", "name", "suite", *Case._fields)
TABLE_COLUMNS = (
    *SERIES_COLUMNS,
    *("status", "failed_check", "message", "grid", "host", "device_uuid"),
    *("max_error", "max_error_bound", "frobenius_error", "frobenius_error_bound"),
    *("tflops", "host_us", "sm_clock_mhz"),
)


@dataclass(frozen=True)
class HistoryTable:
    cases: pd.DataFrame
    """Each case once, by its id."""
    rows: pd.DataFrame
    """Oldest run first. Text is held as categories."""
    setups: pd.DataFrame
    """`row`, `visit` and `time_us`."""
    wrong: pd.DataFrame
    """`wrong_count` and `wrong_elements` of the rows that have them."""

    def failing_since(self, case_id: str, run_id: str, environment: str, sku: str) -> str:
        """The first run of the unbroken line of failures that ends with this one."""
        rows = self.rows[self.rows["case_id"] == case_id]
        rows = rows[(rows["environment"] == environment) & (rows["device_name"] == sku)]
        rows = rows[rows["job"].isin(rows["job"][rows["run_id"] == run_id])]
        failed = rows["status"].isin(FAILING).groupby(rows["run_id"].astype(str), sort=False).any()
        line = failed[:run_id][::-1].cummin() if run_id in failed else failed[:0]
        return str(line.index[line.sum() - 1]) if line.any() else run_id
