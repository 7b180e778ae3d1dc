"""What differs between two sets of fingerprints."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from farm.model.run.software import Software, same_software
from farm.model.text import listed

__all__ = ["STACK_COLUMNS", "Difference", "differences", "sides_have_same_software", "surprise"]

# What a user changes in one go, and the columns that show it.
_ASPECTS = {
    "driver": ("driver_version", "libcuda_path"),
    "library": (
        *("library_name", "library_version", "library_package", "library_build_id"),
        *("library_path", "packages"),
    ),
    "runtime": ("cuda_runtime_version", "cupy_version", "python_version"),
    "variables": ("variables",),
    "card": ("device_uuid", "host", "device_memory"),
    "VBIOS": ("vbios_version",),
    "power limit": ("power_limit_w",),
    "ECC mode": ("ecc_enabled",),
    "MIG mode": ("mig_enabled",),
    "seed": ("seed",),
    "gemm-farm": ("farm_version",),
}
_ASPECT_OF = {column: aspect for aspect, columns in _ASPECTS.items() for column in columns}

STACK_COLUMNS = (
    *("run_id", "job", "environment", "backend", "device_name", "cache", "method_version"),
    *_ASPECT_OF,
)

# Whoever compares two environments wrote down how they differ.
_OF_ENVIRONMENTS = {"library", "runtime", "variables"}


_LISTED_VALUES = 4


@dataclass(frozen=True)
class Difference:
    sku: str
    field: str
    base: str
    candidate: str

    @property
    def aspect(self) -> str:
        return _ASPECT_OF[self.field]


def differences(base: pd.DataFrame, candidate: pd.DataFrame) -> list[Difference]:
    """For each SKU that both have. A backend that only one has is left out, unless all are."""
    found = []
    for sku in sorted(set(base["device_name"].dropna()) & set(candidate["device_name"])):
        sides = [stacks[stacks["device_name"] == sku] for stacks in (base, candidate)]
        if shared := set(sides[0]["backend"]) & set(sides[1]["backend"]):
            sides = [stacks[stacks["backend"].isin(shared)] for stacks in sides]
        for field in _ASPECT_OF:
            old, new = (sorted(set(map(_text, stacks[field]))) for stacks in sides)
            if old != new:
                texts = (listed(values, _LISTED_VALUES) for values in (old, new))
                found.append(Difference(sku, field, *texts))
    return found


def surprise(found: Sequence[Difference], asked: Collection[str]) -> str | None:
    """A warning, if more differs than the selectors' columns ask about."""
    aspects = list(dict.fromkeys(difference.aspect for difference in found))
    expected = {_ASPECT_OF[column] for column in asked if column in _ASPECT_OF}
    if "environment" in asked:
        expected |= _OF_ENVIRONMENTS
    if "backend" in asked:
        expected.add("library")
    others = [aspect for aspect in aspects if aspect not in expected]
    if expected and others:
        return f"More differs than was asked, and may be the cause of a change: {listed(others)}."
    if len(others) > 1:
        return f"Several things differ, and any may be the cause of a change: {listed(others)}."
    return None


def sides_have_same_software(base: pd.DataFrame, candidate: pd.DataFrame) -> bool:
    """Return whether two sides share a backend on some SKU, and used the same software."""
    skus = set(base["device_name"]) & set(candidate["device_name"])
    old, new = (_software_of(side[side["device_name"].isin(skus)]) for side in (base, candidate))
    return bool(old.keys() & new.keys()) and same_software(old, new)


def _software_of(fingerprints: pd.DataFrame) -> dict[tuple[str, ...], Software]:
    """Return the software of each SKU, driver and backend."""
    return {
        (each["device_name"], each["driver_version"], each["backend"]): Software.of(each)
        for each in fingerprints.dropna(subset="backend").to_dict("records")
    }


def _text(value: object) -> str:
    if value is None or value != value:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
