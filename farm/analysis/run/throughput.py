"""Compares the speed of cases with the best that their SKU reached, and between backends."""

from typing import NamedTuple

import pandas as pd

from farm.analysis.derived_columns import type_names
from farm.analysis.run.variants import side_by_side
from farm.model.case import BURST, SUSTAINED, Case
from farm.model.kinds import SPARSE_KINDS

__all__ = [
    "THROUGHPUT_COLUMNS",
    "Ceilings",
    "backends_compared",
    "ceilings_of",
    "loads_compared",
    "on_roofline",
]

THROUGHPUT_COLUMNS = ("tflops", "gbps", "time_us", "energy_mj")


class Ceilings(NamedTuple):
    """The highest rates that any case reached. They are low if a job has only small cases."""

    tflops: dict[str, float]
    """The highest TFLOP/s for each value of `types`."""
    gbps: float
    """The highest GB/s. Sparse cases count only if there are no others."""


def on_roofline(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that did arithmetic, with their `types` and `intensity` in FLOP per byte."""
    rows = rows[rows["tflops"] > 0]
    # A sparse product is credited with the FLOPs of the dense product, so it has its own ceiling.
    # So has a case under sustained load, which runs at a lower clock.
    types = type_names(rows, with_output=False)
    types = types.mask(rows["kind"].isin(SPARSE_KINDS), types + " sparse")
    return rows.assign(
        types=types.mask(rows["load"] == SUSTAINED, types + " sustained"),
        intensity=1e3 * rows["tflops"] / rows["gbps"],
    )


def ceilings_of(points: pd.DataFrame) -> Ceilings:
    """Return the ceilings of one SKU, given its rows from `on_roofline`."""
    best = points.groupby("types")["tflops"].max().sort_values(ascending=False)
    dense = points["gbps"][~points["kind"].isin(SPARSE_KINDS)]
    gbps = (dense if len(dense) else points["gbps"]).max()
    return Ceilings(dict(zip(best.index, best, strict=True)), float(gbps))


def backends_compared(rows: pd.DataFrame) -> pd.DataFrame:
    """Compare backends on the problems that several of them ran.

    `rows` are the timed rows of one environment on one SKU and driver. The result has each
    backend's fastest variant of each problem, and its `ratio` is its time divided by that of the
    fastest backend. The problems with the largest ratios come first.
    """
    backends = rows.groupby(["dtype", "m", "n", "k"])["backend"].transform("nunique")
    rows = rows[backends > 1]
    if rows.empty:
        return rows
    found = side_by_side(rows, {}).join(rows[["name", "backend", "device_uuid"]])
    found = found.sort_values("time_us").drop_duplicates(["problem", "backend"])
    found = found[found.duplicated("problem", keep=False)]
    found["ratio"] = found["time_us"] / found.groupby("problem")["time_us"].transform("min")
    spread = found.groupby("problem")["ratio"].transform("max")
    return found.assign(spread=spread).sort_values(["spread", "problem"], ascending=[False, True])


def loads_compared(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that were timed under sustained load, each with its time in bursts.

    `rows` are as for `backends_compared`. `burst_us` is the time of the case that differs only in
    its load, on the same device if there is a choice. `ratio` is `time_us` divided by that.
    """
    axes = [each for each in Case._fields if each != "load"]
    loaded, bursts = (rows[rows["load"] == load] for load in (SUSTAINED, BURST))
    on_device, on_any = (
        loaded[key].join(bursts.groupby(key, observed=True)["time_us"].median(), on=key)["time_us"]
        for key in ([*axes, "device_uuid"], axes)
    )
    burst_us = on_device.fillna(on_any)
    found = loaded.assign(burst_us=burst_us, ratio=loaded["time_us"] / burst_us)
    return found.sort_values("ratio", ascending=False)
