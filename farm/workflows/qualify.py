"""The release gate."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from farm import backends
from farm.analysis.comparison import compare_sides
from farm.analysis.qualification import Qualification, SkuVerdict, did_not_run, judge_sku
from farm.analysis.sides import Side
from farm.model.errors import NoMatch, UserError
from farm.model.manifest import criteria_of, known_issues_of
from farm.model.patterns import sku_matches
from farm.model.policy import Policy
from farm.model.spelling import listed, unknown
from farm.spec.policy import read_policy
from farm.store.location import Store, locate_store
from farm.store.reader import read_plan
from farm.store.selector import Selection
from farm.workflows.sides import Chooser, load_side

__all__ = ["qualify"]


def qualify(
    path: str | Path,
    *,
    store: str | Path | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
) -> Qualification:
    """`baseline` and `candidate` take the place of the policy's selectors."""
    policy = read_policy(Path(path), backends.catalogue())
    policy = replace(
        policy,
        baseline=policy.baseline if baseline is None else baseline,
        candidate=policy.candidate if candidate is None else candidate,
    )
    target = locate_store(store)
    chooser = Chooser(target)
    sides, absent = _candidates(chooser, policy)
    _check_suites(Path(path), policy, list(sides.values()))
    verdicts = [_judge(target, chooser, policy, sku, sides) for sku in sides]
    return Qualification(policy, verdicts + absent)


def _candidates(chooser: Chooser, policy: Policy) -> tuple[dict[str, Side], list[SkuVerdict]]:
    """By SKU, and the verdicts of the patterns for which the candidate never ran."""
    known = sorted({sku for run in chooser.runs for sku in run.skus})
    sides, absent = {}, []
    for pattern in policy.skus:
        skus = [sku for sku in known if sku_matches(pattern, sku)]
        why = f"the store has {listed(known) or 'no runs'}"
        for sku in (sku for sku in skus if sku not in sides):
            try:
                sides[sku] = chooser.candidate(policy.candidate, sku)
            except NoMatch as error:
                why = str(error)
        if not any(sku in sides for sku in skus):
            absent.append(did_not_run(pattern, why))
    return sides, absent


def _check_suites(path: Path, policy: Policy, sides: list[Side]) -> None:
    """A misspelt suite would quietly get the default threshold."""
    names = {suite.name for side in sides for run in side.runs for suite in run.suites}
    for name in policy.suite_thresholds if names else ():
        if name not in names and name not in policy.suites:
            raise UserError(f"{path}: thresholds: {unknown('suite', name, sorted(names))}")


def _judge(
    store: Store, chooser: Chooser, policy: Policy, sku: str, sides: dict[str, Side]
) -> SkuVerdict:
    new, gaps = sides[sku], []
    try:
        old = chooser.baseline(policy.baseline, new, sku)
    except NoMatch as error:
        # The candidate's own failures still count.
        old = load_side(store, policy.baseline, Selection([], {}))
        gaps.append(f"there is no baseline: {error}")
    comparison = compare_sides(
        old,
        new,
        policy.criteria(criteria_of(new.runs)),
        [*policy.known_issues, *known_issues_of(new.runs)],
        among=len(sides),
    )
    planned = pd.concat(read_plan(store, run.run_id, ["case_id", "suite"]) for run in new.runs)
    newest = max(sides.values(), key=lambda side: side.runs[-1].started_at)
    return judge_sku(sku, comparison, policy.suites, planned, newest, gaps)
