"""Summarizes what each device did during one run: its work, its throttling and its failures."""

from collections import Counter
from enum import StrEnum

import numpy as np
import pandas as pd

from farm.model.run.attempt import LOST
from farm.model.run.result import FAILING

__all__ = [
    "ACTIVITY_COLUMNS",
    "REPLICATE_FIELDS",
    "Activity",
    "activity_periods",
    "device_totals",
    "timed_failures",
]

# The columns of rows, and the fields of replicates, that this module needs.
ACTIVITY_COLUMNS = ("sm_clock_mhz", "temperature_c", "throttle_reasons", "attempts", "wall_s")
REPLICATE_FIELDS = ("unix_time", "throttle_reasons")

# A timeline is divided into slices that are about one pixel wide. With many devices it has fewer
# slices, so that all timelines together have about `_TOTAL_SLICES`.
_MAX_SLICES, _MIN_SLICES, _TOTAL_SLICES = 400, 20, 10_000
# The time between two replicates counts as work, unless it exceeds the case's own time by this
# much. Then the excess counts as idle.
_IDLE_SECONDS = 1.0


class Activity(StrEnum):
    """What a device was doing. If several apply to one slice of time, the last listed is shown."""

    MEASURING = "measuring"
    CONFIRMING = "measuring suspects again"
    THROTTLED = "throttled"


def device_totals(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row per device UUID, with its clocks, temperature, throttling and failures.

    Each failed attempt counts for the device that made it, even if another device gave the row.
    """
    totals = rows.groupby("device_uuid").agg(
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
    attempt_counts = Counter(
        (each["device_uuid"], each["status"])
        for attempts, *row in zip(
            rows["attempts"], rows["device_uuid"], rows["status"], strict=True
        )
        # Rows of schema 1 have no attempts.
        for each in ([{"device_uuid": row[0], "status": row[1]}] if attempts is None else attempts)
    )
    return totals.assign(
        throttled=throttled.size().reindex(totals.index, fill_value=0),
        reasons=reasons.reindex(totals.index, fill_value=""),
        **{
            str(status): [attempt_counts[device, status] for device in totals.index]
            for status in (*FAILING, LOST)
        },
    )


def activity_periods(rows: pd.DataFrame, replicates: pd.DataFrame) -> pd.DataFrame:
    """Return the periods in which each device was busy.

    The columns are `device_uuid`, `doing` (an `Activity`), and `start` and `end` as Unix times.
    Only replicates have timestamps, so a case that was not timed does not appear.
    """
    events = replicates.join(rows[["device_uuid", "wall_s"]], on="row").sort_values("unix_time")
    if events.empty:
        return pd.DataFrame(columns=["device_uuid", "doing", "start", "end"])
    ends, previous_ends = events["unix_time"], events.groupby("device_uuid")["unix_time"].shift()
    starts = np.fmax(previous_ends, ends - events["wall_s"])
    pause = starts - previous_ends
    starts = np.asarray(starts - pause.where(pause < _IDLE_SECONDS, 0.0))
    device, uuids = pd.factorize(events["device_uuid"])
    slices = int(np.clip(_TOTAL_SLICES // len(uuids), _MIN_SLICES, _MAX_SLICES))
    origin, width = starts.min(), max(ends.max() - starts.min(), 1e-3) / slices
    first, last = (
        np.minimum((np.asarray(times) - origin) // width, slices - 1).astype(int)
        for times in (starts, ends)
    )
    # An activity is represented by its position in `Activity`, and an idle slice by -1.
    kinds = np.where(events["throttle_reasons"].map(len) > 0, 2, events["visit"] > 0)
    timelines = np.full((len(uuids), slices + 1), -1)
    for kind in range(len(Activity)):
        edges = np.zeros_like(timelines)
        np.add.at(edges, (device[kinds == kind], first[kinds == kind]), 1)
        np.add.at(edges, (device[kinds == kind], last[kinds == kind] + 1), -1)
        timelines[edges.cumsum(axis=1) > 0] = kind
    # Each timeline ends with an idle slice, so every busy period ends at the next change.
    devices, changes = np.nonzero(np.diff(timelines, prepend=-1))
    busy = np.flatnonzero(timelines[devices, changes] >= 0)
    return pd.DataFrame(
        {
            "device_uuid": uuids[devices[busy]],
            "doing": np.array(list(Activity))[timelines[devices, changes][busy]],
            "start": origin + width * changes[busy],
            "end": origin + width * changes[busy + 1],
        }
    )


def timed_failures(rows: pd.DataFrame, replicates: pd.DataFrame) -> pd.DataFrame:
    """Return the failing rows, each with an approximate `unix_time`.

    A failing row has no replicate, and so no timestamp. Rows are stored in the order in which they
    arrived, so it takes the time of its device's previous timed row, or else of the next one.
    """
    rows = rows.sort_index()
    first_pass = replicates[replicates["visit"] == 0]
    times = first_pass.groupby("row")["unix_time"].max().reindex(rows.index)
    times = times.groupby(rows["device_uuid"]).ffill().groupby(rows["device_uuid"]).bfill()
    failing = rows["status"].isin(FAILING)
    return rows.assign(unix_time=times)[failing & times.notna()]
