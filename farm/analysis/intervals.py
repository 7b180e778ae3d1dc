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
    """Relative standard deviations that one visit cannot show."""

    setup: float
    """Assumed where a comparison has too few cases to tell."""
    process: float
    """Shared by all set-ups of a visit."""
    run: float
    """Shared by all visits of a run."""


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
# The weight of the expected scatter between visits against the observed one, in degrees of freedom.
_EXPECTED_FREEDOM = 2
# This many series of several visits are half believed about the scatter of all the others.
_HALF_TRUSTED_SERIES = 10

# Tails stay heavier than a normal distribution's, however many set-ups there are.
_MOST_FREEDOM = 30

_DIFFERENCES = 2


def estimate(setups: pd.DataFrame, column: str, noise: Noise) -> pd.DataFrame:
    """By pair: `change`, `error`, `freedom`, `visits`, `paired`, `base_us` and `candidate_us`.

    `setups` is the evidence of one SKU and timing mode, as `Pairs` has it.
    """
    setups = setups.assign(value=np.log(setups[column].clip(lower=1e-9)))
    own = _visits(setups)
    levels = own.groupby(["pair", "side"])["median"].mean().unstack().reindex(columns=[0, 1])
    levels = levels.dropna()
    turn = ["pair", "run", "card", "visit", "number"]
    old, new = (setups.loc[setups["side"] == side, [*turn, "value"]] for side in (0, 1))
    turns = new.merge(old, on=turn, suffixes=("", "_old"))
    differences = _visits(
        turns.assign(side=_DIFFERENCES, value=turns["value"] - turns["value_old"])
    )
    unpaired = own[own["pair"].isin(levels.index.difference(pd.Index(differences["pair"])))]
    found = pd.concat(
        _combine(visits, levels[0], noise, paired)
        for visits, paired in ((differences, True), (unpaired, False))
    )
    return found.assign(base_us=np.exp(levels[0]), candidate_us=np.exp(levels[1]))


def _visits(setups: pd.DataFrame) -> pd.DataFrame:
    by_visit = setups.groupby(["pair", "side", "run", "visit"], sort=False)["value"]
    visits = by_visit.agg(["median", "var", "size"]).reset_index()
    return visits.assign(freedom=visits["size"] - 1, squares=visits["var"] * (visits["size"] - 1))


def _combine(
    visits: pd.DataFrame, durations: "pd.Series[float]", noise: Noise, paired: bool
) -> pd.DataFrame:
    processes = 2 if paired else 1
    cases = visits.groupby("pair")[["squares", "freedom"]].sum()
    variance = cases["squares"] / cases["freedom"]
    borrowed = _of_neighbours(variance, durations, processes * noise.setup**2)
    series = visits.groupby(["pair", "side"]).agg(
        centre=("median", "mean"),
        scatter=("median", "var"),
        visits=("median", "size"),
        typical=("var", "median"),
        setups=("size", "min"),
        runs=("run", "nunique"),
    )
    series = series.reset_index().join(cases.assign(own=variance, borrowed=borrowed), on="pair")
    several = series["visits"] >= _SEVERAL_VISITS
    own = series["own"].mask(several, series["typical"] / _MEDIAN_OF_VARIANCE).fillna(0)
    of_setup = _blend(own, series["freedom"], series["borrowed"], _BORROWED_FREEDOM)
    penalty = np.where(series["setups"] > 2, _MEDIAN_PENALTY, 1)
    expected = of_setup * penalty / series["setups"] + processes * noise.process**2
    expected *= _underrating((series["scatter"] / expected)[several])
    seen = _blend(series["scatter"].fillna(0), series["visits"] - 1, expected, _EXPECTED_FREEDOM)
    series["variance"] = np.maximum(expected, seen) / series["visits"]
    if not paired:
        series["variance"] += noise.run**2 / series["runs"]
    series["change"] = series["centre"].where(series["side"] != 0, -series["centre"])
    sums = series.groupby("pair")[["change", "variance"]].sum()
    return pd.DataFrame(
        {
            "change": sums["change"],
            "error": np.sqrt(sums["variance"]),
            "freedom": (cases["freedom"] + _BORROWED_FREEDOM).clip(upper=_MOST_FREEDOM),
            "visits": series.groupby("pair")["visits"].last(),
            "paired": paired,
        }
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
