"""The logarithm of a ratio of times, with its standard error. docs/verdicts.md has the model.

A *visit* is one process's set-ups of a case, and counts through their median. A *series* is the
visits of one side, or those of the differences between two sides that were measured in turns.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

__all__ = ["Noise", "estimate"]


@dataclass(frozen=True)
class Noise:
    """Relative standard deviations, of what one visit cannot show."""

    setup: float
    """Assumed where a comparison has too few cases to tell."""
    process: float
    """Shared by all set-ups of a visit."""
    run: float
    """Shared by all visits of a run."""
    freak: float = 0.0
    """No deviation, but the most that one process or run may be off, and not show it."""


# Cases of like duration are alike in noise. Each borrows from this many around it, with the weight
# of this many degrees of freedom: the moderated variance of Smyth (2004).
_NEIGHBOURS = 25
_BORROWED_FREEDOM = 10

# The upper quartile of a variance with 2 to 8 degrees of freedom is about this many true variances.
# It shrugs off a wild neighbour as a median would, and leans to the noisy ones.
_QUARTILE = 1.35
# The median of a variance from three set-ups is this many true variances.
_MEDIAN_OF_VARIANCE = 0.7
# The median of three or more values varies about this many times as much as their mean.
_MEDIAN_PENALTY = 1.4

# From this many visits on, a wild set-up shows in their scatter if it matters at all.
_SEVERAL_VISITS = 3
# Some kernels have two speeds, up to 6% apart on an H100. This many variances leave that in sight.
_WILD_VARIANCES = 50
# The weight of the expected scatter between visits against the observed one, in degrees of freedom.
_EXPECTED_FREEDOM = 2
# This many series of several visits are half believed about the scatter of all the others.
_HALF_TRUSTED_SERIES = 10

# Now and then a whole visit is off, which its set-ups cannot show. So the tails are kept heavy: the
# degrees of freedom are at most the first plus two a visit, and never more than the second.
_UNVISITED_FREEDOM = 8
_MOST_FREEDOM = 30

# With one set-up a visit, an interruption does not show. It may be this many deviations off.
_LONE_DEVIATIONS = 20

# A series is numbered 3 * trial + side, because grouping by one number is several times as fast.
_BASE, _CANDIDATE, _DIFFERENCES = range(3)


def estimate(setups: pd.DataFrame, column: str, noise: Noise) -> pd.DataFrame:
    """By trial: `change`, `error`, `freedom`, `freak`, `visits`, `paired` and each side's time.

    `setups` is the evidence of one SKU and timing mode, as `Evidence` has it.
    """
    setups = setups.assign(value=np.log(setups[column].clip(lower=1e-9)))
    own = _visits(setups)
    centres = own.groupby("series")["median"].mean()
    old, new = (
        part.set_axis(part.index // 3)
        for part in (centres[centres.index % 3 == side] for side in (_BASE, _CANDIDATE))
    )
    in_turns = _visits(_differences(setups))
    unpaired = own[~own["trial"].isin(in_turns["trial"])]
    found = pd.concat(
        _combine(visits, old, noise, paired)
        for visits, paired in ((in_turns, True), (unpaired, False))
        if len(visits)
    )
    return found.assign(base_us=np.exp(old), candidate_us=np.exp(new))


def _differences(setups: pd.DataFrame) -> pd.DataFrame:
    turn = ["trial", "run", "visit", "number"]
    is_base = setups["side"] == _BASE
    new = setups.loc[
        ~is_base & setups["run"].isin(setups["run"][is_base].unique()), [*turn, "value"]
    ]
    old = setups.loc[is_base & setups["run"].isin(new["run"].unique()), [*turn, "value"]]
    turns = new.merge(old, on=turn, suffixes=("", "_old"))
    return turns.assign(side=_DIFFERENCES, value=turns["value"] - turns["value_old"])


def _visits(setups: pd.DataFrame) -> pd.DataFrame:
    """In the order of their series and runs."""
    keys = 3 * setups["trial"] + setups["side"], setups["run"], setups["visit"]
    sizes = [int(key.max()) + 1 if len(key) else 1 for key in keys]
    visits = (
        setups["value"].groupby(np.ravel_multi_index(keys, sizes)).agg(["median", "var", "size"])
    )
    series, run, _ = np.unravel_index(visits.index, sizes)
    opens_run = (np.diff(series, prepend=-1) != 0) | (np.diff(run, prepend=-1) != 0)
    return visits.assign(series=series, trial=series // 3, opens_run=opens_run)


def _combine(
    visits: pd.DataFrame, durations: "pd.Series[float]", noise: Noise, paired: bool
) -> pd.DataFrame:
    processes = 2 if paired else 1
    series = visits.groupby("series").agg(
        trial=("trial", "first"),
        centre=("median", "mean"),
        scatter=("median", "var"),
        visits=("median", "size"),
        setups=("size", "min"),
        runs=("opens_run", "sum"),
    )
    several = series["visits"] >= _SEVERAL_VISITS
    typical = visits[visits["series"].isin(series.index[several])].groupby("series")["var"].median()
    # Among several visits an interruption stands out, and need not cast doubt on the other side.
    wild = visits["series"].map(_WILD_VARIANCES * typical.clip(lower=noise.setup**2))
    freedom = visits["size"] - 1
    terms = pd.DataFrame({"squares": np.fmin(visits["var"], wild) * freedom, "freedom": freedom})
    cases = terms.groupby(visits["trial"]).sum()
    cases["own"] = cases["squares"] / cases["freedom"]
    cases["borrowed"] = _of_neighbours(cases["own"], durations, processes * noise.setup**2)
    series = series.join(cases, on="trial")

    own = series["own"].mask(several, typical / _MEDIAN_OF_VARIANCE).fillna(0)
    of_setup = _blend(own, series["freedom"], series["borrowed"], _BORROWED_FREEDOM)
    penalty = np.where(series["setups"] > 2, _MEDIAN_PENALTY, 1)
    expected = of_setup * penalty / series["setups"] + processes * noise.process**2
    expected *= _underrating((series["scatter"] / expected)[several])
    seen = _blend(series["scatter"].fillna(0), series["visits"] - 1, expected, _EXPECTED_FREEDOM)
    series["variance"] = np.maximum(expected, seen) / series["visits"]
    if not paired:
        series["variance"] += noise.run**2 / series["runs"]
    series["change"] = series["centre"].where(series.index % 3 != _BASE, -series["centre"])
    by_trial = series.groupby("trial")
    found = by_trial.agg({"change": "sum", "variance": "sum", "visits": "last"})
    most = (_UNVISITED_FREEDOM + 2 * by_trial["visits"].sum()).clip(upper=_MOST_FREEDOM)
    freak = noise.freak / np.sqrt(by_trial["visits" if paired else "runs"].min())
    lone = (cases["freedom"] == 0) & (by_trial["visits"].min() < _SEVERAL_VISITS)
    return found.assign(
        error=np.sqrt(found["variance"]),
        freedom=(cases["freedom"] + _BORROWED_FREEDOM).clip(upper=most),
        freak=freak.mask(lone, _LONE_DEVIATIONS * noise.setup),
        paired=paired,
    )


def _of_neighbours(
    variance: "pd.Series[float]", durations: "pd.Series[float]", assumed: float
) -> "pd.Series[float]":
    in_order = variance.loc[durations.loc[variance.index].sort_values().index]
    window = in_order.rolling(_NEIGHBOURS, center=True, min_periods=1)
    trust = ((window.count() - 1) / (_NEIGHBOURS // 2)).clip(0, 1)
    return trust * (window.quantile(0.75) / _QUARTILE).fillna(0) + (1 - trust) * assumed


def _underrating(ratios: "pd.Series[float]") -> float:
    """How many times more visits scatter than expected: on some devices, processes differ more."""
    if ratios.empty:
        return 1.0
    trust = len(ratios) / (len(ratios) + _HALF_TRUSTED_SERIES)
    return 1 + trust * max(0.0, ratios.quantile(0.75) / _QUARTILE - 1)


def _blend(
    own: "pd.Series[float]", freedom: "pd.Series[int]", prior: "pd.Series[float]", weight: int
) -> "pd.Series[float]":
    return (own * freedom + prior * weight) / (freedom + weight)
