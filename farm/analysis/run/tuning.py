"""Chooses the best instance of each case in a sweep.

The fastest instance of a sweep, the challenger, may have been lucky. So it is preferred to the
default only if it is also faster in new replicates, which are measured after it was chosen.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from farm.analysis.compare.times.speed import FALSE_ALARMS
from farm.model.case import Case
from farm.model.kinds import UNTIMED_KINDS
from farm.model.rules.verdict import Criteria
from farm.model.run.result import FAILING, Status

__all__ = ["TUNING_COLUMNS", "best_instances", "confirmed_gain"]

_IDENTITY = ("case_id", "suite", "name", "environment", "device_name", "library_version")
_AXES = tuple(axis for axis in Case._fields if axis not in ("algo", "probe"))
_ALGORITHM = ("algo_id", "algo_tile", "algo_split_k", "algo_config", "kernel")
_SWEEP = ("instances", "challenger", "default_us", "challenger_us")

TUNING_COLUMNS = (*_IDENTITY, *_AXES, *_ALGORITHM, *_SWEEP, "job", "status", "message", "time_us")


def best_instances(rows: pd.DataFrame, criteria: Criteria) -> pd.DataFrame:
    """Return one row per case, with its best instance and the `gain` over the default.

    `best` is a value of `algo`, or null if no instance was correct. The false alarm rate is divided
    among the cases that have a challenger (Bonferroni).
    """
    rows = rows[~rows["kind"].isin(UNTIMED_KINDS)]
    alpha = FALSE_ALARMS / max(int(rows["challenger"].count()), 1)
    return pd.DataFrame(
        [
            {key: row[key] for key in _IDENTITY}
            | _best_instance(row, alpha, criteria.threshold_of(row["job"], row["suite"]))
            | {key: row[key] for key in _AXES}
            for row in rows.to_dict("records")
        ],
        dtype=object,
    )


def confirmed_gain(
    default_us: Sequence[float], challenger_us: Sequence[float], alpha: float, threshold: float
) -> float | None:
    """Return the challenger's speedup over the default, or None if it is not confirmed.

    The speedup is the geometric mean of the paired ratios. It must exceed `1 + threshold`, and be
    above 1 by a one-sided paired t-test of the log times, at the significance level `alpha`.
    """
    logs = np.log(np.divide(default_us, challenger_us))
    margin = stdtrit(len(logs) - 1, 1 - alpha) * logs.std(ddof=1) / np.sqrt(len(logs))
    gain = float(np.exp(logs.mean()))
    return gain if logs.mean() > margin and gain > 1 + threshold else None


def _best_instance(row: dict[Any, Any], alpha: float, threshold: float) -> dict[str, Any]:
    """Return the columns that describe the best instance of one case."""
    default, *others = [row] if row["instances"] is None else row["instances"]
    best, gain, note = default if default["status"] == Status.PASS else None, None, None
    default_us = best_us = default["time_us"]
    challenger = next((each for each in others if each["algo"] == row["challenger"]), None)
    if challenger and challenger["status"] == Status.PASS:
        new_us = float(np.median(row["challenger_us"]))
        if best is None:
            best, best_us = challenger, new_us
        elif gain := confirmed_gain(row["default_us"], row["challenger_us"], alpha, threshold):
            best, default_us, best_us = challenger, float(np.median(row["default_us"])), new_us
        else:
            note = (
                f"instance {row['challenger']} seemed faster, but new replicates did not confirm it"
            )
    return {
        "best": best and best.get("algo", "default"),
        "gain": gain or (1.0 if best is default else None),
        "default_us": default_us,
        "best_us": best_us,
        "instances": len(others),
        "same_kernel": sum(each["same_as"] is not None for each in others),
        "wrong": " ".join(each["algo"] for each in others if each["status"] in FAILING) or None,
        "note": note if row["status"] == Status.PASS else f"{row['status']}: {row['message']}",
        **{key: best and _restore_int(best[key]) for key in _ALGORITHM},
    }


def _restore_int(value: Any) -> Any:
    """Undo the conversion to float that an integer undergoes in a list with missing values."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
