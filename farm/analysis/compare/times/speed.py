"""Judges the times of each pair of cases: slower, faster, the same or inconclusive.

A case is slower or faster if its change exceeds each of three limits: the threshold, the critical
value of a t-test with a Bonferroni correction, and what one outlying process or run could explain.
It is the same if its confidence interval lies inside the threshold. Otherwise it is inconclusive.

If its sides ran on different GPUs, the change must also exceed the spread between GPUs. The case is
then the same if it is shown to be below that larger limit.

A verdict is *settled* if it also passes stricter tests. Only then may the confirmations of a paired
suspect end early, because each look at it is another chance of an error. This is the boundary of
Haybittle (1971) and Peto, which leaves the last look its usual level.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from farm.analysis.compare.side import CALIBRATIONS, TIMING_MODE
from farm.analysis.compare.times.gpu_spread import estimate_spread
from farm.analysis.compare.times.samples import MAX_CONFIRMATIONS, Samples
from farm.analysis.compare.times.statistics import Noise, estimate_log_ratios
from farm.model.case import SUSTAINED
from farm.model.memory.arrays import Array
from farm.model.rules.verdict import Criteria, Verdict

__all__ = [
    "CONFIDENCE",
    "DEVICE_NOISE",
    "FALSE_ALARMS",
    "HOST_NOISE",
    "device_noise",
    "judge_speed",
]

# The level of the confidence intervals. A 90% interval lies inside the threshold exactly when two
# one-sided tests at 5% show equivalence (TOST).
CONFIDENCE = 0.90

# The family-wise error rate: the probability that noise alone makes any case of a comparison
# significant. It is divided among the cases (Bonferroni). Benjamini-Hochberg at the usual 5% would
# raise a false alarm about once a month.
FALSE_ALARMS = 0.005

# To be settled, a case that is the same needs an interval of this level. For a flag, all the early
# looks together get a quarter of the significance level.
_SETTLED_CONFIDENCE = 0.98
_EARLY_LOOK_SHARE = 0.25 / max(MAX_CONFIRMATIONS.values())

# The GPU values were measured on an H100. The CPU values are those of a shared virtual machine,
# whose speed varies by a factor of two with the load of other tenants.
DEVICE_NOISE = {
    "gpu": Noise(0.005, 0.002, 0.001, outlier_bound=0.035),
    "cpu": Noise(0.1, 0.015, 0.1),
}
# At the power limit, a GPU's speed follows its temperature, which differs between runs.
_SUSTAINED_NOISE = Noise(0.005, 0.002, 0.01, outlier_bound=0.035)
HOST_NOISE = Noise(0.08, 0.04, 0.07)

# On a healthy H100, the calibration times of two runs agree within this fraction.
_CALIBRATION_NOISE = 0.01

# The spread between GPUs is a bound on rare extremes. Nine in ten differences are within this
# fraction of it.
_TYPICAL_SPREAD = 1 / 3

_NUMBERS = [
    *("ratio", "low", "high", "base_us", "candidate_us", "visits", "detectable", "limit"),
    *("allowance", "device_slowdown", "spread", "gpus", "calibration", "host_ratio"),
]
_COLUMN_TYPES: dict[str, Any] = {
    **dict.fromkeys(_NUMBERS, float),
    **dict.fromkeys(("paired", "same_card", "remeasured", "settled"), "boolean"),
    **dict.fromkeys(("time_verdict", "host_verdict", "timed_on"), str),
}


def device_noise(kind: str, load: str) -> Noise:
    """Return the noise of the times on a kind of device, under a load."""
    return _SUSTAINED_NOISE if (kind, load) == ("gpu", SUSTAINED) else DEVICE_NOISE[kind]


def judge_speed(
    cases: pd.DataFrame,
    samples: Samples,
    criteria: Criteria,
    new_driver_skus: Collection[str],
    false_alarms: float,
    load_history: Callable[[Collection[str]], pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Return one row per pair of cases, with its verdicts on device time and on host time.

    `new_driver_skus` are the SKUs whose driver differs between the sides, and `false_alarms` is
    the family-wise error rate. `load_history` returns the history of some SKUs for
    `estimate_spread`. If a side has no time, every column but `threshold` is null.

    - `time_verdict` and `host_verdict`: the verdicts.
    - `settled`: whether `time_verdict` is conclusive, and holds under the stricter tests.
    - `ratio` and `host_ratio`: the candidate's time divided by the baseline's.
    - `low` and `high`: the confidence interval of `ratio`, widened by the device's possible effect.
    - `allowance`: the largest relative change that the overall speed of the device could explain.
      `device_slowdown` is the same for a slowdown.
    - `spread` and `gpus`: as in `estimate_spread`. The spread is 0 unless it was applied.
    - `limit`: the relative slowdown that was ruled out, unless the case is slower.
    - `detectable`: the smallest relative slowdown that would have been flagged.
    - `threshold`: the threshold of the case's suite.
    - `calibration`: the ratio of the calibration times, if they moved the same way as the case's
      time and by more than their noise. Otherwise it is 1.
    - `timed_on` and `same_card`: the candidate's device, and whether it timed the baseline too.
    - `remeasured`: whether the baseline's software was timed again on that device.
    - `base_us`, `candidate_us`, `visits` and `paired`: as in `estimate_log_ratios`.
    """
    thresholds = pd.Series(criteria.threshold, cases.index, name="threshold")
    for (job, suite), members in cases[["job", "suite"]].groupby(["job", "suite"]):
        thresholds[members.index] = criteria.threshold_of(str(job), str(suite))
    facts = cases[[*TIMING_MODE, "load", "device_kind", "kernel_changed"]].join(thresholds)
    trials = samples.trials.join(facts, on="pair")
    trials = trials.join(_spreads(trials, cases, criteria, load_history)).fillna(
        {"spread": 0.0, "passing": 0.0}
    )
    # Each trial tests the device time. It tests the host time too, unless it spans two GPUs.
    alpha = false_alarms / max(len(trials) + int((trials["spread"] == 0).sum()), 1)
    by_mode = [
        _judge_mode(group, samples.replicates, criteria, alpha, mode[0] in new_driver_skus)
        for mode, group in trials.groupby([*TIMING_MODE, "load"])
    ]
    judged = _worst_trials(pd.concat(by_mode)) if by_mode else pd.DataFrame()
    every_pair = judged.reindex(index=cases.index, columns=list(_COLUMN_TYPES))
    return every_pair.astype(_COLUMN_TYPES).join(thresholds)


