"""Chooses the replicates on which the times of each pair of cases are compared."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.compare.pairing import CasePairs
from farm.analysis.compare.side import CALIBRATIONS
from farm.analysis.derived_columns import software_digests

__all__ = ["MAX_CONFIRMATIONS", "REQUIRED_CONFIRMATIONS", "Samples", "collect_samples"]

# Unless a change is clear, its flag rests on twelve new replicates from four processes.
REQUIRED_CONFIRMATIONS = 4
# A paired case that is not yet settled after the required confirmations gets more, up to this
# total. An unpaired case does not, because more of them would not reduce the baseline's noise.
# On a GPU, this many are enough to bring the bound on an outlying process below 1%.
MAX_CONFIRMATIONS = {"gpu": 16, "cpu": 12}


@dataclass(frozen=True)
class Samples:
    """The trials of a comparison, and their replicates.

    A trial is one comparison of a pair's times. A pair has a trial for each device that timed both
    of its sides. If no device did, it has one trial that uses the times from all devices.
    """

    trials: pd.DataFrame
    """One row per trial: its `pair`, whether one device timed both sides (`same_card`), and each
    side's `device` number, `device_uuid` and calibrations. The baseline's start with `base_`.
    `base_remeasured` says whether the candidate's run timed the baseline's software again."""
    replicates: pd.DataFrame
    """The columns of `Side.setups`, and each replicate's `trial`, `run` number and `side`, which is
    0 for the baseline and 1 for the candidate."""


def collect_samples(pairs: CasePairs, in_turns: bool) -> Samples:
    """Return the trials and replicates of the pairs that passed and were timed on both sides.

    `in_turns` says whether a pair's rows were measured in turns if they share a run and a device.
    """
    timed = _timed_rows(pairs)
    timed = timed[timed.groupby("pair")["side"].transform("nunique") == 2]
    if in_turns and pairs.sides[1].remeasured is not None:
        timed = pd.concat([timed, _remeasured_rows(timed, pairs)], ignore_index=True)
    same_device = _is_on_both_sides(timed)
    timed = timed.assign(same_card=same_device)[
        same_device | ~timed["pair"].isin(timed["pair"][same_device])
    ]
    trial_device = timed["device"].where(timed["same_card"], -1)
    timed["trial"] = timed.groupby(["pair", trial_device]).ngroup()
    # Sides that were not measured in turns count as separate runs.
    timed["run"] = 2 * timed["run"] + timed["side"] * ~(timed["same_card"] & in_turns)
    old, new = (timed[timed["side"] == side] for side in (0, 1))
    base_columns = _per_trial(old, ["device", "device_uuid", "remeasured"]).add_prefix("base_")
    trials = _per_trial(new, ["pair", "same_card", "device", "device_uuid"]).join(base_columns)
    base, candidate = pairs.sides
    sources = [(base.setups, old[~old["remeasured"]]), (candidate.setups, new)]
    if candidate.remeasured is not None and old["remeasured"].any():
        sources.append((candidate.remeasured, old[old["remeasured"]]))
    replicates = (_unbiased_replicates(*source, new["run"]) for source in sources)
    return Samples(trials, pd.concat(replicates, ignore_index=True))


def _is_on_both_sides(timed: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each row's device has timed both sides of its pair."""
    return timed.groupby(["pair", "device"])["side"].transform("nunique") == 2


def _remeasured_rows(timed: pd.DataFrame, pairs: CasePairs) -> pd.DataFrame:
    """Return a baseline row for each candidate row with which the baseline was timed again.

    Those times are used only if no device has both sides, and if they are from the software of
    this comparison's baseline. The run may have been submitted with another.
    """
    base, candidate = (side.rows for side in pairs.sides)
    apart = timed[~timed["pair"].isin(timed["pair"][_is_on_both_sides(timed)])]
    old, new = (apart[apart["side"] == side] for side in (0, 1))
    wanted = dict(zip(old["pair"], software_digests(base.loc[old["row"]]), strict=True))
    timed_with = new["row"].map(candidate["baseline_software"])
    return new[new["pair"].map(wanted).astype(str) == timed_with].assign(side=0, remeasured=True)


def _timed_rows(pairs: CasePairs) -> pd.DataFrame:
    """Return both sides' timed rows, for the pairs that passed on both sides."""
    passed = pairs.cases.loc[pairs.cases["both_pass"], ["base_own", "own"]]
    timed = pd.concat(
        side.rows.loc[side.rows["timed"], ["own", "run_id", "device_uuid", *CALIBRATIONS]]
        .reset_index(names="row")
        .merge(pd.DataFrame({"own": passed[own].astype(int), "pair": passed.index}), on="own")
        .assign(side=number, remeasured=False)
        for number, (side, own) in enumerate(zip(pairs.sides, ("base_own", "own"), strict=True))
    ).reset_index(drop=True)
    return timed.assign(
        run=pd.factorize(timed.pop("run_id"))[0], device=pd.factorize(timed["device_uuid"])[0]
    )


def _per_trial(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return each trial's last value of these columns, and its mean calibration times."""
    by_trial = rows.groupby("trial")
    return by_trial[columns].last().join(by_trial[CALIBRATIONS].mean())


def _unbiased_replicates(
    replicates: pd.DataFrame, rows: pd.DataFrame, candidate_runs: "pd.Series[int]"
) -> pd.DataFrame:
    """Return the replicates of these rows, without the first measurement of a confirmed suspect.

    The first measurement is what made the case a suspect, so it would add a selection bias. It is
    kept if the confirmation was cut short, or if it was made for an earlier comparison.
    """
    is_confirmation = replicates["visit"] > 0
    counts = replicates["row"][is_confirmation & (replicates["number"] == 0)].value_counts()
    confirmed = rows["row"].isin(counts.index[counts >= REQUIRED_CONFIRMATIONS])
    biased = rows["row"][confirmed & rows["run"].isin(candidate_runs.unique())]
    kept = replicates[is_confirmation | ~replicates["row"].isin(biased)]
    return kept.merge(rows[["row", "trial", "side", "run"]], on="row")
