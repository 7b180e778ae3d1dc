"""Chooses the suspects: the cases of a comparison that should be measured again."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.samples import REQUIRED_CONFIRMATIONS
from farm.model.rules.verdict import Verdict

__all__ = ["suspects"]

# A paired case that is still inconclusive after the required confirmations gets more, up to this
# total. An unpaired case does not, because more of them would not reduce the baseline's noise.
_MAX_CONFIRMATIONS = 12

_COLUMNS = [
    *("case_id", "timed_on", "paired", "ratio", "threshold", "allowance", "time_verdict"),
    *("host_ratio", "host_verdict"),
]


def suspects(comparison: Comparison, confirmations: Mapping[tuple[str, str], int]) -> pd.DataFrame:
    """Return the cases that need another confirmation.

    `confirmations` counts those that have been made, by case id and device UUID. The result has:

    - `case_id` and `device_uuid`.
    - `visits`: the minimum number of further confirmations that the case needs.
    - `urgency`: its log ratio as a multiple of the log threshold, for the device time or the host
      time, whichever is larger. A speedup has a negative value, because it cannot fail the run.
    """
    cases, criteria = comparison.cases, comparison.criteria
    cases = cases.loc[cases["ratio"].notna(), _COLUMNS].rename(columns={"timed_on": "device_uuid"})
    keys = zip(cases["case_id"].tolist(), cases["device_uuid"].tolist(), strict=True)
    done = pd.Series([confirmations.get(key, 0) for key in keys], cases.index, int)
    log_ratio = np.log(cases["ratio"])
    log_threshold, allowance = np.log1p(cases["threshold"]), np.log1p(cases["allowance"])
    slow_host = cases["host_ratio"] > 1 + criteria.host_threshold
    # More replicates cannot reduce the uncertainty that comes from the device.
    undecidable = (allowance >= log_threshold) & (np.abs(log_ratio) <= allowance + log_threshold)
    is_suspect = ((cases["time_verdict"] != Verdict.SAME) & ~undecidable) | slow_host
    inconclusive = (cases["time_verdict"] == Verdict.INCONCLUSIVE) | (
        slow_host & (cases["host_verdict"] != Verdict.SLOWER)
    )
    needs_extra = inconclusive & cases["paired"] & (done < _MAX_CONFIRMATIONS)
    urgency = np.fmax(
        log_ratio / log_threshold, np.log(cases["host_ratio"]) / np.log1p(criteria.host_threshold)
    )
    table = cases[["case_id", "device_uuid"]].assign(
        visits=(REQUIRED_CONFIRMATIONS - done).clip(lower=1), urgency=urgency
    )
    pending: pd.Series[bool] = is_suspect & ((done < REQUIRED_CONFIRMATIONS) | needs_extra)
    return table[pending]
