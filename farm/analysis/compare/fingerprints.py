"""Finds the differences between two sets of fingerprints."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

import pandas as pd

from farm.model.run.packages import versions_in
from farm.model.run.software import Software
from farm.model.run.variables import variable_titles
from farm.model.text import listed

__all__ = [
    "FINGERPRINT_COLUMNS",
    "Difference",
    "confounding_warning",
    "differences",
    "sides_have_same_software",
]

# An aspect is something that a user changes in one step. It can show in several columns.
_ASPECTS = {
    "driver": ("driver_version", "libcuda_path"),
    "library": (
        *("library_name", "library_version", "library_package", "library_build_id"),
        *("library_path", "packages", "commit", "image", "core_type"),
    ),
    "runtime": ("cuda_runtime_version", "cupy_version", "python_version"),
    "variables": ("variables",),
    "device": ("device_uuid", "host", "device_memory"),
    "VBIOS": ("vbios_version",),
    "power limit": ("power_limit_w",),
    "ECC mode": ("ecc_enabled",),
    "MIG mode": ("mig_enabled",),
    "seed": ("seed",),
    "gemm-farm": ("farm_version",),
}
_ASPECT_OF = {column: aspect for aspect, columns in _ASPECTS.items() for column in columns}

# The columns of a table of fingerprints, such as `Side.stacks`.
FINGERPRINT_COLUMNS = (
    *("run_id", "job", "environment", "backend", "device_name", "cache", "method_version"),
    *(*_ASPECT_OF, "distributions", "public_variables"),
)

# Two environments are expected to differ in these aspects, because the job defines them.
_ENVIRONMENT_ASPECTS = {"library", "runtime", "variables"}

_LISTED_VALUES = 4


@dataclass(frozen=True)
class Difference:
    """A column of the fingerprints, or a Python distribution, that differs on one SKU."""

    sku: str
    field: str
    base: str
    candidate: str

    @property
    def aspect(self) -> str:
        """What the column describes, such as "driver" or "library"."""
        return _ASPECT_OF.get(self.field, "library")


def differences(base: pd.DataFrame, candidate: pd.DataFrame) -> list[Difference]:
    """Return the differences between two tables of fingerprints, for each SKU that both have.

    A backend that only one side has is ignored, unless the sides have no backend in common.
    """
    found = []
    both = (zip(s["variables"], s["public_variables"], strict=True) for s in (base, candidate))
    titles = variable_titles(chain(*both))
    for sku in sorted(set(base["device_name"].dropna()) & set(candidate["device_name"])):
        sides = [side[side["device_name"] == sku] for side in (base, candidate)]
        if shared := set(sides[0]["backend"]) & set(sides[1]["backend"]):
            sides = [side[side["backend"].isin(shared)] for side in sides]
        values = [{field: set(map(_text, side[field])) for field in _ASPECT_OF} for side in sides]
        for own in values:
            own["variables"] = {titles.get(text, text) for text in own["variables"]}
        # A distribution that only one side loaded says only that it ran other backends.
        old, new = (_distributions(side) | own for side, own in zip(sides, values, strict=True))
        for field in (field for field in old if field in new and old[field] != new[field]):
            changed = old[field] - new[field], new[field] - old[field]
            # With several backends, list only the libraries that changed.
            is_library = _ASPECT_OF.get(field) == "library" and all(changed)
            shown = changed if is_library else (old[field], new[field])
            texts = (listed(sorted(each), _LISTED_VALUES) for each in shown)
            found.append(Difference(sku, field, *texts))
    return found


def _distributions(fingerprints: pd.DataFrame) -> dict[str, set[str]]:
    """Return the versions of each distribution, except those that `library_package` shows."""
    versions = defaultdict(set)
    for text in fingerprints["distributions"].dropna().unique():
        for name, version in versions_in(text).items():
            versions[name].add(version)
    shown = {name for text in set(fingerprints["library_package"]) for name in versions_in(text)}
    return {name: each for name, each in versions.items() if name not in shown}


def confounding_warning(changes: Sequence[Difference], asked: Collection[str]) -> str | None:
    """Return a warning if a change in the results could have more than one cause, or else None.

    `asked` are the columns that the selectors name, whose aspects are expected to differ.
    """
    aspects = list(dict.fromkeys(difference.aspect for difference in changes))
    expected = {_ASPECT_OF[column] for column in asked if column in _ASPECT_OF}
    if "environment" in asked:
        expected |= _ENVIRONMENT_ASPECTS
    if "backend" in asked or "package" in asked:
        expected.add("library")
    others = [aspect for aspect in aspects if aspect not in expected]
    if expected and others:
        return (
            "The sides differ in more than you selected, which could also cause a change: "
            f"{listed(others)}."
        )
    if len(others) > 1:
        return f"The sides differ in several ways, and each could cause a change: {listed(others)}."
    return None


def sides_have_same_software(base: pd.DataFrame, candidate: pd.DataFrame) -> bool:
    """Return whether two sides share a backend on some SKU, and used the same software for all.

    A side can have several jobs, each with its own software, so the sets are compared.
    """
    old, new = _software_of(base), _software_of(candidate)
    shared = old.keys() & new.keys()
    return bool(shared) and all(old[key] == new[key] for key in shared)


def _software_of(fingerprints: pd.DataFrame) -> dict[tuple[str, str], set[Software]]:
    """Return the software of each SKU and backend."""
    found = defaultdict(set)
    for each in fingerprints.dropna(subset="backend").to_dict("records"):
        found[each["device_name"], each["backend"]].add(Software.of(each))
    return found


def _text(value: object) -> str:
    if value is None or value != value:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
