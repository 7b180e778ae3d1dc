"""Estimates how much a case's time can differ between healthy GPUs of one SKU.

The differences are repeatable, have heavy tails, and come in families of similar cases. A few GPUs
therefore cannot show their full extent, and the estimate never falls below a floor. The constants
come from nightlies on H100s and H200s, and docs/verdicts.md has the figures.
"""

import numpy as np
import pandas as pd

from farm.analysis.compare.side import TIMING_MODE
from farm.analysis.derived_columns import software_digests
from farm.analysis.kernel_names import lacks_names
from farm.model.memory.arrays import Array
from farm.model.run.software import SOFTWARE_COLUMNS

__all__ = ["HISTORY_COLUMNS", "MOST_USEFUL_GPUS", "estimate_spread", "least_spread"]

HISTORY_COLUMNS = (
    *(*TIMING_MODE, *SOFTWARE_COLUMNS, "run_id", "case_id", "kernel", "device_uuid"),
    *("time_us", "noise", "other_processes"),
)

# Calls in this range of microseconds are dominated by launch latency, which varies little between
# GPUs. Shorter ones are near the timer's resolution, and longer ones depend on memory and power.
_SHORT_CALLS_US = 1, 8

# The floor, by the number of GPUs that have timed the case with one software: one, two, and more.
_SHORT_FLOORS = np.log1p([0.09, 0.065, 0.049])
_OTHER_FLOORS = np.log1p([0.14, 0.12, 0.10])
MOST_USEFUL_GPUS = len(_SHORT_FLOORS)

# The spread is at least this many observed standard deviations of the difference of two GPUs.
_DEVIATIONS = 2.5
# It is also at least this many times the case's worst noise. Some kernels have two speeds, and a
# whole run may see only one of them.
_NOISE_FACTOR = 2.5

_CASE = [*TIMING_MODE, "case_id", "kernel"]
# A family is the cases that launch the same kernels, and whose times are in the same octave.
# Kernels whose names are not known have no family.
_FAMILY = [*TIMING_MODE, "kernel", "octave"]


def estimate_spread(cases: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Return three values for each case. The first two are log ratios.

    - `spread`: the change that different GPUs could explain.
    - `passing`: the change below which the case passes. It is the spread, but at most the default.
    - `gpus`: the number of GPUs that the spread was learned from.

    `cases` has the timing mode, `case_id`, `kernel` and `time_us`. `history` has the
    `HISTORY_COLUMNS` of earlier runs, and `trusted`. A run that is not trusted may have the very
    slowdown that is being looked for, so it can narrow the spread but not widen it.
    """
    cases = cases.assign(kernel=cases["kernel"].fillna(""), octave=_octave(cases["time_us"]))
    default, (spread, gpus) = _floors(cases, 1), _spread(cases, history)
    if not history["trusted"].all():
        widest = np.maximum(default, _spread(cases, history[history["trusted"]])[0])
        spread = np.minimum(spread, widest)
    columns = {"spread": spread, "passing": np.minimum(spread, default), "gpus": gpus}
    return pd.DataFrame(columns, cases.index)


def least_spread(times_us: Array) -> Array:
    """Return the lowest spread that any history could give to cases with these times."""
    return _floors(pd.DataFrame({"time_us": times_us}), MOST_USEFUL_GPUS)


def _spread(cases: pd.DataFrame, history: pd.DataFrame) -> tuple[Array, Array]:
    """Use each case's own history or its family's, whichever shows the larger differences."""
    if history.empty:
        return _floors(cases, 1), np.ones(len(cases), int)
    by_case = _observed(history)
    named = ~lacks_names(by_case.index.get_level_values("kernel").to_series()).to_numpy()
    by_family = by_case[named].groupby(_FAMILY).agg({"variance": "mean", "gpus": "max"})
    own, family = (
        cases[key].join(table, on=key)
        for key, table in ((_CASE, by_case.drop(columns="octave")), (_FAMILY, by_family))
    )
    gpus = own["gpus"].where(own["gpus"] > 1, family["gpus"]).fillna(1).to_numpy(int)
    # The difference of two GPUs has twice the variance of one.
    observed = _DEVIATIONS * np.sqrt(2 * np.fmax(own["variance"], family["variance"]))
    # An interrupted replicate also counts as noise, so noise can only undo what history has gained.
    of_noise = np.minimum(_NOISE_FACTOR * own["noise"], _floors(cases, 1))
    evidence = np.fmax(observed, of_noise).to_numpy()
    return np.fmax(_floors(cases, gpus), evidence), gpus


def _observed(history: pd.DataFrame) -> pd.DataFrame:
    """Return each case's `variance` between GPUs, number of `gpus`, worst `noise` and `octave`.

    Only times from the same software are compared with each other.
    """
    rows = history.assign(
        kernel=history["kernel"].fillna(""),
        software=software_digests(history),
        log_us=np.log(history["time_us"]),
    )
    alike = [*_CASE, "software"]
    by_gpu = rows.groupby([*alike, "device_uuid"]).agg({"log_us": "median", "noise": "max"})
    peers = by_gpu["log_us"].groupby(alike)
    # Among three or more, a GPU that is further from the others than any healthy one is left out.
    distance = (by_gpu["log_us"] - peers.transform("median")).abs()
    by_gpu = by_gpu[(distance <= _OTHER_FLOORS[0]) | (peers.transform("size") < 3)]
    peers = by_gpu["log_us"].groupby(alike)
    offsets = (by_gpu["log_us"] - peers.transform("mean"))[peers.transform("size") > 1]
    # One throttled GPU must not widen every case, so each GPU's overall offset is removed.
    offsets -= offsets.groupby("device_uuid").transform("median")
    groups = pd.DataFrame({"gpus": peers.size(), "squares": (offsets**2).groupby(alike).sum()})
    totals = groups.assign(freedom=groups["gpus"] - 1).groupby(_CASE)
    return pd.DataFrame(
        {
            "variance": totals["squares"].sum() / totals["freedom"].sum(),
            "gpus": totals["gpus"].max(),
            "noise": by_gpu["noise"].groupby(_CASE).max(),
            "octave": _octave(np.exp(by_gpu["log_us"].groupby(_CASE).mean())),
        }
    )


def _floors(cases: pd.DataFrame, gpus: Array | int) -> Array:
    position = np.minimum(gpus, MOST_USEFUL_GPUS) - 1
    is_short = cases["time_us"].between(*_SHORT_CALLS_US)
    floors: Array = np.where(is_short, _SHORT_FLOORS[position], _OTHER_FLOORS[position])
    return floors


def _octave(times: "Array | pd.Series[float]") -> Array:
    return np.asarray(np.floor(np.log2(times)))
