"""One side of a comparison, which is the baseline or the candidate, and the columns it needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.model.axes import Effect, axes_with
from farm.model.case import Case
from farm.model.run.manifest import Manifest
from farm.model.run.row_counts import RowCount

__all__ = ["CALIBRATIONS", "PROBLEM_KEY", "SIDE_COLUMNS", "STACK_KEY", "TIMING_MODE", "Side"]

# Two times are comparable only if all of these columns agree.
TIMING_MODE = ["device_name", "cache", "method_version"]

# These columns identify one environment on one SKU and driver in one run.
STACK_KEY = ["run_id", "environment", "device_name", "driver_version"]

# Rows that agree in these columns have the same operands and the same correct result.
PROBLEM_KEY = ["seed", *axes_with(Effect.RESULT)]

CALIBRATIONS = ["calibration_arithmetic_us", "calibration_memory_us"]

SIDE_COLUMNS = (
    *("run_id", "job", "environment", "case_id", "name", "suite", "weight", "seed", *Case._fields),
    *("status", "failed_check", "message", "verified", "timed", "frobenius_error", "digest"),
    *("kernel", "grid", "sm_clock_mhz", *CALIBRATIONS, *TIMING_MODE, "device_kind", "device_uuid"),
    *("driver_version", "library_version", "library_package", "recurrence", "other_processes"),
    *("library_build_id", "libcuda_path", "cuda_runtime_version", "variables", "packages"),
    *("commit", "image", "distributions"),
    *("time_us", "gbps", "baseline_software", "special_values"),
)


@dataclass(frozen=True)
class Side:
    """The runs, rows, replicates and fingerprints that a selector chose for a comparison."""

    selector: str
    runs: Sequence[Manifest]
    """The runs, oldest first."""
    rows: pd.DataFrame
    """The `SIDE_COLUMNS` of the results, in the order of their runs."""
    setups: pd.DataFrame
    """One row per replicate, with its `time_us` and `host_us`. `row` is its label in `rows`.
    `visit` is 0 for the first measurement, and otherwise the confirmation round. `number` is its
    position within that measurement."""
    stacks: pd.DataFrame
    """One row per fingerprint."""
    asked: frozenset[str] = frozenset()
    """The columns that the selector names."""
    notes: Sequence[str] = ()
    gaps: Sequence[str] = ()
    """Reasons why the side is incomplete that pairing its cases would not reveal."""
    row_counts: Sequence[RowCount] = ()
    """The runs and SKUs whose rows do not match their plan."""
    remeasured: pd.DataFrame | None = None
    """Like `setups`, but the replicates of a baseline's software, timed in turns with a row."""
    load_history: Callable[[Sequence[Manifest], Collection[str]], pd.DataFrame] | None = None
    """Takes a baseline's runs and some SKUs, and returns the history for `estimate_spread`."""
    load_references: Callable[[], pd.DataFrame] | None = None
    """Returns the `reference_times` of the runs. It is None if they have no references."""

    def only(self, keep: Callable[[pd.DataFrame], "pd.Series[bool]"], selector: str) -> "Side":
        """Return a part of this side, named `selector`.

        `keep` is called on the rows and on the fingerprints, and returns a mask for each.
        """
        rows, fingerprints = self.rows[keep(self.rows)], self.stacks[keep(self.stacks)]
        replicates = self.setups[self.setups["row"].isin(rows.index)]
        others = set(self.stacks["device_name"].dropna()) - set(fingerprints["device_name"])
        counts = [each for each in self.row_counts if each.sku not in others]
        narrowed = replace(self, rows=rows, setups=replicates, stacks=fingerprints)
        return replace(narrowed, selector=selector, row_counts=counts)
