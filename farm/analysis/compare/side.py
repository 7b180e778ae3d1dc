"""One side of a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.model.axes import (
    Effect,
    axes_with,
)
from farm.model.case import Case
from farm.model.run.manifest import Manifest

__all__ = ["CALIBRATIONS", "PROBLEM", "SIDE_COLUMNS", "STACK_KEY", "TIMING_MODE", "Side"]

# Times compare only where all of these agree.
TIMING_MODE = ["device_name", "cache", "method_version"]

# One software stack on one SKU, in one run.
STACK_KEY = ["run_id", "environment", "device_name", "driver_version"]

# Where these agree, so do the operands, and the right answer.
PROBLEM = ["seed", *axes_with(Effect.RESULT)]

CALIBRATIONS = ["calibration_arithmetic_us", "calibration_memory_us"]

SIDE_COLUMNS = (
    *("run_id", "job", "environment", "case_id", "name", "suite", "weight", "seed", *Case._fields),
    *("status", "failed_check", "message", "verified", "timed", "frobenius_error", "digest"),
    *("kernel", "grid", "sm_clock_mhz", *CALIBRATIONS, *TIMING_MODE, "device_kind", "device_uuid"),
    *("driver_version", "library_version", "library_package", "recurrence", "other_processes"),
)


@dataclass(frozen=True)
class Side:
    selector: str
    runs: Sequence[Manifest]
    """Oldest first, as the rows are."""
    rows: pd.DataFrame
    setups: pd.DataFrame
    """Those of the rows: `row`, `visit`, `number`, `time_us` and `host_us`."""
    stacks: pd.DataFrame
    """The fingerprints of the rows, as columns."""
    asked: frozenset[str] = frozenset()
    """The columns that the selector names."""
    notes: Sequence[str] = ()
    gaps: Sequence[str] = ()
    """What it lacks that no pairing of cases would show."""

    def only(self, keep: Callable[[pd.DataFrame], "pd.Series[bool]"], selector: str) -> "Side":
        """`keep` picks among the rows and among the stacks."""
        rows, stacks = self.rows[keep(self.rows)], self.stacks[keep(self.stacks)]
        setups = self.setups[self.setups["row"].isin(rows.index)]
        return replace(self, selector=selector, rows=rows, setups=setups, stacks=stacks)
