"""Finds when the times of cases changed, and what changed in the fingerprints at the same time.

A *series* is one case's times across runs, in one environment and one timing mode on one SKU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp, hypot, log1p

import numpy as np
import pandas as pd

from farm.analysis.canary import is_canary
from farm.analysis.compare.findings import span
from farm.analysis.compare.fingerprints import Difference, differences
from farm.analysis.compare.side import TIMING_MODE
from farm.analysis.compare.times.speed import DEVICE_NOISE, FALSE_ALARMS, device_noise
from farm.analysis.history.change_points import MIN_RUNS, find_changes
from farm.analysis.kernel_names import lacks_names
from farm.analysis.region import REGION_COLUMNS, Region
from farm.model.rules.verdict import Criteria
from farm.model.run.manifest import Manifest
from farm.model.text import counted

__all__ = ["HISTORY_COLUMNS", "SERIES_COLUMNS", "ChangeEvent", "History", "trace_history"]

SERIES_COLUMNS = (
    *("run_id", "job", "environment", "case_id", "suite", *TIMING_MODE, "device_kind"),
    *("time_us", "noise", "kernel", "driver_version", "load"),
)
HISTORY_COLUMNS = tuple(dict.fromkeys([*SERIES_COLUMNS, *REGION_COLUMNS]))

# The standard deviation of the median of three replicates, as a fraction of that of one replicate.
_MEDIAN_SCATTER = 0.67
# To be an outlier, a time must be off by more than this many standard deviations between runs.
_OUTLIER_DEVIATIONS = 7


@dataclass(frozen=True)
class ChangeEvent:
    """A group of cases whose times changed in the same direction between the same two runs."""

    sku: str
    environment: str
    drift: bool
    """Whether the change was gradual. Otherwise it is a step."""
    before: str
    """The id of the last run before a step, or of the first run of a drift."""
    after: str
    """The id of the first run after a step, or of the last run of a drift."""
    ratios: dict[str, float]
    """The new time divided by the old time, by case id. The largest change comes first."""
    where: str
    """What the cases have in common, such as `bf16, m ≤ 64`."""
    other_kernels: int
    """The number of cases that launch a different kernel after the change."""
    differences: list[Difference]
    """The differences between the fingerprints of the two runs."""

    @property
    def slower(self) -> bool:
        return next(iter(self.ratios.values())) > 1

    @property
    def text(self) -> str:
        """A one-line description, such as `6 cases became slower by 30%: bf16, m ≤ 256`."""
        factors = [ratio if self.slower else 1 / ratio for ratio in self.ratios.values()]
        verb = "drifted" if self.drift else "became"
        change = f"{'slower' if self.slower else 'faster'} by {span(min(factors), max(factors))}"
        kernels = f"; {self.other_kernels:,} with a different kernel" if self.other_kernels else ""
        where = f": {self.where}" if self.where else ""
        return f"{counted(len(factors))} {verb} {change}{where}{kernels}"


@dataclass(frozen=True)
class History:
    """The lasting changes in time that were found in a sequence of runs."""

    runs: Sequence[Manifest]
    events: list[ChangeEvent]
    """The changes, oldest first."""
    traced: int
    """The number of series that were searched for changes."""
    too_short: int
    """The number of series that have too few runs to be searched."""
    out_of_line: int
    """The number of series whose newest time is far from both times before it. It is too early to
    say whether that is a step or noise."""


def trace_history(
    runs: Sequence[Manifest],
    rows: pd.DataFrame,
    fingerprints: pd.DataFrame,
    criteria: Criteria,
    cases: pd.DataFrame | None = None,
) -> History:
    """Find the steps and drifts in every series. The rows of canaries are ignored.

    `runs` and their timed `rows` must be sorted oldest first. The rows need the `HISTORY_COLUMNS`.
    If `cases` gives the axes of each case by its id, they need only the `SERIES_COLUMNS`.
    """
    if cases is None:
        cases = rows.drop_duplicates("case_id", keep="last").set_index("case_id")
    rows = rows[list(SERIES_COLUMNS)]
    rows = _one_row_per_run(rows[~is_canary(rows, fingerprints)])
    fingerprints = fingerprints[~is_canary(fingerprints, fingerprints)]
    lengths = rows.groupby([*TIMING_MODE, "environment", "case_id"]).size()
    traced = int((lengths >= MIN_RUNS).sum())
    false_alarm_rate = FALSE_ALARMS / max(traced, 1)
    events = [
        event
        for _, group in rows.groupby([*TIMING_MODE, "environment"])
        for event in _events(
            group.reset_index(drop=True), cases, fingerprints, criteria, false_alarm_rate
        )
    ]
    order = {run.run_id: position for position, run in enumerate(runs)}
    events.sort(key=lambda event: (order[event.after], not event.slower))
    return History(runs, events, traced, len(lengths) - traced, _newest_outliers(rows, criteria))


def _one_row_per_run(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows of a case that ran on every GPU into one row, with their median time."""
    key = ["run_id", *TIMING_MODE, "environment", "case_id"]
    medians = rows.groupby(key)["time_us"].transform("median")
    return rows.assign(time_us=medians).drop_duplicates(key)


