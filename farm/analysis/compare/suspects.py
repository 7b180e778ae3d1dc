"""Which cases to measure again."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.samples import CONFIRMING_VISITS
from farm.model.rules.verdict import Verdict

__all__ = ["suspects"]

# A paired case that is still open after its confirming visits gets more, up to this many.
# Between runs, the baseline's noise would remain.
_MOST_VISITS = 12


def suspects(comparison: Comparison, visits: Mapping[tuple[str, str], int]) -> pd.DataFrame:
    """`case_id`, `device_uuid`, the `visits` that it still needs at least, and its `urgency`.

    `visits` counts those that each case id has had on each card since its first measurement.
    """
    cases, criteria = comparison.cases, comparison.criteria
    cases = cases[cases["ratio"].notna()]
    cases = cases.assign(device_uuid=cases["timed_on"])
    places = zip(cases["case_id"].tolist(), cases["device_uuid"].tolist(), strict=True)
    had = pd.Series([visits.get(place, 0) for place in places], cases.index, int)
    change = np.log(cases["ratio"])
    counts, allowance = np.log1p(cases["threshold"]), np.log1p(cases["allowance"])
    slow_host = cases["host_ratio"] > 1 + criteria.host_threshold
    # No number of set-ups narrows what the card may have done.
    hopeless = (allowance >= counts) & (np.abs(change) <= allowance + counts)
    unsettled = ((cases["time_verdict"] != Verdict.SAME) & ~hopeless) | slow_host
    still_open = (cases["time_verdict"] == Verdict.INCONCLUSIVE) | (
        slow_host & (cases["host_verdict"] != Verdict.SLOWER)
    )
    more = still_open & cases["paired"] & (had < _MOST_VISITS)
    # In thresholds. A slowdown gates and a gain does not, so a gain waits.
    urgency = np.fmax(
        change / counts, np.log(cases["host_ratio"]) / np.log1p(criteria.host_threshold)
    )
    found = cases[["case_id", "device_uuid"]].assign(
        visits=(CONFIRMING_VISITS - had).clip(lower=1), urgency=urgency
    )
    wanted: pd.Series[bool] = unsettled & ((had < CONFIRMING_VISITS) | more)
    return found[wanted]
