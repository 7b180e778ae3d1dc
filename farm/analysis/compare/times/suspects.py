"""Chooses the suspects: the cases of a comparison that should be measured again."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.times.samples import MAX_CONFIRMATIONS, REQUIRED_CONFIRMATIONS
from farm.analysis.compare.times.whole_run import MIN_CASES, is_paired_sample
from farm.model.rules.verdict import Verdict

__all__ = ["suspects"]

# On a GPU, a paired change is clear if it is this many times the smallest that would be flagged. It
# then needs only a few confirmations. A CPU's processes have outliers of any size.
_CLEAR_FACTOR = 2
_CONFIRMATIONS_IF_CLEAR = 2

# If a whole run seems slower, this many of its cases are paired with the baseline's software.
_WHOLE_RUN_SAMPLE = 2 * MIN_CASES

_COLUMNS = [
    *("case_id", "timed_on", "paired", "ratio", "threshold", "allowance", "time_verdict"),
    *("host_ratio", "host_verdict", "same_card", "remeasured", "kernel_changed", "run_slowdown"),
    *("device_name", "backend", "library_build_id", "base_library_build_id", "candidate_us"),
    *("base_time_us", "device_kind", "detectable", "settled"),
]


def suspects(
    comparison: Comparison,
    confirmations: Mapping[tuple[str, str], int],
    rebuildable: Collection[tuple[str, str]] = (),
) -> pd.DataFrame:
    """Return the cases that need another confirmation.

    `confirmations` counts those that have been made, by case id and device UUID. `rebuildable` are
    the SKUs and backends for which the baseline's software can be measured too. The result has:

    - `case_id` and `device_uuid`.
    - `with_baseline`: whether the baseline's software should be measured in turns with it.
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
    can_rebuild = pd.MultiIndex.from_frame(cases[["device_name", "backend"]]).isin(
        list(rebuildable)
    )
    unpaired = ~cases["same_card"] & can_rebuild
    is_suspect = ((cases["time_verdict"] != Verdict.SAME) & (~undecidable | unpaired)) | slow_host
    if unpaired.any():
        is_suspect |= unpaired & _worth_pairing(cases, unpaired)
    unsettled = ~cases["settled"] & cases["paired"]
    is_suspect |= unsettled & (done > 0)
    open_host = slow_host & (cases["host_verdict"] != Verdict.SLOWER) & cases["paired"]
    most = cases["device_kind"].map(MAX_CONFIRMATIONS).astype(int)
    needs_extra = (unsettled | open_host) & (done < most)
    is_clear = np.abs(log_ratio) > _CLEAR_FACTOR * np.log1p(cases["detectable"])
    is_clear &= cases["paired"] & (cases["device_kind"] == "gpu") & ~slow_host
    required = np.where(is_clear, _CONFIRMATIONS_IF_CLEAR, REQUIRED_CONFIRMATIONS)
    urgency = np.fmax(
        log_ratio / log_threshold, np.log(cases["host_ratio"]) / np.log1p(criteria.host_threshold)
    )
    table = cases[["case_id", "device_uuid"]].assign(
        with_baseline=unpaired | cases["remeasured"],
        visits=(required - done).clip(lower=1),
        urgency=urgency,
    )
    pending: pd.Series[bool] = is_suspect & ((done < required) | needs_extra)
    return table[pending]


def _worth_pairing(cases: pd.DataFrame, unpaired: "pd.Series[bool]") -> "pd.Series[bool]":
    """Return whether there is a reason to look for a change that different GPUs would hide.

    The same kernels and grids from the same build give no such reason.
    """
    new_build = cases["library_build_id"] != cases["base_library_build_id"]
    seems_slower = cases["ratio"] > 1 + cases["threshold"]
    # Case ids are hashes, so the first few are a random sample.
    in_slow_run = cases[(unpaired & cases["run_slowdown"].notna())].sort_values("case_id")
    done = cases["device_name"][is_paired_sample(cases)].value_counts()
    wanted = _WHOLE_RUN_SAMPLE - in_slow_run["device_name"].map(done).astype(float).fillna(0)
    sample = in_slow_run.index[in_slow_run.groupby("device_name").cumcount() < wanted]
    others = cases["kernel_changed"] | (new_build & seems_slower & cases["run_slowdown"].isna())
    return others | cases.index.isin(sample)
