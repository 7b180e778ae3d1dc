"""Finds the rows of references, and compares the speed of other cases with theirs."""

from collections.abc import Sequence

import pandas as pd

from farm.model.case import Case
from farm.model.rules.references import References
from farm.model.run.manifest import Manifest, reference_backends_of
from farm.model.run.result import Status

__all__ = [
    "REFERENCE_COLUMNS",
    "is_reference",
    "of_reference_backend",
    "reference_times",
    "speed_shares",
    "with_shares",
]

# Another backend may compute the same GEMM with other values of these axes.
_BACKEND_AXES = ("backend", "algo", "api", "compile", "out", "deterministic", "workspace")

_SAME_GEMM = [
    *("run_id", "device_name", "driver_version"),
    *(axis for axis in Case._fields if axis not in _BACKEND_AXES),
]

REFERENCE_COLUMNS = (*_SAME_GEMM, *_BACKEND_AXES, "environment", "status", "time_us")


def is_reference(rows: pd.DataFrame, references: References) -> "pd.Series[bool]":
    """Return whether each row of one run is from a reference environment or backend."""
    if not references:
        return pd.Series(False, rows.index)
    in_environment = rows["environment"].isin(references.environments)
    return in_environment | rows["backend"].isin(references.backends)


def of_reference_backend(rows: pd.DataFrame, runs: Sequence[Manifest]) -> "pd.Series[bool]":
    """Return whether each row's backend is a reference in the newest of its job's `runs`."""
    keys = pd.MultiIndex.from_frame(rows[["job", "backend"]])
    return pd.Series(keys.isin(list(reference_backends_of(runs))), rows.index)


def reference_times(rows: pd.DataFrame, references: References) -> pd.DataFrame:
    """Return the rows of one run's references. Only those that passed keep their time.

    `reference_environment` and `reference_backend` have the name of the reference, or else "".
    """
    rows = rows[is_reference(rows, references)]
    environment, backend = rows["environment"], rows["backend"]
    return rows.assign(
        time_us=rows["time_us"].where(rows["status"] == Status.PASS),
        reference_environment=environment.where(environment.isin(references.environments), ""),
        reference_backend=backend.where(backend.isin(references.backends), ""),
    )


def speed_shares(cases: pd.DataFrame, times: pd.DataFrame) -> pd.DataFrame:
    """Return one column per reference, with each case's speed as a fraction of that reference's.

    `times` are from `reference_times`. A reference backend is compared within the case's own
    environment, and a reference environment with the case's own backend. If a reference has
    several times for a GEMM, the shortest is used. If it did not pass, the cell has its status.

    Both times are from the first pass, in which the reference ran close to the case.
    """
    shares = pd.DataFrame(index=cases.index)
    passed = cases[cases["status"] == Status.PASS]
    groups = times.groupby(["reference_backend", "reference_environment"])
    for (backend, environment), rows in groups:
        key = [*_SAME_GEMM, *([] if environment else ["environment"])]
        key += [] if backend else _BACKEND_AXES
        fastest = rows.sort_values("time_us").drop_duplicates(key)[[*key, "time_us", "status"]]
        theirs = passed[key].merge(fastest, how="left", on=key).set_axis(passed.index)
        name = " in ".join(str(each) for each in (backend, environment) if each)
        share = (theirs["time_us"] / passed["time_us"]).astype(object)
        shares[name] = share.where(theirs["status"] == Status.PASS, theirs["status"])
    return shares


def with_shares(rows: pd.DataFrame, references: References) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of one run that are not those of references, and their `speed_shares`."""
    cases = rows[~is_reference(rows, references)]
    return cases, speed_shares(cases, reference_times(rows, references))