def _newest_outliers(rows: pd.DataFrame, criteria: Criteria) -> int:
    """Count the series whose newest time is far from both times before it."""
    series = rows.groupby([*TIMING_MODE, "environment", "case_id"])["time_us"]
    distances = (np.abs(np.log(rows["time_us"] / series.shift(runs))) for runs in (1, 2))
    limits = {
        kind: max(noise.outlier_bound, _OUTLIER_DEVIATIONS * noise.run)
        for kind, noise in DEVICE_NOISE.items()
    }
    limit = rows["device_kind"].map(limits).astype(float).clip(lower=criteria.threshold)
    return int(((np.minimum(*distances) > limit) & (series.cumcount(ascending=False) == 0)).sum())


def _events(
    rows: pd.DataFrame,
    cases: pd.DataFrame,
    fingerprints: pd.DataFrame,
    criteria: Criteria,
    false_alarm_rate: float,
) -> Iterator[ChangeEvent]:
    """Yield the events in the rows of one SKU, timing mode and environment."""
    sku, environment = rows.at[0, "device_name"], rows.at[0, "environment"]
    changes = _changes(rows, criteria, false_alarm_rate)
    region = Region(cases[cases.index.isin(rows["case_id"].unique())])
    fingerprints = fingerprints[
        (fingerprints["device_name"] == sku) & (fingerprints["environment"] == environment)
    ]
    for _, group in changes.groupby(["drift", "before", "after", "slower"]):
        group = group.sort_values("size", key=abs, ascending=False)
        largest = group.iloc[0]
        old, new = (
            fingerprints[fingerprints["run_id"] == largest[end]] for end in ("before", "after")
        )
        yield ChangeEvent(
            str(sku),
            str(environment),
            bool(largest["drift"]),
            largest["before"],
            largest["after"],
            dict(zip(group["case_id"], map(exp, group["size"]), strict=True)),
            region.describe(pd.Index(group["case_id"])),
            int(group["kernel_changed"].sum()),
            differences(old, new),
        )


def _changes(rows: pd.DataFrame, criteria: Criteria, false_alarm_rate: float) -> pd.DataFrame:
    """Return a table with one row per change in each case's series."""
    kind, loads = rows["device_kind"].iloc[0], rows["load"].to_numpy()
    log_times, by_case = np.log(rows["time_us"].to_numpy()), rows.groupby("case_id")
    # A case that has two speeds shows both among the replicates of only some runs. A high quantile
    # of the variance includes those runs.
    variances = rows["noise"].fillna(DEVICE_NOISE[kind].setup) ** 2
    replicate_noise = (variances.groupby(rows["case_id"]).quantile(0.8) ** 0.5).to_dict()
    runs, jobs, suites = (rows[name].to_numpy() for name in ("run_id", "job", "suite"))
    kernels, unnamed = pd.factorize(rows["kernel"])[0], lacks_names(rows["kernel"]).to_numpy()
    records = []
    for case_id, positions in by_case.indices.items():
        usual = device_noise(kind, loads[positions[0]])
        noise = hypot(_MEDIAN_SCATTER * replicate_noise[case_id], usual.process, usual.run)
        threshold = log1p(criteria.threshold_of(jobs[positions[-1]], suites[positions[-1]]))
        changes = find_changes(log_times[positions], noise, threshold, false_alarm_rate)
        for first, last, size in changes:
            old, new = positions[first], positions[last]
            records.append(
                (
                    case_id,
                    last > first + 1,
                    runs[old],
                    runs[new],
                    size,
                    size > 0,
                    kernels[old] != kernels[new] and not (unnamed[old] or unnamed[new]),
                )
            )
    columns = ["case_id", "drift", "before", "after", "size", "slower", "kernel_changed"]
    return pd.DataFrame(records, columns=columns)
