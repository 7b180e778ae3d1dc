"""Verdicts on time: slower, faster, the same or inconclusive."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from farm.analysis.compare.samples import Samples
from farm.analysis.compare.side import CALIBRATIONS, TIMING_MODE
from farm.analysis.compare.statistics import Noise, estimate
from farm.model.rules.verdict import Criteria, Verdict

__all__ = ["CONFIDENCE", "DEVICE_NOISE", "FALSE_ALARMS", "judge_speed"]

# An interval at this level lies inside the threshold when two one-sided tests at 5% both say so.
CONFIDENCE = 0.90

# The chance that noise alone makes any case of a whole comparison significant (Bonferroni).
# Benjamini-Hochberg at the usual 5% would raise a false alarm about once a month.
FALSE_ALARMS = 0.005

# The GPU's are an H100's. The CPU's are a shared virtual machine's, whose speed swings twofold
# with its neighbours' work.
DEVICE_NOISE = {"gpu": Noise(0.005, 0.002, 0.001, freak=0.035), "cpu": Noise(0.1, 0.015, 0.1)}
_HOST_NOISE = Noise(0.08, 0.04, 0.07)

# The calibrations of two runs on a healthy H100 agree within this.
_CALIBRATION_NOISE = 0.01

_NUMBERS = ["ratio", "low", "high", "base_us", "candidate_us", "visits", "detectable", "allowance"]
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys([*_NUMBERS, "calibration", "host_ratio"], float),
    **{"time_verdict": str, "host_verdict": str, "paired": "boolean", "same_card": "boolean"},
    "timed_on": str,
}


def judge_speed(
    cases: pd.DataFrame,
    evidence: Samples,
    criteria: Criteria,
    new_drivers: Collection[str],
    false_alarms: float,
) -> pd.DataFrame:
    """A row for each pair, empty where a side has no time. `new_drivers` are SKUs."""
    thresholds = pd.Series(criteria.threshold, cases.index, name="threshold")
    for (job, suite), members in cases[["job", "suite"]].groupby(["job", "suite"]):
        thresholds[members.index] = criteria.threshold_of(str(job), str(suite))
    trials = evidence.trials.join(cases[[*TIMING_MODE, "device_kind"]].join(thresholds), on="pair")
    # Half for the device's time and half for the host's.
    chance = false_alarms / 2 / max(len(trials), 1)
    found = [
        _judge_mode(group, evidence.setups, criteria, chance, new_driver=mode[0] in new_drivers)
        for mode, group in trials.groupby(TIMING_MODE)
    ]
    judged = _worst_trials(pd.concat(found)) if found else pd.DataFrame()
    whole = judged.reindex(index=cases.index, columns=list(_COLUMNS)).astype(_COLUMNS)
    return whole.join(thresholds)


def _worst_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """By pair. A case that is slower on one card is slower, whatever it does on the others."""
    if not trials["pair"].is_unique:
        places = {verdict: place for place, verdict in enumerate(Verdict)}
        rank = trials["time_verdict"].map(places)
        if "host_verdict" in trials:
            rank = rank.mask(trials["host_verdict"] == Verdict.SLOWER, places[Verdict.SLOWER])
        trials = trials.assign(rank=rank).sort_values(["rank", "ratio"], ascending=[True, False])
    return trials.drop_duplicates("pair").set_index("pair")


def _judge_mode(
    trials: pd.DataFrame, setups: pd.DataFrame, criteria: Criteria, chance: float, new_driver: bool
) -> pd.DataFrame:
    setups, kind = setups[setups["trial"].isin(trials.index)], trials["device_kind"].iloc[0]
    times = estimate(setups, "time_us", DEVICE_NOISE[kind]).reindex(trials.index)
    lower, upper = (each.mask(times["paired"], 0.0) for each in _calibration_shifts(trials))
    cards = np.log1p(2 * criteria.card_offset) * ~trials["same_card"]
    # A driver can slow the calibration down as it does the library, and so it is no excuse.
    excuse = 0.0 if new_driver else 1.0
    slowing, quickening = np.maximum(cards, excuse * upper), np.maximum(cards, -excuse * lower)
    judged = _judge(times, trials["threshold"], chance, slowing, quickening)
    judged = judged.rename(columns={"verdict": "time_verdict"}).assign(
        **times[["base_us", "candidate_us", "visits", "paired"]],
        **trials[["pair", "same_card"]],
        timed_on=trials["device_uuid"],
        allowance=np.expm1(np.maximum(slowing, quickening)),
        calibration=np.exp(upper.where(times["change"] > 0, lower)),
    )
    # On a CPU the host's time is the call's, and another card may sit in another kind of host.
    on_one_host = setups[setups["trial"].isin(trials.index[trials["same_card"]])]
    if kind == "cpu" or on_one_host.empty:
        return judged
    host = _judge(estimate(on_one_host, "host_us", _HOST_NOISE), criteria.host_threshold, chance)
    return judged.join(host[["verdict", "ratio"]].add_prefix("host_"))


def _judge(
    found: pd.DataFrame,
    threshold: "pd.Series[float] | float",
    chance: float,
    slowing: "np.typing.ArrayLike" = 0.0,
    quickening: "np.typing.ArrayLike" = 0.0,
) -> pd.DataFrame:
    """`slowing` and `quickening` are the most that the card may have moved the ratio."""
    change, counts = found["change"], np.log1p(threshold)
    freedoms, position = np.unique(found["freedom"], return_inverse=True)
    margin, proof = (
        found["error"] * -stdtrit(freedoms, tail / 2)[position] for tail in (1 - CONFIDENCE, chance)
    )
    at_least, at_most = change - np.asarray(slowing), change + np.asarray(quickening)
    low, high = at_least - margin, at_most + margin
    bar = np.maximum(counts, np.maximum(proof, found["freak"]))
    verdict = np.select(
        [at_least > bar, at_most < -bar, (low > -counts) & (high < counts)],
        [Verdict.SLOWER, Verdict.FASTER, Verdict.SAME],
        Verdict.INCONCLUSIVE,
    )
    return pd.DataFrame(
        {
            "verdict": verdict,
            **{"ratio": np.exp(change), "low": np.exp(low), "high": np.exp(high)},
            "detectable": np.expm1(bar + np.asarray(slowing)),
        }
    )


def _calibration_shifts(trials: pd.DataFrame) -> tuple["pd.Series[float]", "pd.Series[float]"]:
    """How far our own kernels moved down and up, on each trial's two cards, where beyond noise."""
    shifts = pd.DataFrame(
        {each: np.log(trials[each] / trials[f"base_{each}"]) for each in CALIBRATIONS}
    )
    shifts = shifts.groupby([trials["base_card"], trials["card"]]).transform("median")
    shifts = shifts.where(shifts.abs() > _CALIBRATION_NOISE, 0.0)
    return shifts.min(axis=1).clip(upper=0), shifts.max(axis=1).clip(lower=0)
