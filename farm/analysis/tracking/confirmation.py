"""Confirms episodes with real comparisons, and finds the run in which each problem began."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.overview.review import ReviewedComparison
from farm.analysis.tracking.baselines import Baselines
from farm.analysis.tracking.problems import Onset, Problem
from farm.analysis.tracking.series import POOLED_RUNS, Series
from farm.analysis.tracking.timelines import Timeline
from farm.model.memory.arrays import Array
from farm.model.rules.verdict import OUTPUT_CHANGES, Flag

__all__ = ["Confirmation", "flags_on", "kind_of"]


def kind_of(flag: Flag) -> str:
    """Return the `Problem.kind` for a flag that is not a failure."""
    return str(Flag.SLOWER if flag == Flag.RUN_SLOWER else flag)


def flags_on(comparison: ReviewedComparison, sku: str) -> pd.DataFrame:
    """Return a comparison's flags on one SKU, each with some columns of its case."""
    details = comparison.details
    columns = ["case_id", "device_name", "run_id", "environment", "detectable", "failure"]
    flags = details.flags.join(details.cases[columns], on="pair")
    return flags[flags["device_name"] == sku]


@dataclass(frozen=True)
class Confirmation:
    """Confirms the episodes of one series that have one baseline, as they stood at one position."""

    timeline: Timeline
    series: Series
    case_ids: "pd.Index[str]"
    baselines: Baselines
    baseline: int
    position: int

    def problems(self, cases: Array, start: int) -> Iterator[Problem]:
        """Yield the problems of those of the cases' episodes that a comparison confirms.

        Once any night has confirmed a problem, a noisier night cannot hide it.
        """
        for at in self._likely_nights(cases, start):
            for comparison in self._comparisons(cases, at, at == start):
                flags = self._flags(comparison)
                flags = flags[np.isin(self._columns(flags), cases)]
                yield from self._problems(flags, comparison, at)
                cases = np.setdiff1d(cases, self._columns(flags))
                if not len(cases):
                    return

    def onsets(self, flags: pd.DataFrame, at: int) -> list[Onset]:
        """Return the run since which each flagged case has had much of its excess at a position."""
        series, cases = self.series, self._columns(flags)
        much = self._excess(at, cases) / 2
        if series.flag == Flag.SLOWER:
            much = np.fmin(much, np.log1p(flags["detectable"].to_numpy()))
        first, is_bad = np.full(len(cases), at), much > 0
        for earlier in range(at - 1, self.baseline if series.has_baseline else -1, -1):
            excess = self._excess(earlier, cases)
            is_bad &= ~(excess <= much)
            first[is_bad & (excess > much)] = earlier
            if not is_bad.any():
                break
        before = np.empty_like(first)
        for start in set(first):
            before[first == start] = series.last_known(start - 1, cases[first == start])
        return [Onset.at(self.timeline, *each) for each in zip(first, before, strict=True)]

    def _likely_nights(self, cases: Array, start: int) -> list[int]:
        """Return the episodes' first night, their worst one, and the newest.

        The first one is preferred, because its comparison never changes and shows what changed.
        """
        nights = range(start, self.position + 1)
        beyond = [np.nansum(np.maximum(self._margins(at, cases) - 1, 0)) for at in nights]
        return list(dict.fromkeys((start, nights[np.argmax(beyond)], self.position)))

    def _comparisons(self, cases: Array, at: int, is_first: bool) -> Iterator[ReviewedComparison]:
        """Yield the comparisons of one night that could flag any of the cases."""
        stacks, baselines = self.timeline.stacks, self.baselines
        if is_first and baselines.introduces_version(stacks[at]):
            yield from filter(None, [baselines.of_version(stacks[at])])
        if not (self._margins(at, cases) > 1).any():
            return
        if self.timeline.is_trial:
            yield from baselines.of_trial(stacks[at])
        else:
            among = 1 if at == self.baseline + 1 else POOLED_RUNS
            yield baselines.of_runs(stacks[self.baseline], stacks[at], among)

    def _problems(
        self, flags: pd.DataFrame, comparison: ReviewedComparison, at: int
    ) -> Iterator[Problem]:
        flag, cases = self.series.flag, self._columns(flags)
        last = self.series.last_known(self.position, cases)
        flags = flags.assign(seen=last, factor=self._newest_factors(flags, at, last))
        worse_ids, worse = self._worsening(cases, last) if len(cases) else (set(), None)
        for row, onset in zip(flags.to_dict("records"), self.onsets(flags, at), strict=True):
            stack, case_id = self.timeline.stacks[row["seen"]], row["case_id"]
            is_worse = case_id in worse_ids and onset.run is not stack.run
            yield Problem.seen_in(stack, case_id, flag, kind_of(flag), onset)._replace(
                factor=row["factor"],
                cause=row["cause"],
                comparison=comparison,
                worse=worse if is_worse else None,
            )

    def _newest_factors(self, flags: pd.DataFrame, at: int, last: Array) -> Array:
        """Return the newest factors, or the confirmed ones where the newest are within noise."""
        factors, cases = flags["factor"].to_numpy(copy=True), self._columns(flags)
        if self.series.flag not in (Flag.RUN_SLOWER, *OUTPUT_CHANGES):
            for position in set(last) - {at}:
                is_newer = (last == position) & (self._margins(position, cases) > 1)
                factors[is_newer] = np.exp(self._excess(position, cases[is_newer]))
        return factors

    def _worsening(self, cases: Array, last: Array) -> tuple[set[str], Onset | None]:
        """Return the cases that their newest run made worse than the run before, and that run."""
        series, stacks, newest = self.series, self.timeline.stacks, int(last.max())
        previous = int(series.last_known(newest - 1, cases).max())
        is_current = self.position == len(stacks) - 1
        first_bad = self.baseline + 1 if series.has_baseline else 0
        if not is_current or previous < first_bad or series.flag in OUTPUT_CHANGES:
            return set(), None
        rise = self._excess(newest, cases) - self._excess(previous, cases)
        if not (rise > series.limit(newest, np.full(len(cases), previous), cases)).any():
            return set(), None
        flags = self._flags(self.baselines.of_runs(stacks[previous], stacks[newest]))
        return set(flags["case_id"]), Onset.at(self.timeline, newest, previous)

    def _flags(self, comparison: ReviewedComparison) -> pd.DataFrame:
        flags = flags_on(comparison, self.timeline.newest.sku)
        return flags[flags["flag"] == self.series.flag]

    def _columns(self, flags: pd.DataFrame) -> Array:
        """Return each flag's column in the series. That of the whole run has only one."""
        columns: Array = self.case_ids.get_indexer(pd.Index(flags["case_id"]))
        return columns * (self.series.flag != Flag.RUN_SLOWER)

    def _excess(self, at: int, cases: Array) -> Array:
        return self.series.excess(at, np.full(len(cases), self.baseline), cases)

    def _margins(self, at: int, cases: Array) -> Array:
        """Return each case's excess as a multiple of its limit."""
        limits = self.series.limit(at, np.full(len(cases), self.baseline), cases)
        margins: Array = self._excess(at, cases) / limits
        return margins
