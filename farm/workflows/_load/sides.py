"""From a selector to one side of a comparison."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from farm.analysis.compare.fingerprints import STACK_COLUMNS
from farm.analysis.compare.side import SIDE_COLUMNS, STACK_KEY, TIMING_MODE, Side
from farm.model.errors import NoMatch, UserError
from farm.model.rules.patterns import full_version
from farm.model.run.manifest import Manifest
from farm.model.run.software import Software, same_software
from farm.model.text import counted, listed, quoted
from farm.spec.values import SPELLINGS
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_timed_rows
from farm.store.selector import Selection, select

__all__ = ["RunSelector", "check_comparable", "load_side", "stacks_of", "worth_reading"]

# Of one job on one set of SKUs. Each narrows the intervals, and each must be read.
_MOST_RUNS = 5


class RunSelector:
    def __init__(
        self, store: Store, before: Manifest | None = None, runs: Sequence[Manifest] = ()
    ) -> None:
        """Among the store's `runs`, which it reads if need be, or those `before` this one."""
        self._store, runs = store, runs or list_runs(store)
        self.runs = [r for r in runs if not before or r.started_at < before.started_at]
        self._select = partial(select, store, runs=self.runs, spellings=SPELLINGS)

    def candidate(self, selector: str, sku: str | None = None) -> Side:
        selection = self._select(selector, sku=sku)
        side = self._side(selector, selection, _submits(selection))
        return replace(side, gaps=[*side.gaps, *_unfinished(side)])

    def baseline(
        self, selector: str, candidate: Side, sku: str | None = None, *, across: bool = False
    ) -> Side:
        like = candidate.runs
        selection = self._select(selector, sku=sku, countable=partial(_before_newest, like))
        runs = _submits(selection)
        if not across:
            taken = _places(candidate.stacks)
            runs = [run for run in runs if not taken & _places(stacks_of(selection, [run]))]
        if not runs:
            raise NoMatch(
                f"{quoted(selector)} and {quoted(candidate.selector)} choose the same rows; "
                "name two runs or environments, or an axis with --across"
            )
        return self._side(selector, selection, _preferring(runs, _same_job(like)))

    def runs_before(self, selector: str, run: Manifest) -> Selection:
        """For a run that is yet to be made. Its fingerprints need not be known."""
        return self._select(selector, countable=partial(_before_upcoming, run))

    def baseline_before(self, selector: str, run: Manifest) -> Side:
        selection = self.runs_before(selector, run)
        runs = _submits(selection)
        for test in (_same_job, _same_mode):
            runs = _preferring(runs, test([run]))
        if all(run.environments[0] in each.environments for each in runs):
            equal = {"environment": run.environments[0]} | selection.equal
            selection = replace(selection, equal=equal)
        return self._side(selector, selection, runs)

    def _side(self, selector: str, selection: Selection, runs: list[Manifest]) -> Side:
        if selection.pinned:
            newest = {(run.job, run.skus): run.run_id for run in runs}
            runs = [run for run in runs if run.run_id in newest.values()]
        _refuse_mixture(selector, stacks_of(selection, runs))
        whole = replace(selection, equal=_without_library(selection.equal))
        pooled = _pooled(whole, runs)
        notes = []
        if left_out := len(selection.runs) - len(pooled):
            notes.append(
                f"{selector} matches {counted(left_out, 'more run')}, left out as older, or as "
                "of another job, stack or timing mode."
            )
        side = load_side(self._store, selector, replace(whole, runs=pooled), notes)
        if whole.equal == selection.equal:
            return side
        # A library picks the environments that hold it, with whatever other backends they ran.
        places = pd.MultiIndex.from_frame(stacks_of(selection, pooled)[STACK_KEY])
        side = side.only(
            lambda rows: (
                rows["library_version"].notna() & rows.set_index(STACK_KEY).index.isin(places)
            ),
            selector,
        )
        return replace(side, asked=frozenset(selection.equal))


def _without_library(equal: dict[str, Any]) -> dict[str, Any]:
    return {column: value for column, value in equal.items() if not column.startswith("library_")}


def load_side(store: Store, selector: str, selection: Selection, notes: Sequence[str] = ()) -> Side:
    rows, setups = read_timed_rows(store, selection.run_ids, SIDE_COLUMNS, selection.equal)
    stacks = stacks_of(selection, selection.runs)
    damaged = (part for part in store.damaged if part.parent.name in selection.run_ids)
    gaps = [f"{store.shown(part)} is damaged" for part in damaged]
    asked = frozenset(selection.equal)
    return Side(selector, selection.runs, rows, setups, stacks, asked, notes, gaps)


def stacks_of(selection: Selection, runs: Sequence[Manifest]) -> pd.DataFrame:
    stacks = [stack for run in runs for stack in selection.stacks(run)]
    return pd.DataFrame(stacks, columns=list(STACK_COLUMNS))


def check_comparable(base: pd.DataFrame, candidate: pd.DataFrame) -> None:
    """Of two sides' stacks."""
    old, new = (
        set(stacks[TIMING_MODE].dropna().itertuples(index=False)) for stacks in (base, candidate)
    )
    if not old & new:
        had, has = (
            listed(sorted("{} ({} cache, method {:.0f})".format(*mode) for mode in modes))
            for modes in (old, new)
        )
        raise NoMatch(
            "times compare only within one SKU and one timing mode; the baseline has "
            f"{had or 'no device'}, and the candidate {has or 'no device'}"
        )


