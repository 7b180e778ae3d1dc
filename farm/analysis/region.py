"""Describes in a few words what sets some cases apart from the others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from farm.model.axes import AXES, SIZES
from farm.model.memory.arrays import Array

__all__ = ["REGION_COLUMNS", "Region"]

# The values of these axes, such as "bf16" and "TN", are clear without the name of the axis.
_UNLABELED_AXES = ("dtype", "transpose")

_AXES = (*(axis.name for axis in AXES if axis.descriptive), "suite")

REGION_COLUMNS = ("name", *_AXES)

_MAX_TERMS = 4
_MAX_VALUES_PER_TERM = 2
# A term that excludes less than this fraction of the remaining cases is probably a coincidence.
_MIN_EXCLUDED_FRACTION = 0.2


class Region:
    """Describes subsets of `cases` by the values of their axes."""

    def __init__(self, cases: pd.DataFrame) -> None:
        self._names = cases["name"]
        self._axes = {axis: pd.factorize(cases[axis], sort=True) for axis in _AXES}

    def describe(self, subset: "pd.Index[Any]") -> str:
        """Return a description such as "bf16, TN, m ≤ 64", or the name of a single case.

        Every term is true of every case in the subset. Terms are chosen greedily: the next one is
        the term that excludes the most of the other cases.
        """
        if len(subset) == 1:
            return str(self._names[subset[0]])
        inside = self._names.index.isin(subset)
        terms = dict(self._terms(inside))
        chosen: set[str] = set()
        others = ~inside
        while terms and len(chosen) < _MAX_TERMS and others.any():
            best = min(terms, key=lambda term: np.count_nonzero(others & terms[term]))
            left = others & terms[best]
            if np.count_nonzero(left) > (1 - _MIN_EXCLUDED_FRACTION) * np.count_nonzero(others):
                break
            chosen.add(best)
            others = left
        return ", ".join(term for term in terms if term in chosen)

    def _terms(self, inside: Array) -> Iterator[tuple[str, Array]]:
        """Yield each term that is true of all cases `inside`, and a mask of the cases it fits."""
        for axis, (codes, values) in self._axes.items():
            present = np.unique(codes[inside])
            if axis in SIZES and len(present) > 1:
                yield f"{axis} ≥ {values[present[0]]}", codes >= present[0]
                yield f"{axis} ≤ {values[present[-1]]}", codes <= present[-1]
            elif len(present) <= _MAX_VALUES_PER_TERM:
                text = " or ".join(str(values[code]) for code in present)
                term = text if axis in _UNLABELED_AXES else f"{axis} = {text}"
                yield term, np.isin(codes, present)
