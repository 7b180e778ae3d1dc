"""Holds the few results that tracking needs as matrices, so that years of runs fit in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.compare.side import STACK_KEY
from farm.analysis.history.versions import RunStack
from farm.analysis.tracking.timelines import has_ended
from farm.model.memory.arrays import Array
from farm.model.run.result import FAILING, Check, Status

__all__ = ["OBSERVED_COLUMNS", "OUTCOMES", "JobResults", "Observations"]

_MEASURES = ("time_us", "host_us", "frobenius_error")
_OUTPUTS = ("digest", "special_values")

OBSERVED_COLUMNS = (
    *(*STACK_KEY, *_MEASURES, "case_id", "suite", "backend", "load", "status", "failed_check"),
    *(*_OUTPUTS, "device_uuid", "baseline_software"),
)

# A case's status or failed check, from best to worst. It has the first if it has no result.
OUTCOMES = (Status.SKIPPED, Status.PASS, Status.NO_MEMORY, Status.UNSUPPORTED, *FAILING, *Check)

_RESULT = np.dtype(
    [
        ("outcome", np.int8),
        *((name, np.float32) for name in (*_MEASURES, *_OUTPUTS)),
        ("device", np.int32),
        ("remeasured", bool),
    ]
)
_COMPARED = [*_MEASURES, *_OUTPUTS]
_NO_RESULT = np.array((0, *[np.nan] * len(_COMPARED), 0, False), _RESULT)

# A float32 holds every whole number below this exactly.
_EXACT_IN_FLOAT32 = 1 << 24
# The device of a case that ran on every GPU.
_EVERY_DEVICE = -1
# An error of zero has no logarithm, so it counts as this.
_SMALLEST_MEASURE = 1e-30


@dataclass(frozen=True)
class Observations:
    """The results of some stacks."""

    cases: pd.DataFrame
    """The `case_id`, `suite`, `backend` and `load` of each column."""
    results: Array
    """A structured array, with a row per stack and a column per case. Its fields are:

    - `outcome`: an index into `OUTCOMES`.
    - `time_us`, `host_us` and `frobenius_error`: their logarithms, or NaN.
    - `digest`, `special_values` and `device`: numbers that are equal if the texts are.
    - `remeasured`: whether a stored baseline's software was timed in turns with the case.
    """

    def has(self, *outcomes: str) -> Array:
        """Return whether each result has one of these outcomes."""
        return np.isin(self.results["outcome"], list(map(OUTCOMES.index, outcomes)))

    @property
    def failing(self) -> Array:
        return self.has(*FAILING, *Check)


class JobResults:
    """The results of all runs of one job."""

    def __init__(self, batches: Iterable[pd.DataFrame]) -> None:
        """Each batch has the `OBSERVED_COLUMNS` of whole runs. The oldest comes first."""
        self._ids, self._by_stack = pd.Index([], dtype=str), {}
        described = []
        for rows in batches:
            cases = rows[["case_id", "suite", "backend", "load"]].drop_duplicates(
                "case_id", keep="last"
            )
            described.append(cases)
            self._ids = self._ids.append(pd.Index(cases["case_id"])).unique()
            columns, results = self._ids.get_indexer(pd.Index(rows["case_id"])), _results(rows)
            for key, of_stack in rows.groupby(STACK_KEY).indices.items():
                self._by_stack[key] = _one_per_case(columns[of_stack], results[of_stack])
        newest = pd.concat(described).drop_duplicates("case_id", keep="last").set_index("case_id")
        self._cases = newest.reindex(self._ids).reset_index(names="case_id")

    def of(self, stacks: Sequence[RunStack]) -> Observations:
        """Return the results of some stacks. Of a run that has not ended, only outcomes count."""
        results = np.full((len(stacks), len(self._ids)), _NO_RESULT)
        for row, stack in zip(results, stacks, strict=True):
            if stack.key in self._by_stack:
                columns, values = self._by_stack[stack.key]
                row[columns] = values
            if not has_ended(stack.run):
                row[_COMPARED] = _NO_RESULT[_COMPARED]
        return Observations(self._cases, results)


def _results(rows: pd.DataFrame) -> Array:
    results, outcomes = np.zeros(len(rows), _RESULT), pd.Index(list(map(str, OUTCOMES)))
    codes = (outcomes.get_indexer(pd.Index(rows[name])) for name in ("status", "failed_check"))
    results["outcome"] = np.maximum(*codes)
    passed = (rows["status"] == Status.PASS).to_numpy()
    for name in _MEASURES:
        values = rows[name].to_numpy(float, na_value=np.nan)
        results[name] = np.where(passed, np.log(np.maximum(values, _SMALLEST_MEASURE)), np.nan)
    for name in _OUTPUTS:
        results[name] = np.where(passed & rows[name].notna(), _numbers(rows[name]), np.nan)
    results["device"] = _numbers(rows["device_uuid"])
    results["remeasured"] = rows["baseline_software"].notna()
    return results


def _numbers(texts: "pd.Series[str]") -> Array:
    hashes: Array = pd.util.hash_pandas_object(texts, index=False).to_numpy()
    return hashes % _EXACT_IN_FLOAT32


def _one_per_case(columns: Array, results: Array) -> tuple[Array, Array]:
    """Keep the worst result of each case that ran on every GPU, as a comparison does."""
    counts = np.bincount(columns)
    if counts.max() == 1:
        return columns, results
    results["device"][counts[columns] > 1] = _EVERY_DEVICE
    worst_last = np.lexsort((results["time_us"], results["outcome"], columns))
    kept = worst_last[np.cumsum(counts[counts > 0]) - 1]
    return columns[kept], results[kept]
