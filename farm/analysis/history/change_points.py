"""Finds steps and drift in one case's times across runs."""

from typing import NamedTuple

import numpy as np

from farm.model.memory.arrays import Array

__all__ = ["MIN_RUNS", "ChangePoint", "find_changes"]

# The first and the last level of a series must each last this many runs. Use `farm compare` to
# judge a single unusual run.
_MIN_LEVEL_RUNS = 2
MIN_RUNS = 2 * _MIN_LEVEL_RUNS

# The median of |x - y|, where x and y are independent standard normal numbers.
_MEDIAN_DIFFERENCE = 0.954


class ChangePoint(NamedTuple):
    """A step or a drift in a series."""

    first: int
    """The last index before the change."""
    last: int
    """The first index at which the change is complete. For a step, this is `first + 1`."""
    size: float
    """The change in the logarithm of the time."""


def find_changes(
    log_times: Array, min_noise: float, threshold: float, false_alarm_rate: float
) -> list[ChangePoint]:
    """Return the changes of at least `threshold` in a series of logarithms of times.

    PELT (Killick, Fearnhead and Eckley, 2012) proposes steps. It would report a drift as many small
    steps, so the steps are then fitted together with a slope. Changes that are too small or not
    significant are removed one at a time.

    The noise is estimated from the series, with a standard deviation of at least `min_noise`.
    `false_alarm_rate` is the accepted probability of finding a change in noise alone.
    """
    count = len(log_times)
    if count < MIN_RUNS or np.ptp(log_times) < threshold:
        return []
    smoothed = _smooth(log_times)
    if np.ptp(smoothed) < threshold:
        return []
    # This import takes a second, and most series do not need it.
    import ruptures

    noise = max(min_noise, np.median(np.abs(np.diff(log_times))) / _MEDIAN_DIFFERENCE)
    # This is about what the best of `count` splits of pure noise would gain, in variances.
    penalty = 2 * np.log(count / false_alarm_rate)
    search = ruptures.KernelCPD("linear", min_size=_MIN_LEVEL_RUNS)
    steps = search.fit_predict((smoothed - smoothed[0]) / noise, pen=penalty)[:-1]
    spans = [(0, count - 1), *((int(step) - 1, int(step)) for step in steps)]
    while spans:
        ramps = [
            np.clip((np.arange(count) - first) / (last - first), 0, 1) for first, last in spans
        ]
        model = np.column_stack([np.ones(count), *ramps])
        inverse = np.linalg.pinv(model.T @ model)
        sizes = (inverse @ model.T @ smoothed)[1:]
        evidence = (sizes / noise) ** 2 / np.diag(inverse)[1:]
        is_step = np.array([last == first + 1 for first, last in spans])
        small = np.abs(sizes) < threshold
        # Small steps are removed before the slope, so that the slope can absorb them.
        removable = small & is_step if (small & is_step).any() else small | (evidence < penalty)
        if not removable.any():
            return [
                ChangePoint(*span, float(size)) for span, size in zip(spans, sizes, strict=True)
            ]
        del spans[int(np.where(removable, evidence, np.inf).argmin())]
    return []


def _smooth(log_times: Array) -> Array:
    """Return the moving median of five runs, which ignores up to two outliers.

    The two values at each end are the median of the three runs at that end.
    """
    # On so few numbers, np.median takes five times as long as sorting.
    shifted = [log_times[start : len(log_times) - 4 + start] for start in range(5)]
    medians = np.sort(shifted, axis=0)[2]
    first, last = ([sorted(end)[1]] * _MIN_LEVEL_RUNS for end in (log_times[:3], log_times[-3:]))
    return np.concatenate([first, medians, last])
