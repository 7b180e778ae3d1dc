"""Judges the times of each pair of cases: slower, faster, the same or inconclusive.

A case is slower or faster if its change exceeds each of three limits: the threshold, the critical
value of a t-test with a Bonferroni correction, and what one outlying process or run could explain.
It is the same if its confidence interval lies inside the threshold. Otherwise it is inconclusive.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from farm.analysis.compare.samples import Samples
from farm.analysis.compare.side import CALIBRATIONS, TIMING_MODE
from farm.analysis.compare.statistics import Noise, estimate_log_ratios
from farm.model.memory.arrays import Array
from farm.model.rules.verdict import Criteria, Verdict

__all__ = ["CONFIDENCE", "DEVICE_NOISE", "FALSE_ALARMS", "judge_speed"]

# The level of the confidence intervals. A 90% interval lies inside the threshold exactly when two
# one-sided tests at 5% show equivalence (TOST).
CONFIDENCE = 0.90

# The family-wise error rate: the probability that noise alone makes any case of a comparison
# significant. It is divided among the cases (Bonferroni). Benjamini-Hochberg at the usual 5% would
# raise a false alarm about once a month.
FALSE_ALARMS = 0.005

# The GPU values were measured on an H100. The CPU values are those of a shared virtual machine,
# whose speed varies by a factor of two with the load of other tenants.
DEVICE_NOISE = {
    "gpu": Noise(0.005, 0.002, 0.001, outlier_bound=0.035),
    "cpu": Noise(0.1, 0.015, 0.1),
}
_HOST_NOISE = Noise(0.08, 0.04, 0.07)

# On a healthy H100, the calibration times of two runs agree within this fraction.
_CALIBRATION_NOISE = 0.01

_NUMBERS = ["ratio", "low", "high", "base_us", "candidate_us", "visits", "detectable", "allowance"]
_COLUMN_TYPES: dict[str, Any] = {
    **dict.fromkeys([*_NUMBERS, "calibration", "host_ratio"], float),
    **{"time_verdict": str, "host_verdict": str, "paired": "boolean", "same_card": "boolean"},
    "timed_on": str,
}


def judge_speed(
    cases: pd.DataFrame,
    samples: Samples,
    criteria: Criteria,
    new_driver_skus: Collection[str],
    false_alarms: float,
) -> pd.DataFrame:
    """Return one row per pair of cases, with its verdicts on device time and on host time.

    `new_driver_skus` are the SKUs whose driver differs between the sides, and `false_alarms` is
    the family-wise error rate. If a side has no time, every column but `threshold` is null.

    - `time_verdict` and `host_verdict`: the verdicts.
    - `ratio` and `host_ratio`: the candidate's time divided by the baseline's.
    - `low` and `high`: the confidence interval of `ratio`, widened by the device's possible effect.
    - `allowance`: the largest relative change that a difference in the device could explain.
    - `detectable`: the smallest relative slowdown that would have been flagged.
    - `threshold`: the threshold of the case's suite.
    - `calibration`: the ratio of the calibration times, if they moved the same way as the case's
      time and by more than their noise. Otherwise it is 1.
    - `timed_on` and `same_card`: the candidate's device, and whether it timed the baseline too.
    - `base_us`, `candidate_us`, `visits` and `paired`: as in `estimate_log_ratios`.
    """
    thresholds = pd.Series(criteria.threshold, cases.index, name="threshold")
    for (job, suite), members in cases[["job", "suite"]].groupby(["job", "suite"]):
        thresholds[members.index] = criteria.threshold_of(str(job), str(suite))
    trials = samples.trials.join(cases[[*TIMING_MODE, "device_kind"]].join(thresholds), on="pair")
    # Half of the error rate goes to device time, and half to host time.
    alpha = false_alarms / 2 / max(len(trials), 1)
    by_mode = [
        _judge_mode(group, samples.replicates, criteria, alpha, mode[0] in new_driver_skus)
        for mode, group in trials.groupby(TIMING_MODE)
    ]
    judged = _worst_trials(pd.concat(by_mode)) if by_mode else pd.DataFrame()
    every_pair = judged.reindex(index=cases.index, columns=list(_COLUMN_TYPES))
    return every_pair.astype(_COLUMN_TYPES).join(thresholds)


def _worst_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return the worst trial of each pair, because a case that is slower on one GPU is slower."""
    if not trials["pair"].is_unique:
        ranks = {verdict: rank for rank, verdict in enumerate(Verdict)}
        rank = trials["time_verdict"].map(ranks)
        if "host_verdict" in trials:
            rank = rank.mask(trials["host_verdict"] == Verdict.SLOWER, ranks[Verdict.SLOWER])
        trials = trials.assign(rank=rank).sort_values(["rank", "ratio"], ascending=[True, False])
    return trials.drop_duplicates("pair").set_index("pair")


