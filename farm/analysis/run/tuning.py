"""The best instance of each swept case, where fresh set-ups bear it out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from farm.analysis.compare.speed import FALSE_ALARMS
from farm.model.case import Case
from farm.model.kinds import (
    UNTIMED_KINDS,
)
from farm.model.rules.verdict import Criteria
from farm.model.run.result import FAILING, Status

__all__ = ["TUNING_COLUMNS", "best_instances", "confirmed_gain"]

_IDENTITY = ("case_id", "suite", "name", "environment", "device_name", "library_version")
_AXES = tuple(axis for axis in Case._fields if axis not in ("algo", "probe"))
_ALGORITHM = ("algo_id", "algo_tile", "algo_split_k", "algo_config", "kernel")
_SWEEP = ("instances", "challenger", "default_us", "challenger_us")

TUNING_COLUMNS = (*_IDENTITY, *_AXES, *_ALGORITHM, *_SWEEP, "job", "status", "message", "time_us")


def best_instances(rows: pd.DataFrame, criteria: Criteria) -> pd.DataFrame:
    """A record for each case. `best` is a value of `algo`, or null if nothing was right."""
    rows = rows[~rows["kind"].isin(UNTIMED_KINDS)]
    chance = FALSE_ALARMS / max(int(rows["challenger"].count()), 1)
    return pd.DataFrame(
        [
            {key: row[key] for key in _IDENTITY}
            | _outcome(row, chance, criteria.threshold_of(row["job"], row["suite"]))
            | {key: row[key] for key in _AXES}
            for row in rows.to_dict("records")
        ],
        dtype=object,
    )


def confirmed_gain(
    default_us: Sequence[float], challenger_us: Sequence[float], chance: float, threshold: float
) -> float | None:
    """Default over challenger, if it is past the threshold and above 1 by a paired t-test."""
    logs = np.log(np.divide(default_us, challenger_us))
    margin = stdtrit(len(logs) - 1, 1 - chance) * logs.std(ddof=1) / np.sqrt(len(logs))
    gain = float(np.exp(logs.mean()))
    return gain if logs.mean() > margin and gain > 1 + threshold else None


def _outcome(row: dict[Any, Any], chance: float, threshold: float) -> dict[str, Any]:
    default, *others = [row] if row["instances"] is None else row["instances"]
    best, gain, note = default if default["status"] == Status.PASS else None, None, None
    default_us = best_us = default["time_us"]
    challenger = next((each for each in others if each["algo"] == row["challenger"]), None)
    if challenger and challenger["status"] == Status.PASS:
        fresh_us = float(np.median(row["challenger_us"]))
        if best is None:
            best, best_us = challenger, fresh_us
        elif gain := confirmed_gain(row["default_us"], row["challenger_us"], chance, threshold):
            best, default_us, best_us = challenger, float(np.median(row["default_us"])), fresh_us
        else:
            note = (
                f"instance {row['challenger']} seemed faster, which fresh set-ups did not confirm"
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
        **{key: best and _whole(best[key]) for key in _ALGORITHM},
    }


def _whole(value: Any) -> Any:
    """In a list that has gaps, a count has become a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
