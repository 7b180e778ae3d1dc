"""Applies a release policy to stored runs. This is the release gate."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from farm import backends
from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.release_gate import (
    Qualification,
    SkuVerdict,
    did_not_run,
    judge_sku,
    unmatched_gaps,
    unmatched_suites,
)
from farm.analysis.compare.side import Side
from farm.analysis.references import of_reference_backend
from farm.model.errors import NoMatch, UserError
from farm.model.platforms import platform_of_sku
from farm.model.rules.patterns import sku_matches
from farm.model.rules.policy import Policy
from farm.model.run.manifest import known_issues_of
from farm.model.text import listed, unknown
from farm.spec.policy import read_policy
from farm.store.location import Store, locate_store
from farm.store.reader import read_plan
from farm.store.selector import Selection
from farm.workflows._load.read_side import check_comparable, load_side
from farm.workflows._load.run_selection import RunSelector

__all__ = ["qualify"]


def qualify(
    path: str | Path | None = None,
    *,
    policy_path: str | Path | None = None,
    store: str | Path | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
) -> Qualification:
    """Apply a release policy to the stored runs, and decide whether the release passes.

    Give the policy file as `path` or as `policy_path`. `baseline` and `candidate` replace the
    policy's selectors.

    Returns a `Qualification`, with a decision for each required SKU and for the whole release. A
    SKU that lacks results raises nothing, and is incomplete.

    Raises UserError if the policy or a selector is not valid.
    """
    if (path is None) == (policy_path is None):
        raise TypeError("qualify() takes the policy file as either path or policy_path")
    path = Path(str(policy_path if path is None else path))
    policy = read_policy(path, backends.catalog())
    policy = replace(
        policy,
        baseline=policy.baseline if baseline is None else baseline,
        candidate=policy.candidate if candidate is None else candidate,
    )
    target = locate_store(store)
    run_selector = RunSelector(target, all_rows=True)
    sides, absent = _load_candidates(run_selector, policy)
    _check_suites(path, policy, list(sides.values()))
    compared = {sku: _compare_sku(target, run_selector, policy, sku, sides) for sku in sides}
    by_age = sorted(compared, key=lambda sku: compared[sku][0].candidate.runs[-1].started_at)
    # The vendors number their drivers and their builds of a library independently.
    newest = {platform_of_sku(sku): compared[sku][0] for sku in by_age}
    # A SKU without results may be the one that a limited suite is meant for.
    unmatched = [] if absent else unmatched_suites(sides)
    decisions = []
    for sku, (found, gaps) in compared.items():
        gaps += unmatched_gaps(unmatched, policy.suites)
        planned = _planned(target, found.candidate, sku)
        latest = newest[platform_of_sku(sku)]
        decisions.append(judge_sku(sku, found, policy.suites, planned, latest, gaps))
    return Qualification(policy, decisions + absent, unmatched)


def _load_candidates(
    run_selector: RunSelector, policy: Policy
) -> tuple[dict[str, Side], list[SkuVerdict]]:
    """Return the candidate's results by SKU, and a decision for each SKU or pattern without any."""
    known = sorted({sku for run in run_selector.runs for sku in run.skus})
    matches = {each: [sku for sku in known if sku_matches(each, sku)] for each in policy.skus}
    sides, absent = {}, []
    for sku in dict.fromkeys(sku for skus in matches.values() for sku in skus):
        try:
            sides[sku] = run_selector.candidate(policy.candidate, sku)
        except NoMatch as error:
            absent.append(did_not_run(sku, str(error)))
    why = f"the store has {listed(known) or 'no run on any device'}"
    return sides, absent + [did_not_run(each, why) for each, skus in matches.items() if not skus]


def _check_suites(path: Path, policy: Policy, sides: list[Side]) -> None:
    """Raise UserError if the policy's thresholds or known issues name an unknown suite.

    Otherwise a misspelled suite would silently get the default threshold, or not be waived.
    """
    names = {suite.name for side in sides for run in side.runs for suite in run.suites}
    named = {
        "thresholds": list(policy.criteria.suite_thresholds),
        "known_issue": [name for issue in policy.known_issues for name in issue.suites],
    }
    for key, written in named.items():
        if names and (typos := [name for name in written if name not in {*names, *policy.suites}]):
            raise UserError(f"{path}: {key}: {unknown('suite', typos[0], sorted(names))}")


def _compare_sku(
    store: Store, run_selector: RunSelector, policy: Policy, sku: str, sides: dict[str, Side]
) -> tuple[Comparison, list[str]]:
    """Return one SKU's comparison, and the reasons why it is incomplete.

    Without a baseline, the candidate is compared with an empty one, so its failures still count.
    """
    new, gaps = sides[sku], []
    try:
        old = run_selector.baseline(policy.baseline, new, sku)
        check_comparable(old.stacks, new.stacks)
    except NoMatch as error:
        old = load_side(store, policy.baseline, Selection([], {}))
        gaps.append(f"there is no baseline: {error}")
    issues = [*policy.known_issues, *known_issues_of(new.runs)]
    return compare_sides(old, new, policy.criteria, issues, among=len(sides)), gaps


def _planned(store: Store, side: Side, sku: str) -> pd.DataFrame:
    """Return the id and the suite of every case that the side's runs planned for a SKU.

    `reference` says whether its backend is a reference.
    """
    columns = ["case_id", "suite", "backend"]
    name = platform_of_sku(sku).name
    plans = (
        read_plan(store, run.run_id, columns, name if name in run.other_suites else None).assign(
            job=run.job
        )
        for run in side.runs
    )
    planned = pd.concat(plans, ignore_index=True)
    return planned.assign(reference=of_reference_backend(planned, side.runs))
