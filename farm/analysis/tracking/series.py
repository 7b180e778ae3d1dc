"""Turns a timeline's results into one series per kind of problem, in which higher is worse.

A series only screens. Its limits are about the smallest changes that a comparison could flag, and
a real comparison then decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from farm.analysis.compare.flags import HARMLESS_ERROR_GROWTH
from farm.analysis.compare.times.gpu_spread import least_spread
from farm.analysis.compare.times.speed import FALSE_ALARMS, HOST_NOISE, device_noise
from farm.analysis.compare.times.statistics import Noise
from farm.analysis.compare.times.whole_run import MIN_CASES, MIN_LIMIT
from farm.analysis.tracking.observations import Observations
from farm.analysis.tracking.timelines import Timeline
from farm.model.case import BURST, SUSTAINED
from farm.model.memory.arrays import Array
from farm.model.rules.verdict import OUTPUT_CHANGES, Criteria, Flag
from farm.model.run.result import Status

__all__ = ["EVERY_CASE", "POOLED_RUNS", "Series", "last_true", "series_of"]

# The comparison of two versions pools up to this many runs on each side.
POOLED_RUNS = 5

EVERY_CASE = slice(None)

# The limit of a series that has only whole numbers.
_HALF_STEP = 0.5


@dataclass(frozen=True, eq=False)
class Series:
    """One kind of problem in one timeline.

    A *baseline* is an array with a position for each case. It may have a leading dimension.
    """

    flag: Flag
    values: Array
    """A row per position and a column per case. NaN means that the run cannot tell."""
    threshold: Array | float = _HALF_STEP
    has_baseline: bool = True
    """If False, a value is compared with zero instead of with the values of earlier runs."""
    noise: Array | float = 0.0
    """The largest change between two runs on one GPU that means nothing."""
    between_gpus: Array | float = 0.0
    """The same for runs on different GPUs."""
    results: Array | None = None
    """The `Observations.results`, if the GPU matters."""
    control: Array | None = None
    """For a trial, the values of its control, which have been subtracted from its own."""

    @property
    def known(self) -> Array:
        """Whether each position has a value for each case."""
        return ~np.isnan(self.values)

    @property
    def is_flat(self) -> bool:
        """Whether no value ever differs from its baseline, as in most series of statuses."""
        low = np.fmin.reduce(self.values, axis=0) if self.has_baseline else 0
        return not (np.abs(self.values - low) > 0).any()

    def excess(self, position: int, baseline: Array, cases: Array | slice = EVERY_CASE) -> Array:
        """Return how much worse the cases are at a position than at their baseline."""
        level = self._at(self.values, baseline, cases) if self.has_baseline else 0 * baseline
        excess: Array = self.values[position, cases] - level
        return np.abs(excess) if self.flag in OUTPUT_CHANGES else excess

    def last_known(self, position: int, cases: Array) -> Array:
        """Return the last position up to this one at which each case has a value, or else -1."""
        return last_true(~np.isnan(self.values[: position + 1, cases]))

    def on_other_gpu(
        self, position: int, baseline: Array, cases: Array | slice = EVERY_CASE
    ) -> Array:
        if self.results is None:
            return np.zeros(baseline.shape, bool)
        devices = self.results["device"]
        differs: Array = devices[position, cases] != self._at(devices, baseline, cases)
        return differs

    def limit(
        self, position: int, baseline: Array, cases: Array | slice = EVERY_CASE, runs: int = 1
    ) -> Array:
        """Return the smallest excess that could be flagged, with this many runs on each side."""
        threshold, noise, between_gpus = (
            np.broadcast_to(each, self.values.shape[1])[cases]
            for each in (self.threshold, self.noise, self.between_gpus)
        )
        of_gpus = np.where(self.on_other_gpu(position, baseline, cases), between_gpus, 0)
        limit: Array = np.maximum(np.maximum(threshold, noise / np.sqrt(runs)), of_gpus)
        if self.results is not None and self.flag == Flag.SLOWER:
            # A rebuilt baseline can show a slowdown that the stored times barely do.
            limit = np.where(self.results["remeasured"][position, cases], threshold / 2, limit)
        return limit

    @staticmethod
    def _at(matrix: Array, baseline: Array, cases: Array | slice) -> Array:
        values: Array = matrix[baseline, np.arange(matrix.shape[1])[cases]]
        return values


@dataclass(frozen=True, eq=False)
class _WholeRun(Series):
    """A series with one column, whose excess is that of the median case."""

    times: Array | None = None

    @property
    def is_flat(self) -> bool:
        return not self.known.any()

    def excess(self, position: int, baseline: Array, cases: Array | slice = EVERY_CASE) -> Array:
        assert self.times is not None
        distinct, places = np.unique(baseline, return_inverse=True)
        changes = (self.times[position] - self.times[each] for each in distinct)
        timed = (each[~np.isnan(each)] for each in changes)
        medians = [np.median(each) if len(each) >= MIN_CASES else np.nan for each in timed]
        return np.array(medians, float)[places].reshape(baseline.shape)


def series_of(
    timeline: Timeline, own: Observations, control: Observations | None, criteria: Criteria
) -> Iterator[Series]:
    """Yield each series of a timeline. A trial needs the observations of its `control`."""
    run = timeline.newest.run
    passed, failing = own.has(Status.PASS), own.failing
    if control and timeline.newest.canary and timeline.newest.environment == run.environments[0]:
        # A case that also fails on the usual driver is not the canary's fault.
        failing &= ~control.failing
    yield Series(Flag.BROKEN, _steps(failing, passed), has_baseline=False)
    relative = _relative_series(timeline, own, criteria)
    if control is None:
        yield from relative
        return
    for series, other in zip(relative, _relative_series(timeline, control, criteria), strict=True):
        if series.flag != Flag.RUN_SLOWER:
            values = series.values - other.values
            control_values = None if series.flag in OUTPUT_CHANGES else other.values
            yield Series(series.flag, values, series.threshold, False, control=control_values)


def _relative_series(
    timeline: Timeline, seen: Observations, criteria: Criteria
) -> Iterator[Series]:
    """Yield the series of the problems that only a baseline can show."""
    run, results, passed = timeline.newest.run, seen.results, seen.has(Status.PASS)
    yield Series(Flag.UNSUPPORTED, _steps(seen.has(Status.UNSUPPORTED), passed))
    yield Series(Flag.MISSING, _steps(seen.has(Status.NO_MEMORY), passed))
    yield Series(Flag.LESS_ACCURATE, results["frobenius_error"], np.log(HARMLESS_ERROR_GROWTH))
    if criteria.gate_bits:
        yield Series(Flag.SPECIAL_VALUES_CHANGED, results["special_values"])
        yield Series(Flag.BITS_CHANGED, results["digest"])

    kind, times = run.fingerprints[0].device.device_kind, results["time_us"]
    thresholds = seen.cases["suite"].map(partial(criteria.threshold_of, run.job)).to_numpy(float)
    limits = {x: _noise_limit(device_noise(kind, x), len(seen.cases)) for x in (BURST, SUSTAINED)}
    noise = seen.cases["load"].map(limits).to_numpy(float)
    slower = Series(Flag.SLOWER, times, np.log1p(thresholds), noise=noise, results=results)
    if kind == "cpu":
        yield slower
        return
    has_offset = criteria.card_offset != Criteria.card_offset
    fastest = np.exp(np.fmin.reduce(times, axis=0))
    spread = np.log1p(2 * criteria.card_offset) if has_offset else least_spread(fastest)
    yield replace(slower, between_gpus=spread)
    yield Series(
        *(Flag.HOST_SLOWER, results["host_us"], np.log1p(criteria.host_threshold)),
        noise=_noise_limit(HOST_NOISE, len(seen.cases)),
        between_gpus=np.inf,
        results=results,
    )
    enough = (~np.isnan(times)).sum(axis=1, keepdims=True) >= MIN_CASES
    enough &= np.array([[not stack.run.filtered] for stack in timeline.stacks])
    yield _WholeRun(Flag.RUN_SLOWER, np.where(enough, 0.0, np.nan), MIN_LIMIT, times=times)


def last_true(mask: Array) -> Array:
    """Return the last row in which each column is true, or -1 if there is none."""
    last: Array = (mask * np.arange(1, len(mask) + 1)[:, None]).max(axis=0, initial=0) - 1
    return last


def _steps(bad: Array, good: Array) -> Array:
    return np.select([bad, good], [1, 0], np.nan).astype(np.float32)


def _noise_limit(noise: Noise, cases: int) -> float:
    """Return the change between two runs that the noise of runs alone keeps from being flagged."""
    critical = -ndtri(FALSE_ALARMS / 2 / max(cases, 1))
    return float(max(noise.outlier_bound, critical * np.sqrt(2) * noise.run))