def _unfinished(side: Side) -> list[str]:
    """Where a SKU has several targets, the rows of one hide those that another lacks."""
    gaps = []
    for run in {(run.job, run.skus): run for run in side.runs}.values():
        skus = set(side.stacks.loc[side.stacks["run_id"] == run.run_id, "device_name"])
        targets = [target.sku for target in run.coverage.targets if target.sku in skus]
        if run.state != "complete" and len(targets) > len(set(targets)):
            gaps.append(f"run {run.run_id}, over several drivers or every card, is not complete")
    return gaps


def _submits(selection: Selection) -> list[Manifest]:
    return _preferring(selection.runs, lambda run: run.command == "submit")


def _preferring(runs: list[Manifest], test: Callable[[Manifest], bool]) -> list[Manifest]:
    return [run for run in runs if test(run)] or runs


def _same_job(like: Sequence[Manifest]) -> Callable[[Manifest], bool]:
    return lambda run: any(run.job == each.job for each in like)


def _same_mode(like: Sequence[Manifest]) -> Callable[[Manifest], bool]:
    def modes(run: Manifest) -> set[tuple[str, str, int]]:
        found = run.fingerprints
        return {
            (each.device.device_name, run.settings.cache, each.method_version) for each in found
        }

    wanted = {mode for run in like for mode in modes(run)}
    return lambda run: bool(modes(run) & wanted)


def _alike(like: Sequence[Manifest], runs: list[Manifest]) -> list[Manifest]:
    """The runs of the same job; of those, the ones in the same SKU and mode, if there are any."""
    return _preferring(list(filter(_same_job(like), runs)), _same_mode(like))


def _places(stacks: pd.DataFrame) -> set[tuple[object, ...]]:
    return set(stacks[["run_id", "environment", "device_uuid"]].fillna("").itertuples(index=False))


def _before_newest(like: Sequence[Manifest], runs: list[Manifest], back: int) -> list[Manifest]:
    """What `latest~N` counts as a baseline: the job's newest run, and its whole ones before."""
    alike = _alike(like, runs)
    if not back:
        return alike or runs
    return [*_whole(alike[:-1], back, like[-1].job, runs), alike[-1]]


def _before_upcoming(run: Manifest, runs: list[Manifest], back: int) -> list[Manifest]:
    """To a run that is yet to be made, `latest` and `latest~1` both mean the one before it."""
    alike = _alike([run], runs)
    return _whole(alike, max(back, 1), run.job, runs) + ([run] if back else [])


def _whole(alike: list[Manifest], needed: int, job: str, runs: list[Manifest]) -> list[Manifest]:
    whole = [run for run in alike if run.whole]
    if len(whole) < needed:
        raise NoMatch(
            f"a baseline counts back through complete, unfiltered submits, and job {quoted(job)} "
            f"has {len(whole)} before the candidate; any other run can be named by its id: "
            + listed(f"{run.run_id} ({run.job})" for run in reversed(runs))
        )
    return whole


def _refuse_mixture(selector: str, stacks: pd.DataFrame) -> None:
    for _, of_run in stacks.groupby("run_id"):
        if len(names := of_run["environment"].unique()) > 1:
            choices = listed(f"environment={name}" for name in names)
            raise UserError(f"{quoted(selector)} mixes environments; add one of: {choices}")
    for _, alike in stacks.groupby(["device_name", "backend"]):
        builds = alike.drop_duplicates("library_build_id")
        if len(builds) > 1:
            versions = map(full_version, builds["library_version"], builds["library_package"])
            terms = [f"library={version}" for version in versions]
            if len(set(terms)) < len(terms):
                terms = [f"library_build_id={build}" for build in builds["library_build_id"]]
            choices = listed([*terms, "latest"] if alike["run_id"].nunique() > 1 else terms)
            raise UserError(f"{quoted(selector)} mixes library versions; add one of: {choices}")


def _pooled(selection: Selection, runs: list[Manifest]) -> list[Manifest]:
    """For each job and set of SKUs: its newest runs that have the stack of the very newest."""

    def modes(run: Manifest) -> set[tuple[object, ...]]:
        return {tuple(map(each.get, TIMING_MODE)) for each in selection.stacks(run)}

    def software(run: Manifest) -> dict[tuple[object, ...], Software]:
        key = (*STACK_KEY[1:], "backend")
        return {tuple(map(each.get, key)): Software.of(each) for each in selection.stacks(run)}

    def is_like(run: Manifest, newest: Manifest) -> bool:
        return modes(run) == modes(newest) and same_software(software(run), software(newest))

    groups = defaultdict(list)
    for run in runs:
        groups[run.job, run.skus].append(run)
    kept = set()
    for group in groups.values():
        kept |= worth_reading([run for run in group if is_like(run, group[-1])])
    return [run for run in runs if run.run_id in kept]


def worth_reading(alike: list[Manifest]) -> set[str]:
    """The ids of the newest. Runs of a few cases must not crowd out the one that has them all."""
    whole = [run for run in alike if run.whole]
    return {run.run_id for run in alike[-_MOST_RUNS:] + whole[-1:]}