def _judge_mode(
    trials: pd.DataFrame,
    replicates: pd.DataFrame,
    criteria: Criteria,
    alpha: float,
    new_driver: bool,
) -> pd.DataFrame:
    """Judge the trials of one SKU and timing mode, each at the significance level `alpha`."""
    replicates = replicates[replicates["trial"].isin(trials.index)]
    device_kind, same_device = trials["device_kind"].iloc[0], trials["same_card"].to_numpy()
    times = estimate_log_ratios(replicates, "time_us", DEVICE_NOISE[device_kind])
    times = times.reindex(trials.index)
    down, up = (np.where(times["paired"], 0.0, shift) for shift in _calibration_shifts(trials))
    # Each of two devices may be `card_offset` away from a typical one, in opposite directions.
    between_devices = np.log1p(2 * criteria.card_offset) * ~same_device
    # A new driver can slow the calibration as well as the library, so then it excuses nothing.
    weight = 0.0 if new_driver else 1.0
    slowdown = np.maximum(between_devices, weight * up)
    speedup = np.maximum(between_devices, -weight * down)
    columns = _judge(times, trials["threshold"].to_numpy(), alpha, slowdown, speedup)
    judged = pd.DataFrame(
        {
            "time_verdict": columns.pop("verdict"),
            **columns,
            **{name: times[name] for name in ("base_us", "candidate_us", "visits", "paired")},
            "pair": trials["pair"],
            "same_card": same_device,
            "timed_on": trials["device_uuid"],
            "allowance": np.expm1(np.maximum(slowdown, speedup)),
            "calibration": np.exp(np.where(times["log_ratio"] > 0, up, down)),
        },
        trials.index,
    )
    # On a CPU, the host time is the time of the call itself. Host times are compared only for one
    # GPU, because another GPU may be in another kind of host.
    on_one_host = replicates[replicates["trial"].isin(trials.index[same_device])]
    if device_kind == "cpu" or on_one_host.empty:
        return judged
    host_times = estimate_log_ratios(on_one_host, "host_us", _HOST_NOISE)
    host = _judge(host_times, criteria.host_threshold, alpha)
    host_columns = {"host_verdict": host["verdict"], "host_ratio": host["ratio"]}
    return judged.join(pd.DataFrame(host_columns, host_times.index))


def _judge(
    estimates: pd.DataFrame,
    threshold: Array | float,
    alpha: float,
    device_slowdown: Array | float = 0.0,
    device_speedup: Array | float = 0.0,
) -> dict[str, Array]:
    """Return the `verdict`, `ratio`, `low`, `high` and `detectable` of each estimate.

    `device_slowdown` and `device_speedup` are the most by which the device may have raised or
    lowered the log ratio. `alpha` is the significance level of the two-sided t-test.
    """
    log_ratio, log_threshold = estimates["log_ratio"].to_numpy(), np.log1p(threshold)
    freedoms, position = np.unique(estimates["freedom"], return_inverse=True)
    margin, critical = (
        estimates["standard_error"].to_numpy() * -stdtrit(freedoms, level / 2)[position]
        for level in (1 - CONFIDENCE, alpha)
    )
    at_least, at_most = log_ratio - device_slowdown, log_ratio + device_speedup
    low, high = at_least - margin, at_most + margin
    limit = np.maximum(log_threshold, np.maximum(critical, estimates["outlier_bound"].to_numpy()))
    verdict = np.select(
        [at_least > limit, at_most < -limit, (low > -log_threshold) & (high < log_threshold)],
        [Verdict.SLOWER, Verdict.FASTER, Verdict.SAME],
        Verdict.INCONCLUSIVE,
    )
    return {
        "verdict": verdict,
        "ratio": np.exp(log_ratio),
        "low": np.exp(low),
        "high": np.exp(high),
        "detectable": np.expm1(limit + device_slowdown),
    }


def _calibration_shifts(trials: pd.DataFrame) -> tuple[Array, Array]:
    """Return how far the calibration times moved down and up in each trial, as log ratios.

    The shift of each calibration kernel is its median over all trials on the same two devices. A
    shift within `_CALIBRATION_NOISE` counts as zero.
    """
    log_ratios = pd.DataFrame(
        {name: np.log(trials[name] / trials[f"base_{name}"]) for name in CALIBRATIONS}
    )
    by_devices = log_ratios.groupby([trials["base_device"], trials["device"]])
    shifts = by_devices.transform("median").to_numpy()
    shifts = np.where(np.abs(shifts) > _CALIBRATION_NOISE, shifts, 0.0)
    return shifts.min(axis=1, initial=0), shifts.max(axis=1, initial=0)