def _spreads(
    trials: pd.DataFrame,
    cases: pd.DataFrame,
    criteria: Criteria,
    load_history: Callable[[Collection[str]], pd.DataFrame] | None,
) -> pd.DataFrame:
    """Return the spread of the trials between different GPUs, unless the user has set an offset."""
    across = trials[~trials["same_card"] & (trials["device_kind"] == "gpu")]
    if across.empty or criteria.card_offset != Criteria.card_offset:
        return pd.DataFrame({"spread": [], "passing": [], "gpus": []})
    columns = cases[[*TIMING_MODE, "case_id", "kernel"]].assign(time_us=cases["base_time_us"])
    skus = set(across["device_name"])
    history = load_history(skus) if load_history else pd.DataFrame({"trusted": []})
    return estimate_spread(columns.loc[across["pair"]].set_axis(across.index), history)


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
    """Judge the trials of one SKU, timing mode and load, each at the significance level `alpha`."""
    replicates = replicates[replicates["trial"].isin(trials.index)]
    device_kind, same_device = trials["device_kind"].iloc[0], trials["same_card"].to_numpy()
    noise = device_noise(device_kind, trials["load"].iloc[0])
    times = estimate_log_ratios(replicates, "time_us", noise).reindex(trials.index)
    down, up = (np.where(times["paired"], 0.0, shift) for shift in _calibration_shifts(trials))
    spread = trials["spread"].to_numpy()
    # Without a spread, each device may be `card_offset` away from a typical one, on either side.
    between_devices = np.log1p(2 * criteria.card_offset) * (~same_device & (spread == 0))
    if new_driver:
        # A new driver can slow the calibration as well as the library. So the calibration excuses
        # nothing on one device, and between GPUs only as much as healthy ones can differ.
        most = np.log1p(2 * criteria.card_offset) * (spread > 0)
        excused_up, excused_down = np.minimum(up, most), np.minimum(-down, most)
    else:
        excused_up, excused_down = up, -down
    slowdown = np.maximum(between_devices, excused_up)
    speedup = np.maximum(between_devices, excused_down)
    thresholds, passing = trials["threshold"].to_numpy(), trials["passing"].to_numpy()
    columns = _judge(times, thresholds, alpha, slowdown, speedup, spread, passing)
    # The spread was learned from other kernels, and a new kernel is a likely cause of a change.
    unexplained = (spread > 0) & trials["kernel_changed"] & (columns["ratio"] > 1 + thresholds)
    columns["verdict"][unexplained & (columns["verdict"] == Verdict.SAME)] = Verdict.INCONCLUSIVE
    judged = pd.DataFrame(
        {
            "time_verdict": columns.pop("verdict"),
            **columns,
            **{name: times[name] for name in ("base_us", "candidate_us", "visits", "paired")},
            "pair": trials["pair"],
            "same_card": same_device,
            "remeasured": trials["base_remeasured"],
            "spread": spread,
            "gpus": trials["gpus"],
            "device_slowdown": np.expm1(slowdown),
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
    host_times = estimate_log_ratios(on_one_host, "host_us", HOST_NOISE)
    host = _judge(host_times, criteria.host_threshold, alpha)
    host_columns = {"host_verdict": host["verdict"], "host_ratio": host["ratio"]}
    return judged.join(pd.DataFrame(host_columns, host_times.index))


def _judge(
    estimates: pd.DataFrame,
    threshold: Array | float,
    alpha: float,
    device_slowdown: Array | float = 0.0,
    device_speedup: Array | float = 0.0,
    spread: Array | float = 0.0,
    passing: Array | float = 0.0,
) -> dict[str, Array]:
    """Return the `verdict`, `settled`, `ratio`, `low`, `high`, `detectable` and `limit`.

    `device_slowdown` and `device_speedup` are the most by which the device may have raised or
    lowered the log ratio, and `spread` and `passing` are as in `estimate_spread`. `alpha` is
    the significance level of the two-sided t-test.
    """
    log_ratio, log_threshold = estimates["log_ratio"].to_numpy(), np.log1p(threshold)
    freedoms, position = np.unique(estimates["freedom"], return_inverse=True)
    errors = estimates["standard_error"].to_numpy()
    at_least, at_most = log_ratio - device_slowdown, log_ratio + device_speedup
    bound = np.maximum(estimates["outlier_bound"].to_numpy(), spread)
    limit = np.maximum(log_threshold, passing)

    def judge_at(confidence: float, significance: float) -> dict[str, Array]:
        margin, critical = (
            errors * -stdtrit(freedoms, level / 2)[position]
            for level in (1 - confidence, significance)
        )
        margin = np.hypot(margin, _TYPICAL_SPREAD * spread)
        low, high = at_least - margin, at_most + margin
        needed = np.maximum(log_threshold, np.maximum(critical, bound))
        is_same = (high < limit) & ((spread > 0) | (low > -log_threshold))
        verdict = np.select(
            [at_least > needed, at_most < -needed, is_same],
            [Verdict.SLOWER, Verdict.FASTER, Verdict.SAME],
            Verdict.INCONCLUSIVE,
        )
        return {
            "verdict": verdict,
            "ratio": np.exp(log_ratio),
            "low": np.exp(low),
            "high": np.exp(high),
            "detectable": np.expm1(needed + device_slowdown),
            "limit": np.where(at_least > needed, np.nan, np.expm1(np.maximum(limit, high))),
        }

    strict = judge_at(_SETTLED_CONFIDENCE, alpha * _EARLY_LOOK_SHARE)
    return judge_at(CONFIDENCE, alpha) | {"settled": strict["verdict"] != Verdict.INCONCLUSIVE}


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
