"""Comparing what a store holds."""

from dataclasses import replace
from pathlib import Path

from farm.analysis.compare.across import check_axis
from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.model.run.manifest import criteria_of, known_issues_of
from farm.store.location import locate_store
from farm.workflows._load.sides import RunSelector, check_comparable

__all__ = ["compare"]


def compare(
    base: str,
    candidate: str,
    *,
    store: str | Path | None = None,
    across: str | None = None,
    threshold: float | None = None,
    gate_bits: bool = False,
) -> Comparison:
    """Two selectors, by the limits and known issues of the candidate's job.

    `threshold` takes the place of the job's and its suites'.
    """
    if across is not None:
        check_axis(across)
    run_selector = RunSelector(locate_store(store))
    new = run_selector.candidate(candidate)
    old = run_selector.baseline(base, new, across=across is not None)
    check_comparable(old.stacks, new.stacks)
    criteria = criteria_of(new.runs)
    if threshold is not None:
        criteria = replace(criteria, threshold=threshold, suite_thresholds={}, job_thresholds={})
    criteria = replace(criteria, gate_bits=gate_bits or criteria.gate_bits)
    return compare_sides(old, new, criteria, known_issues_of(new.runs), across=across)
