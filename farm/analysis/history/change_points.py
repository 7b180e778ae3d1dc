"""Steps and drift in one case's times over runs."""

from typing import NamedTuple

import numpy as np

from farm.model.memory.arrays import Array

__all__ = ["FEWEST_RUNS", "ChangePoint", "find_changes"]

# The first and the last level must hold for two runs. One odd run is for `farm compare` to judge.
_SHORTEST_LEVEL = 2
FEWEST_RUNS = 2 * _SHORTEST_LEVEL

# The median of |x - y| for two standard normal numbers.
_MEDIAN_DIFFERENCE = 0.954


class ChangePoint(NamedTuple):
    first: int
    """The last position before it."""
    last: int
    """The first position at which it is complete: for a step, the next."""
    size: float


def find_changes(
    logs: Array, least_noise: float, threshold: float, chance: float
) -> list[ChangePoint]:
    """Changes of `threshold` or more in the logarithms of times, with `chance` of a false one.

    PELT (Killick, Fearnhead and Eckley, 2012) proposes steps. It would cut a drift into a flight of
    stairs, so the steps are then fitted together with a slope, and what is small or weak drops out.
    """
    count = len(logs)
    if count < FEWEST_RUNS or np.ptp(logs) < threshold:
        return []
    smooth = _smoothed(logs)
    if np.ptp(smooth) < threshold:
        return []
    # Only now: it takes a second to load, and most series never come this far.
    import ruptures

    noise = max(least_noise, np.median(np.abs(np.diff(logs))) / _MEDIAN_DIFFERENCE)
    # About what the best of this many chance splits would gain, in variances.
    penalty = 2 * np.log(count / chance)
    search = ruptures.KernelCPD("linear", min_size=_SHORTEST_LEVEL)
    steps = search.fit_predict((smooth - smooth[0]) / noise, pen=penalty)[:-1]
    spans = [(0, count - 1), *((int(step) - 1, int(step)) for step in steps)]
    while spans:
        ramps = [
            np.clip((np.arange(count) - first) / (last - first), 0, 1) for first, last in spans
        ]
        model = np.column_stack([np.ones(count), *ramps])
        inverse = np.linalg.pinv(model.T @ model)
        sizes = (inverse @ model.T @ smooth)[1:]
        evidence = (sizes / noise) ** 2 / np.diag(inverse)[1:]
        is_step = np.array([last == first + 1 for first, last in spans])
        small = np.abs(sizes) < threshold
        # Small steps go before the slope does, so that it can take them up.
        doubted = small & is_step if (small & is_step).any() else small | (evidence < penalty)
        if not doubted.any():
            return [
                ChangePoint(*span, float(size)) for span, size in zip(spans, sizes, strict=True)
            ]
        del spans[int(np.where(doubted, evidence, np.inf).argmin())]
    return []


def _smoothed(logs: Array) -> Array:
    """Medians of five runs, which two odd ones do not move, and at each end of the last three."""
    # Sorted by hand, because on so few numbers np.median takes five times as long.
    windows = np.sort([logs[start : len(logs) - 4 + start] for start in range(5)], axis=0)[2]
    first, last = ([sorted(end)[1]] * _SHORTEST_LEVEL for end in (logs[:3], logs[-3:]))
    return np.concatenate([first, windows, last])
