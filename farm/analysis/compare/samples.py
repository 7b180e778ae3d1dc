"""Which set-ups speak for each pair of cases."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.compare.pairing import CasePairs
from farm.analysis.compare.side import CALIBRATIONS

__all__ = ["CONFIRMING_VISITS", "Samples", "gather"]

# With three set-ups a visit, a flag rests on twelve fresh ones from four processes.
CONFIRMING_VISITS = 4


@dataclass(frozen=True)
class Samples:
    """A pair has a trial on each card that timed both its sides, or else one over all its cards."""

    trials: pd.DataFrame
    """`pair`, `same_card`, and each side's `card`, `device_uuid` and calibrations."""
    setups: pd.DataFrame
    """`trial`, `side` (0 is the baseline), `run`, `visit`, `number` and the times."""


def gather(pairs: CasePairs, in_turns: bool) -> Samples:
    """`in_turns`: whether two rows of one run and card were measured in turns."""
    timed = _timed_rows(pairs)
    timed = timed[timed.groupby("pair")["side"].transform("nunique") == 2]
    same_card = timed.groupby(["pair", "card"])["side"].transform("nunique") == 2
    timed = timed.assign(same_card=same_card)[
        same_card | ~timed["pair"].isin(timed["pair"][same_card])
    ]
    timed["trial"] = timed.groupby(["pair", timed["card"].where(timed["same_card"], -1)]).ngroup()
    # Sides that were not measured in turns count as separate runs.
    timed["run"] = 2 * timed["run"] + timed["side"] * ~(timed["same_card"] & in_turns)
    sides = [timed[timed["side"] == side] for side in (0, 1)]
    summed = {"card": "last", "device_uuid": "last", **dict.fromkeys(CALIBRATIONS, "mean")}
    old, new = (
        rows.groupby("trial").agg({"pair": "last", "same_card": "last", **summed}) for rows in sides
    )
    setups = pd.concat(
        _fresh(side.setups, rows, sides[1]["run"])
        for side, rows in zip(pairs.sides, sides, strict=True)
    )
    return Samples(new.join(old[list(summed)].add_prefix("base_")), setups.reset_index(drop=True))


def _timed_rows(pairs: CasePairs) -> pd.DataFrame:
    passed = pairs.cases.loc[pairs.cases["both_pass"], ["base_own", "own"]]
    timed = pd.concat(
        side.rows.loc[side.rows["timed"], ["own", "run_id", "device_uuid", *CALIBRATIONS]]
        .reset_index(names="row")
        .merge(pd.DataFrame({"own": passed[own].astype(int), "pair": passed.index}), on="own")
        .assign(side=number)
        for number, (side, own) in enumerate(zip(pairs.sides, ("base_own", "own"), strict=True))
    ).reset_index(drop=True)
    return timed.assign(
        run=pd.factorize(timed.pop("run_id"))[0], card=pd.factorize(timed["device_uuid"])[0]
    )


def _fresh(setups: pd.DataFrame, rows: pd.DataFrame, on_trial: "pd.Series[int]") -> pd.DataFrame:
    """The first visit made a case a suspect, and so would bias the trial that confirms it.

    It stays if the confirming was cut short, or was for an earlier comparison.
    """
    later = setups["visit"] > 0
    visits = setups["row"][later & (setups["number"] == 0)].value_counts()
    confirmed = rows["row"].isin(visits.index[visits >= CONFIRMING_VISITS])
    tried = rows["row"][confirmed & rows["run"].isin(on_trial.unique())]
    kept = setups[later | ~setups["row"].isin(tried)]
    return kept.merge(rows[["row", "trial", "side", "run"]], on="row")
