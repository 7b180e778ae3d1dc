"""Identifies canaries: the nodes of a SKU whose driver differs from the SKU's usual driver."""

import re

import pandas as pd

__all__ = ["canaries", "is_canary"]


def canaries(fingerprints: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return the SKU, the SKU's usual driver and the canary's driver, for each canary of one run.

    The usual driver is the one that the most devices have. In a tie, it is the oldest.
    """
    devices = (
        fingerprints.groupby(["device_name", "driver_version"])["device_uuid"]
        .nunique()
        .reset_index(name="devices")
    )
    found = []
    for sku, of_sku in devices.groupby("device_name"):
        counts = dict(zip(of_sku["driver_version"], of_sku["devices"], strict=True))
        usual, *others = sorted(counts, key=lambda driver: (-counts[driver], _numbers(driver)))
        found += [(str(sku), usual, driver) for driver in others]
    return found


def is_canary(rows: pd.DataFrame, fingerprints: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each row comes from a canary.

    `rows` are results or fingerprints. `fingerprints` must have all those of the rows' runs.
    """
    found = pd.Series(False, rows.index)
    several_drivers = fingerprints.groupby("run_id")["driver_version"].transform("nunique") > 1
    for run_id, of_run in fingerprints[several_drivers].groupby("run_id"):
        for sku, _, driver in canaries(of_run):
            on_target = (rows["device_name"] == sku) & (rows["driver_version"] == driver)
            found |= on_target & (rows["run_id"] == run_id)
    return found


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
