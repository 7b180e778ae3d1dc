"""Where in the matrix some cases lie, in a few words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from farm.model.axes import (
    AXES,
    SIZES,
)
from farm.model.memory.arrays import Array

__all__ = ["REGION_COLUMNS", "Region"]

# Their values speak for themselves.
_BARE = ("dtype", "transpose")

_AXES = (*(axis.name for axis in AXES if axis.descriptive), "suite")

REGION_COLUMNS = ("name", *_AXES)

_MOST_TERMS = 4
_MOST_VALUES = 2
# A term that rules out less than this share of the other cases is more likely chance than cause.
_LEAST_GAIN = 0.2


class Region:
    def __init__(self, cases: pd.DataFrame) -> None:
        """`cases` is all that were compared, and a description sets some apart from the rest."""
        self._names = cases["name"]
        self._axes = {axis: pd.factorize(cases[axis], sort=True) for axis in _AXES}

    def describe(self, members: "pd.Index[Any]") -> str:
        """Such as "bf16, TN, m ≤ 64". Every term holds for every member. One case is named."""
        if len(members) == 1:
            return str(self._names[members[0]])
        inside = self._names.index.isin(members)
        terms = dict(self._terms(inside))
        chosen: set[str] = set()
        others = ~inside
        while terms and len(chosen) < _MOST_TERMS and others.any():
            best = min(terms, key=lambda term: np.count_nonzero(others & terms[term]))
            left = others & terms[best]
            if np.count_nonzero(left) > (1 - _LEAST_GAIN) * np.count_nonzero(others):
                break
            chosen.add(best)
            others = left
        return ", ".join(term for term in terms if term in chosen)

    def _terms(self, inside: Array) -> Iterator[tuple[str, Array]]:
        for axis, (codes, values) in self._axes.items():
            held = np.unique(codes[inside])
            if axis in SIZES and len(held) > 1:
                yield f"{axis} ≥ {values[held[0]]}", codes >= held[0]
                yield f"{axis} ≤ {values[held[-1]]}", codes <= held[-1]
            elif len(held) <= _MOST_VALUES:
                words = " or ".join(str(values[code]) for code in held)
                yield words if axis in _BARE else f"{axis} = {words}", np.isin(codes, held)
