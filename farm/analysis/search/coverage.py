"""Computes which kernels the stored hunts have reached."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pandas as pd

from farm.model.run.hunt import KnownKernel
from farm.model.run.hunt_record import Goal, HuntRecord

__all__ = ["CoveragePoint", "coverage_over_time", "known_kernels"]

_KEY = ["backend", "dtype", "kernel"]


class CoveragePoint(NamedTuple):
    """The kernels of one hunt on one SKU."""

    hunt: HuntRecord
    sku: str
    reached: int
    new: int
    """The number of kernels that no earlier hunt had checked on this SKU."""
    total: int
    """The number of kernels that this hunt and all earlier ones have checked on this SKU."""


def coverage_over_time(hunts: Iterable[tuple[HuntRecord, pd.DataFrame]]) -> list[CoveragePoint]:
    """Return the points of hunts that are given oldest first. Only a hunt for faults checks."""
    points, checked = [], defaultdict[str, set[str]](set)
    for hunt, kernels in hunts:
        for sku in sorted({each.device.device_name for each in hunt.fingerprints}):
            names, before = set(kernels["kernel"][kernels["device_name"] == sku]), len(checked[sku])
            checked[sku] |= names if hunt.goal is Goal.FAULTS else set()
            total = len(checked[sku])
            points.append(CoveragePoint(hunt, sku, len(names), total - before, total))
    return points


def known_kernels(kernels: pd.DataFrame, software: Collection[str]) -> list[KnownKernel]:
    """Summarize the stored kernels of one SKU, with the least checked first.

    Only checks with this `software` count, so after an upgrade all kernels need checking again.
    """
    counted = kernels.assign(cases=kernels["cases"].where(kernels["software"].isin(software), 0))
    table = counted.groupby(_KEY).agg({"cases": "sum", "draft": "last"}).dropna()
    rows = table.sort_values("cases", kind="stable").reset_index().itertuples(index=False)
    return [KnownKernel(*row) for row in rows]
