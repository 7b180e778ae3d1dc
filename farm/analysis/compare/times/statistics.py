"""Estimates the logarithm of the ratio of two times, and its standard error.

All values are logarithms of times, so a standard deviation is a relative one. docs/verdicts.md
describes the model. This module uses three terms:

- A *measurement* is the replicates of a case that one process timed, in the first pass or in one
  confirmation round. Its value is their median.
- A *series* is the measurements of one side. If the two sides were measured in turns, their
  differences are the series instead, so that drift cancels.
- A *trial* is one comparison of two times (see `Samples`). It uses one series of differences, or
  else one series for each side.

The code works on NumPy arrays, because the fixed cost of each pandas operation would dominate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from farm.model.memory.arrays import Array

__all__ = ["Noise", "estimate_log_ratios"]


@dataclass(frozen=True)
class Noise:
    """The noise that is assumed of a kind of device, as relative standard deviations."""

    setup: float
    """The noise between replicates. It is used if a comparison has too few cases to estimate it."""
    process: float
    """The noise that all replicates of a measurement share, and which they therefore hide."""
    run: float
    """The noise that all measurements of a run share."""
    outlier_bound: float = 0.0
    """A bound, not a standard deviation: the largest relative error that one process or run may
    have without any other sign of it."""


# Cases of similar duration have similar noise. So each case's variance is shrunk toward a prior
# that comes from the cases nearest in duration. This is the moderated variance of Smyth (2004).
_NEIGHBORS = 25
_PRIOR_FREEDOM = 10

# With 2 to 8 degrees of freedom, the upper quartile of a sample variance is about this many times
# the true variance. Like the median, the upper quartile is robust to an outlier among the
# neighbors, but it gives more weight to the noisy ones.
_UPPER_QUARTILE_FACTOR = 1.35
# The median of the sample variance of three replicates is this many times the true variance.
_MEDIAN_FACTOR = 0.7
# The median of three or more values has about this many times the variance of their mean.
_MEDIAN_INEFFICIENCY = 1.4

# With at least this many measurements, an outlying replicate shows in the variance between them if
# it matters at all.
_SEVERAL_MEASUREMENTS = 3
# In such a series, the variance within a measurement is capped at this many times the typical one.
# Some kernels have two speeds, up to 6% apart on an H100, and this cap is too high to hide that.
_VARIANCE_CAP = 50
# The weight of the expected variance between measurements against the observed one, in degrees of
# freedom.
_EXPECTED_FREEDOM = 2
# The overdispersion that this many series show is given a weight of one half.
_HALF_WEIGHT_SERIES = 10

# Occasionally a whole measurement is off, which its replicates cannot show. So the t distribution
# keeps heavy tails: it has at most `_BASE_FREEDOM` degrees of freedom plus two per measurement, and
# never more than `_MAX_FREEDOM`.
_BASE_FREEDOM = 8
_MAX_FREEDOM = 30

# With one replicate per measurement, an interruption cannot be detected. Such a replicate may be
# off by this many standard deviations.
_SINGLE_REPLICATE_DEVIATIONS = 20

# A series is numbered 3 * trial + one of these, because grouping by one number is several times as
# fast as grouping by two.
_BASE, _CANDIDATE, _DIFFERENCES = range(3)


class _Measurements(NamedTuple):
    """Arrays with one element per measurement, sorted by series and then by run."""

    series: Array
    starts_run: Array
    """Whether the measurement is the first that its series has from some run."""
    median: Array
    variance: Array
    """The sample variance of its replicates, which is NaN if it has only one."""
    replicates: Array


def estimate_log_ratios(replicates: pd.DataFrame, column: str, noise: Noise) -> pd.DataFrame:
    """Estimate log(candidate time / baseline time) for each trial.

    `replicates` are those of `Samples.replicates` that belong to one SKU and timing mode, and
    `column` names the time to compare. The result is indexed by trial, and has these columns:

    - `log_ratio`, its `standard_error`, and the degrees of `freedom` for a t-test.
    - `outlier_bound`: the largest log ratio that an outlying process or run could explain.
    - `visits`: the number of the candidate's measurements that were used.
    - `paired`: whether the two sides were measured in turns.
    - `base_us` and `candidate_us`: the geometric mean of each side's measurements.
    """
    trial, side, run, round_number, position = (
        replicates[name].to_numpy() for name in ("trial", "side", "run", "visit", "number")
    )
    logs = np.log(np.maximum(replicates[column].to_numpy(), 1e-9))
    separate = _measurements(3 * trial + side, run, round_number, logs)
    series, means = np.unique(separate.series), _per(separate.series, "mean", separate.median)
    base_logs, candidate_logs = (
        pd.Series(means[series % 3 == each], series[series % 3 == each] // 3)
        for each in (_BASE, _CANDIDATE)
    )

    old, new = _turns(side, run, _combined_key(trial, run, round_number, position))
    differences = _measurements(
        3 * trial[new] + _DIFFERENCES, run[new], round_number[new], logs[new] - logs[old]
    )
    is_unpaired = ~np.isin(separate.series // 3, trial[new])
    unpaired = _Measurements(*(values[is_unpaired] for values in separate))
    estimates = pd.concat(
        _estimate(measurements, base_logs, noise, paired)
        for measurements, paired in ((differences, True), (unpaired, False))
        if len(measurements.series)
    )
    return estimates.assign(base_us=np.exp(base_logs), candidate_us=np.exp(candidate_logs))


def _turns(side: Array, run: Array, turn: Array) -> tuple[Array, Array]:
    """Return the positions of the baseline's and the candidate's replicates that share a turn."""
    is_base = side == _BASE
    has_both_sides = np.isin(run, np.intersect1d(run[is_base], run[~is_base]))
    old, new = np.flatnonzero(has_both_sides & is_base), np.flatnonzero(has_both_sides & ~is_base)
    turns = pd.DataFrame({"turn": turn[new], "new": new}).merge(
        pd.DataFrame({"turn": turn[old], "old": old}), on="turn"
    )
    return turns["old"].to_numpy(), turns["new"].to_numpy()


def _measurements(series: Array, run: Array, round_number: Array, values: Array) -> _Measurements:
    """Summarize replicates as measurements. Each argument has one element per replicate."""
    key = _combined_key(series, run, round_number)
    _, first, sizes = np.unique(key, return_index=True, return_counts=True)
    series, run, grouped = series[first], run[first], pd.Series(values).groupby(key)
    starts_run = (np.diff(series, prepend=-1) != 0) | (np.diff(run, prepend=-1) != 0)
    return _Measurements(
        series, starts_run, grouped.median().to_numpy(), grouped.var().to_numpy(), sizes
    )


def _estimate(
    measurements: _Measurements, durations: "pd.Series[float]", noise: Noise, paired: bool
) -> pd.DataFrame:
    """Return the estimate of each trial. Either all of the trials are paired, or none is."""
    series, counts = np.unique(measurements.series, return_counts=True)
    trial = series // 3
    runs = _per(measurements.series, "sum", measurements.starts_run)
    # A difference has the noise of two processes.
    processes = 2 if paired else 1
    within, freedom = _replicate_variance(measurements, durations, noise, processes)
    variance = _measurement_variance(measurements, within, processes * noise.process**2) / counts
    if not paired:
        variance += noise.run**2 / runs

    means = _per(measurements.series, "mean", measurements.median)
    max_freedom = np.minimum(_BASE_FREEDOM + 2 * _per(trial, "sum", counts), _MAX_FREEDOM)
    fewest = _per(trial, "min", counts)
    outlier_bound = np.where(
        (freedom == 0) & (fewest < _SEVERAL_MEASUREMENTS),
        _SINGLE_REPLICATE_DEVIATIONS * noise.setup,
        noise.outlier_bound / np.sqrt(fewest if paired else _per(trial, "min", runs)),
    )
    columns = {
        "log_ratio": _per(trial, "sum", np.where(series % 3 == _BASE, -means, means)),
        "standard_error": np.sqrt(_per(trial, "sum", variance)),
        "freedom": np.minimum(freedom + _PRIOR_FREEDOM, max_freedom),
        "outlier_bound": outlier_bound,
        "visits": _per(trial, "last", counts),
        "paired": paired,
    }
    return pd.DataFrame(columns, np.unique(trial))


def _replicate_variance(
    measurements: _Measurements, durations: "pd.Series[float]", noise: Noise, processes: int
) -> tuple[Array, Array]:
    """Return each series' moderated variance between replicates, and each trial's freedom.

    The degrees of freedom are those of the trial's own replicates, without those of the prior.
    """
    series, counts = np.unique(measurements.series, return_counts=True)
    trials, trial_position = np.unique(series // 3, return_inverse=True)
    several = counts >= _SEVERAL_MEASUREMENTS
    typical = np.where(several, _per(measurements.series, "median", measurements.variance), np.nan)
    # Among several measurements, an interrupted one is recognizable. Its variance is capped, so
    # that it does not inflate the pooled variance, which the other side uses too.
    cap = np.repeat(_VARIANCE_CAP * np.maximum(typical, noise.setup**2), counts)
    trial, weights = measurements.series // 3, measurements.replicates - 1
    squares = _per(trial, "sum", np.fmin(measurements.variance, cap) * weights)
    freedom = _per(trial, "sum", weights)
    pooled = squares / np.where(freedom > 0, freedom, np.nan)
    prior = _prior_variance(pd.Series(pooled, trials), durations, processes * noise.setup**2)

    observed = np.where(several, typical / _MEDIAN_FACTOR, pooled[trial_position])
    return _shrink(
        observed, freedom[trial_position], prior[trial_position], _PRIOR_FREEDOM
    ), freedom


def _prior_variance(
    variance: "pd.Series[float]", durations: "pd.Series[float]", assumed: float
) -> Array:
    """Estimate each trial's variance from the trials that are nearest to it in duration.

    The fewer neighbors a trial has, the more weight goes to the `assumed` variance.
    """
    by_duration = variance.loc[durations.loc[variance.index].sort_values().index]
    window = by_duration.rolling(_NEIGHBORS, center=True, min_periods=1)
    weight = np.clip((window.count().to_numpy() - 1) / (_NEIGHBORS // 2), 0, 1)
    of_neighbors = window.quantile(0.75).fillna(0).to_numpy() / _UPPER_QUARTILE_FACTOR
    prior: Array = weight * of_neighbors + (1 - weight) * assumed
    return prior[by_duration.index.get_indexer(variance.index)]


def _measurement_variance(measurements: _Measurements, within: Array, of_process: float) -> Array:
    """Return the variance of one measurement in each series.

    `within` is each series' variance between replicates, and `of_process` is the assumed variance
    between processes. They give the expected variance, which an observed one can only raise.
    """
    _, counts = np.unique(measurements.series, return_counts=True)
    replicates = _per(measurements.series, "min", measurements.replicates)
    observed = _per(measurements.series, "var", measurements.median)
    expected = within * np.where(replicates > 2, _MEDIAN_INEFFICIENCY, 1) / replicates + of_process
    expected *= _overdispersion((observed / expected)[counts >= _SEVERAL_MEASUREMENTS])
    variance: Array = np.maximum(
        expected, _shrink(observed, counts - 1, expected, _EXPECTED_FREEDOM)
    )
    return variance


def _overdispersion(ratios: Array) -> float:
    """Return the factor, at least 1, by which measurements vary more than expected.

    `ratios` are the observed over the expected variances of the series that have several
    measurements. On some devices, processes differ by more than `Noise.process`.
    """
    if not len(ratios):
        return 1.0
    weight = len(ratios) / (len(ratios) + _HALF_WEIGHT_SERIES)
    return 1 + weight * max(0.0, pd.Series(ratios).quantile(0.75) / _UPPER_QUARTILE_FACTOR - 1)


def _shrink(observed: Array, freedom: Array, prior: Array, prior_freedom: int) -> Array:
    """Average an observed variance and a prior one, weighted by their degrees of freedom."""
    total = np.where(np.isnan(observed), 0, observed) * freedom + prior * prior_freedom
    average: Array = total / (freedom + prior_freedom)
    return average


def _per(groups: Array, statistic: str, values: Array) -> Array:
    """Return a statistic of the values in each group, in ascending order of group. Skips NaN."""
    return pd.Series(values).groupby(groups).agg(statistic).to_numpy()


def _combined_key(*keys: Array) -> Array:
    """Combine nonnegative integer keys into one key that sorts in the same order."""
    return np.asarray(np.ravel_multi_index(keys, [key.max(initial=0) + 1 for key in keys]))
