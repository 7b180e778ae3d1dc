"""When cases changed, and what changed with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp, hypot, log1p

import numpy as np
import pandas as pd

from farm.analysis.canary import is_canary
from farm.analysis.compare.findings import span
from farm.analysis.compare.fingerprints import Difference, differences
from farm.analysis.compare.side import TIMING_MODE
from farm.analysis.compare.speed import DEVICE_NOISE, FALSE_ALARMS
from farm.analysis.history.change_points import FEWEST_RUNS, find_changes
from farm.analysis.region import REGION_COLUMNS, Region
from farm.model.rules.verdict import Criteria
from farm.model.run.manifest import Manifest
from farm.model.text import counted

__all__ = ["HISTORY_COLUMNS", "SERIES_COLUMNS", "ChangeEvent", "History", "trace_history"]

SERIES_COLUMNS = (
    *("run_id", "job", "environment", "case_id", "suite", *TIMING_MODE, "device_kind"),
    *("time_us", "noise", "kernel", "driver_version"),
)
HISTORY_COLUMNS = tuple(dict.fromkeys([*SERIES_COLUMNS, *REGION_COLUMNS]))

# The median of three set-ups has this much of their standard deviation.
_MEDIAN_SCATTER = 0.67
# In deviations between runs.
_FAR = 7


@dataclass(frozen=True)
class ChangeEvent:
    """Cases that changed in one direction at one time."""

    sku: str
    environment: str
    drift: bool
    before: str
    after: str
    """The runs on either side of a step, or at the ends of a drift."""
    ratios: dict[str, float]
    """By case id, largest change first."""
    where: str
    other_kernels: int
    differences: list[Difference]

    @property
    def slower(self) -> bool:
        return next(iter(self.ratios.values())) > 1

    @property
    def text(self) -> str:
        factors = [ratio if self.slower else 1 / ratio for ratio in self.ratios.values()]
        verb = "drifted" if self.drift else "became"
        change = f"{'slower' if self.slower else 'faster'} by {span(min(factors), max(factors))}"
        kernels = f"; {self.other_kernels:,} with another kernel" if self.other_kernels else ""
        where = f": {self.where}" if self.where else ""
        return f"{counted(len(factors))} {verb} {change}{where}{kernels}"


@dataclass(frozen=True)
class History:
    runs: Sequence[Manifest]
    events: list[ChangeEvent]
    """Oldest first."""
    traced: int
    too_short: int
    """Series with too few runs to say anything of."""
    out_of_line: int
    """Series whose newest time alone is far from those before, which may be a step or chance."""


def trace_history(
    runs: Sequence[Manifest],
    rows: pd.DataFrame,
    stacks: pd.DataFrame,
    criteria: Criteria,
    cases: pd.DataFrame | None = None,
) -> History:
    """`runs` and their timed `rows` are oldest first. A canary's rows are left out.

    With `cases`, which has each one's axes by its id, the rows need only the `SERIES_COLUMNS`.
    """
    if cases is None:
        cases = rows.drop_duplicates("case_id", keep="last").set_index("case_id")
    rows = rows[list(SERIES_COLUMNS)]
    rows, stacks = _one_a_run(rows[~is_canary(rows, stacks)]), stacks[~is_canary(stacks, stacks)]
    lengths = rows.groupby([*TIMING_MODE, "environment", "case_id"]).size()
    traced = int((lengths >= FEWEST_RUNS).sum())
    chance = FALSE_ALARMS / max(traced, 1)
    events = [
        event
        for _, alike in rows.groupby([*TIMING_MODE, "environment"])
        for event in _events(alike.reset_index(drop=True), cases, stacks, criteria, chance)
    ]
    order = {run.run_id: position for position, run in enumerate(runs)}
    events.sort(key=lambda event: (order[event.after], not event.slower))
    return History(runs, events, traced, len(lengths) - traced, _out_of_line(rows, criteria))


def _one_a_run(rows: pd.DataFrame) -> pd.DataFrame:
    """A case that ran on every card has their median time."""
    point = ["run_id", *TIMING_MODE, "environment", "case_id"]
    return rows.assign(time_us=rows.groupby(point)["time_us"].transform("median")).drop_duplicates(
        point
    )


def _out_of_line(rows: pd.DataFrame, criteria: Criteria) -> int:
    series = rows.groupby([*TIMING_MODE, "environment", "case_id"])["time_us"]
    back = (np.abs(np.log(rows["time_us"] / series.shift(runs))) for runs in (1, 2))
    limits = {kind: max(noise.freak, _FAR * noise.run) for kind, noise in DEVICE_NOISE.items()}
    limit = rows["device_kind"].map(limits).astype(float).clip(lower=criteria.threshold)
    return int(((np.minimum(*back) > limit) & (series.cumcount(ascending=False) == 0)).sum())


def _events(
    rows: pd.DataFrame, cases: pd.DataFrame, stacks: pd.DataFrame, criteria: Criteria, chance: float
) -> Iterator[ChangeEvent]:
    sku, environment = rows.at[0, "device_name"], rows.at[0, "environment"]
    changes = _changes(rows, criteria, chance)
    region = Region(cases[cases.index.isin(rows["case_id"].unique())])
    stacks = stacks[(stacks["device_name"] == sku) & (stacks["environment"] == environment)]
    for _, alike in changes.groupby(["drift", "before", "after", "slower"]):
        alike = alike.sort_values("size", key=abs, ascending=False)
        worst = alike.iloc[0]
        old, new = (stacks[stacks["run_id"] == worst[end]] for end in ("before", "after"))
        yield ChangeEvent(
            str(sku),
            str(environment),
            bool(worst["drift"]),
            worst["before"],
            worst["after"],
            dict(zip(alike["case_id"], map(exp, alike["size"]), strict=True)),
            region.describe(pd.Index(alike["case_id"])),
            int(alike["other_kernel"].sum()),
            differences(old, new),
        )


def _changes(rows: pd.DataFrame, criteria: Criteria, chance: float) -> pd.DataFrame:
    floor = DEVICE_NOISE[rows["device_kind"].iloc[0]]
    logs, by_case = np.log(rows["time_us"].to_numpy()), rows.groupby("case_id")
    # A case with two speeds shows them among its set-ups, though most runs agree.
    variances = (rows["noise"].fillna(floor.setup) ** 2).groupby(rows["case_id"]).quantile(0.8)
    typical = (variances**0.5).to_dict()
    runs, jobs, suites = (rows[name].to_numpy() for name in ("run_id", "job", "suite"))
    kernels = pd.factorize(rows["kernel"])[0]
    found = []
    for case_id, positions in by_case.indices.items():
        noise = hypot(_MEDIAN_SCATTER * typical[case_id], floor.process, floor.run)
        threshold = criteria.threshold_of(jobs[positions[-1]], suites[positions[-1]])
        for first, last, size in find_changes(logs[positions], noise, log1p(threshold), chance):
            old, new = positions[first], positions[last]
            found.append(
                (
                    case_id,
                    last > first + 1,
                    runs[old],
                    runs[new],
                    size,
                    size > 0,
                    kernels[old] != kernels[new],
                )
            )
    columns = ["case_id", "drift", "before", "after", "size", "slower", "other_kernel"]
    return pd.DataFrame(found, columns=columns)
