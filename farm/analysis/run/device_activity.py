"""What each card did and suffered in one run."""

from collections import Counter
from enum import StrEnum

import numpy as np
import pandas as pd

from farm.model.run.attempt import LOST
from farm.model.run.result import FAILING

__all__ = [
    "ACTIVITY_COLUMNS",
    "SETUP_FIELDS",
    "Activity",
    "activity_periods",
    "device_totals",
    "timed_failures",
]

ACTIVITY_COLUMNS = ("sm_clock_mhz", "temperature_c", "throttle_reasons", "attempts", "wall_s")
SETUP_FIELDS = ("unix_time", "throttle_reasons")

# A timeline is cut into slices of about a pixel's width, and into fewer where there are many cards.
_MOST_SLICES, _FEWEST_SLICES, _ALL_SLICES = 400, 20, 10_000
# A longer silence than its case's own time and this is a wait, and no work.
_PAUSE_SECONDS = 1.0


class Activity(StrEnum):
    """Where several fall into one slice of time, the last is shown."""

    MEASURING = "measuring"
    CONFIRMING = "measuring suspects again"
    THROTTLED = "throttled"


def device_totals(rows: pd.DataFrame) -> pd.DataFrame:
    """By card. Failures count on the card of each attempt, whichever gave the row."""
    cards = rows.groupby("device_uuid")
    found = cards.agg(
        host=("host", "first"),
        results=("status", "size"),
        usual_mhz=("sm_clock_mhz", "median"),
        lowest_mhz=("sm_clock_mhz", "min"),
        hottest_c=("temperature_c", "max"),
        timed=("time_us", "count"),
    )
    throttled = rows[rows["throttle_reasons"].fillna("") != ""].groupby("device_uuid")
    reasons = throttled["throttle_reasons"].agg(
        lambda each: ", ".join(sorted(set(",".join(each).split(","))))
    )
    tries = Counter(
        (each["device_uuid"], each["status"])
        for attempts, *row in zip(
            rows["attempts"], rows["device_uuid"], rows["status"], strict=True
        )
        # The first schema has no attempts.
        for each in ([{"device_uuid": row[0], "status": row[1]}] if attempts is None else attempts)
    )
    return found.assign(
        throttled=throttled.size().reindex(found.index, fill_value=0),
        reasons=reasons.reindex(found.index, fill_value=""),
        **{
            str(status): [tries[card, status] for card in found.index]
            for status in (*FAILING, LOST)
        },
    )


def activity_periods(rows: pd.DataFrame, setups: pd.DataFrame) -> pd.DataFrame:
    """`device_uuid`, `doing`, and `start` and `end` as Unix times. Only set-ups leave a time."""
    stamps = setups.join(rows[["device_uuid", "wall_s"]], on="row").sort_values("unix_time")
    if stamps.empty:
        return pd.DataFrame(columns=["device_uuid", "doing", "start", "end"])
    ends = stamps["unix_time"]
    starts = np.fmax(stamps.groupby("device_uuid")["unix_time"].shift(), ends - stamps["wall_s"])
    pause = starts - stamps.groupby("device_uuid")["unix_time"].shift()
    starts = np.asarray(starts - pause.where(pause < _PAUSE_SECONDS, 0.0))
    lane, cards = pd.factorize(stamps["device_uuid"])
    slices = int(np.clip(_ALL_SLICES // len(cards), _FEWEST_SLICES, _MOST_SLICES))
    origin, width = starts.min(), max(ends.max() - starts.min(), 1e-3) / slices
    first, last = (
        np.minimum((np.asarray(times) - origin) // width, slices - 1).astype(int)
        for times in (starts, ends)
    )
    kinds = np.where(stamps["throttle_reasons"].map(len) > 0, 2, stamps["visit"] > 0)
    painted = np.full((len(cards), slices + 1), -1)
    for kind in range(len(Activity)):
        edges = np.zeros_like(painted)
        np.add.at(edges, (lane[kinds == kind], first[kinds == kind]), 1)
        np.add.at(edges, (lane[kinds == kind], last[kinds == kind] + 1), -1)
        painted[edges.cumsum(axis=1) > 0] = kind
    # Each line ends with an idle slice, so a spell that begins in it has an end in it.
    lanes, turns = np.nonzero(np.diff(painted, prepend=-1))
    busy = np.flatnonzero(painted[lanes, turns] >= 0)
    return pd.DataFrame(
        {
            "device_uuid": cards[lanes[busy]],
            "doing": np.array(list(Activity))[painted[lanes, turns][busy]],
            "start": origin + width * turns[busy],
            "end": origin + width * turns[busy + 1],
        }
    )


def timed_failures(rows: pd.DataFrame, setups: pd.DataFrame) -> pd.DataFrame:
    """The failing rows, with a `unix_time`: that of the nearest timed row of the same card.

    Rows are stored as they came, and one that fails has no set-up of its own.
    """
    rows = rows.sort_index()
    stamps = setups[setups["visit"] == 0].groupby("row")["unix_time"].max().reindex(rows.index)
    stamps = stamps.groupby(rows["device_uuid"]).ffill().groupby(rows["device_uuid"]).bfill()
    failing = rows["status"].isin(FAILING)
    return rows.assign(unix_time=stamps)[failing & stamps.notna()]
