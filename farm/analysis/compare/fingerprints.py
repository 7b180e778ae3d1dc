"""What differs between two sets of fingerprints."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from farm.model.text import listed

__all__ = ["STACK_COLUMNS", "Difference", "differences", "is_one_stack", "surprise"]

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

# Another path or wheel may hold the very same build, and another card is no release.
_SOFTWARE = {
    "library_build_id",
    "driver_version",
    "cuda_runtime_version",
    "variables",
    "libcuda_path",
}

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


def is_one_stack(found: Sequence[Difference]) -> bool:
    return not any(difference.field in _SOFTWARE for difference in found)


def _text(value: object) -> str:
    if value is None or value != value:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
