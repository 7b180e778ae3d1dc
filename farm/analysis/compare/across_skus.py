"""Chooses the SKU of each side for `farm compare --across sku`, and compares the two."""

from dataclasses import dataclass

from farm.analysis.compare.completeness import row_gaps
from farm.analysis.compare.fingerprints import Difference, differences
from farm.analysis.compare.side import Side
from farm.analysis.compare.sku_table import SkuTable, sku_table
from farm.model.errors import NoMatch, UserError
from farm.model.text import listed, quoted

__all__ = ["SkuComparison", "compare_sides_across_skus"]

# These aspects of a fingerprint are part of what makes two SKUs different.
_HARDWARE_ASPECTS = {"device", "VBIOS", "power limit"}


@dataclass(frozen=True)
class SkuComparison:
    """Two SKUs side by side. It has no verdicts, and never fails."""

    base: Side
    candidate: Side
    table: SkuTable
    differences: list[Difference]
    """The differences in software and settings, which could also explain a difference in time."""
    warnings: list[str]
    """The reasons why results could be missing."""


def compare_sides_across_skus(base: Side, candidate: Side) -> SkuComparison:
    """Compare one SKU of the baseline with another of the candidate.

    Raises UserError if the sides leave more than one choice, or have no case in common.
    """
    old_sku, new_sku = _choose_skus(base, candidate)
    old, new = _on_sku(base, old_sku), _on_sku(candidate, new_sku)
    table = sku_table(old.rows, new.rows)
    if not table.cases[["base_status", "status"]].notna().all(axis=1).any():
        raise NoMatch(f"--across sku: the results of {old_sku} and {new_sku} share no case")
    changes = differences(old.stacks.assign(device_name=new_sku), new.stacks)
    return SkuComparison(
        old,
        new,
        table,
        [each for each in changes if each.aspect not in _HARDWARE_ASPECTS],
        list(dict.fromkeys([*old.gaps, *new.gaps, *row_gaps(old, new)])),
    )


def _choose_skus(base: Side, candidate: Side) -> tuple[str, str]:
    """Return the only pair of different SKUs. If both sides have the same two, sort them."""
    old, new = (sorted(side.rows["device_name"].dropna().unique()) for side in (base, candidate))
    pairs = [(first, second) for first in old for second in new if first != second]
    if not pairs:
        found = "; ".join(
            f"{quoted(side.selector)} has {listed(skus) or 'no results'}"
            for side, skus in ((base, old), (candidate, new))
        )
        raise NoMatch(f"--across sku needs two different SKUs: {found}")
    if len(set(map(frozenset, pairs))) > 1:
        terms = listed(f"device={sku}" for sku in sorted({*old, *new}))
        raise UserError(f"--across sku takes one SKU per side; add one of these to each: {terms}")
    return pairs[0]


def _on_sku(side: Side, sku: str) -> Side:
    return side.only(lambda rows: rows["device_name"] == sku, side.selector)
