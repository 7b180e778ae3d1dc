"""Reads the rows of a run's burn-in."""

import pandas as pd

from farm.analysis.history.outlier_devices import FLEET_COLUMNS
from farm.model.case import SUSTAINED
from farm.model.run.manifest import Manifest
from farm.store.location import Store
from farm.store.reader import read_rows

__all__ = ["burn_in_rows"]


def burn_in_rows(store: Store, run: Manifest) -> pd.DataFrame:
    """Read the rows under sustained load, if the run has a suite for every GPU."""
    runs = [run.run_id] if run.screened_suites else []
    return read_rows(store, runs, ["suite", *FLEET_COLUMNS], {"load": SUSTAINED})
