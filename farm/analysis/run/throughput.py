"""How fast cases were: against the best that their SKU reached, and backend against backend."""

from typing import NamedTuple

import pandas as pd

from farm.analysis.derived_columns import type_names
from farm.analysis.run.variants import side_by_side
from farm.model.kinds import (
    SPARSE_KINDS,
)

__all__ = ["THROUGHPUT_COLUMNS", "Ceilings", "backends_compared", "ceilings_of", "on_roofline"]

THROUGHPUT_COLUMNS = ("tflops", "gbps", "time_us")


class Ceilings(NamedTuple):
    """The most that any case reached. A job of small cases has low ceilings."""

    tflops: dict[str, float]
    """By `types`."""
    gbps: float


def on_roofline(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that did arithmetic, with their `types` and `intensity` in FLOP a byte."""
    rows = rows[rows["tflops"] > 0]
    # A sparse product is credited with the dense one's work, and so has a ceiling of its own.
    types = type_names(rows, with_output=False)
    return rows.assign(
        types=types.mask(rows["kind"].isin(SPARSE_KINDS), types + " sparse"),
        intensity=1e3 * rows["tflops"] / rows["gbps"],
    )


def ceilings_of(points: pd.DataFrame) -> Ceilings:
    """`points` are one SKU's, from `on_roofline`."""
    best = points.groupby("types")["tflops"].max().sort_values(ascending=False)
    dense = points["gbps"][~points["kind"].isin(SPARSE_KINDS)]
    gbps = (dense if len(dense) else points["gbps"]).max()
    return Ceilings(dict(zip(best.index, best, strict=True)), float(gbps))


def backends_compared(rows: pd.DataFrame) -> pd.DataFrame:
    """Of one place's timed rows, the problems that several backends have.

    Each backend has its best variant, whose `ratio` is its time over the fastest backend's. The
    problems that differ most come first.
    """
    shapes = rows.groupby(["dtype", "m", "n", "k"])["backend"].transform("nunique")
    rows = rows[shapes > 1]
    if rows.empty:
        return rows
    found = side_by_side(rows, {}).join(rows[["name", "backend", "device_uuid"]])
    found = found.sort_values("time_us").drop_duplicates(["problem", "backend"])
    found = found[found.duplicated("problem", keep=False)]
    found["ratio"] = found["time_us"] / found.groupby("problem")["time_us"].transform("min")
    spread = found.groupby("problem")["ratio"].transform("max")
    return found.assign(spread=spread).sort_values(["spread", "problem"], ascending=[False, True])
