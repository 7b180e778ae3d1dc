"""Resolves a selector to runs, and loads them as one side of a comparison.

docs/comparing.md lists the rules by which runs are chosen.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from farm.analysis.compare.side import STACK_KEY, TIMING_MODE, Side
from farm.model.errors import NoMatch, UserError
from farm.model.rules.patterns import full_version
from farm.model.run.manifest import Manifest
from farm.model.run.software import Software, same_software
from farm.model.text import counted, listed, quoted
from farm.spec.values import SPELLINGS
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.selector import Selection, select
from farm.workflows._load.read_side import fingerprints_of, load_side
from farm.workflows._load.selection_gaps import candidate_gaps, selector_gaps

__all__ = ["RunSelector", "runs_to_read"]

# A side pools this many of the newest runs of each job and set of SKUs. Each further run narrows
# the confidence intervals, but takes time to read.
_MAX_POOLED_RUNS = 5

# A term on one of these columns keeps or drops all rows of an environment on a SKU and driver.
_WHOLE_ENVIRONMENTS = {*STACK_KEY, "job", "cache", "seed"}


class RunSelector:
    """Loads the candidate or the baseline that a selector names."""

    def __init__(
        self,
        store: Store,
        before: Manifest | None = None,
        runs: Sequence[Manifest] = (),
        *,
        all_rows: bool = False,
    ) -> None:
        """Select among the store's runs, or only among those that started `before` a run.

        `runs` are the store's runs, if the caller has already read them. With `all_rows`, a
        selector chooses only runs and environments, and cannot leave out any of their rows.
        """
        self._store, self._all_rows, runs = store, all_rows, runs or list_runs(store)
        self.runs = [r for r in runs if not before or r.started_at < before.started_at]
        self._select = partial(select, store, runs=self.runs, spellings=SPELLINGS)

    def candidate(self, selector: str, sku: str | None = None) -> Side:
        """Load a candidate. With `sku`, only the rows of that SKU are selected."""
        selection = self._select(selector, sku=sku)
        side = self._side(selector, selection, _prefer_submits(selection))
        return replace(
            side, gaps=[*side.gaps, *candidate_gaps(self._store, selection, side, self.runs)]
        )

    def baseline(
        self, selector: str, candidate: Side, sku: str | None = None, *, across: bool = False
    ) -> Side:
        """Load the baseline for a candidate, preferring runs of the candidate's job.

        Runs that would share rows with the candidate are left out, unless the comparison is
        `across` an axis.
        """
        like = candidate.runs
        selection = self._select(selector, sku=sku, countable=partial(_countable_for_stored, like))
        runs = _prefer_submits(selection)
        if not across:
            taken = _row_sources(candidate.stacks)
            runs = [
                run for run in runs if not taken & _row_sources(fingerprints_of(selection, [run]))
            ]
        if not runs:
            raise NoMatch(
                f"{quoted(selector)} and {quoted(candidate.selector)} select the same rows; "
                "name two runs or two environments, or name an axis with --across"
            )
        return self._side(selector, selection, _prefer(runs, _same_job(like)))

    def runs_before(self, selector: str, run: Manifest) -> Selection:
        """Resolve the baseline of a run that has yet to start, and may have no fingerprints."""
        return self._select(selector, countable=partial(_countable_for_upcoming, run))

    def baseline_before(self, selector: str, run: Manifest) -> Side:
        """Load the baseline of a run that has yet to start.

        Runs of the same job, SKU and timing mode are preferred. If they all have the run's first
        environment, and the selector names no environment, only that one is loaded.
        """
        selection = self.runs_before(selector, run)
        runs = _prefer_submits(selection)
        for test in (_same_job, _same_mode):
            runs = _prefer(runs, test([run]))
        if all(run.environments[0] in each.environments for each in runs):
            equal = {"environment": run.environments[0]} | selection.equal
            selection = replace(selection, equal=equal)
        return self._side(selector, selection, runs)

    def _side(self, selector: str, selection: Selection, runs: list[Manifest]) -> Side:
        """Load those of `runs` that can be pooled."""
        runs = _prefer(runs, lambda run: bool(run.fingerprints))
        if selection.pinned:
            newest = {(run.job, run.skus): run.run_id for run in runs}
            runs = [run for run in runs if run.run_id in newest.values()]
        selection = _without_reference_environments(selection, runs)
        _check_not_mixed(selector, fingerprints_of(selection, runs))
        widened = replace(selection, equal=_row_filter(selection.equal, self._all_rows))
        pooled = _runs_to_pool(widened, runs)
        notes = []
        if left_out := len(selection.runs) - len(pooled):
            notes.append(
                f"{selector} matches {counted(left_out, 'more run')}, left out for being older or "
                "for having a different job, software or timing mode."
            )
        dropped = selection.equal.keys() - widened.equal.keys()
        if ignored := sorted(each for each in dropped if not _names_software(each)):
            notes.append(f"All cases are judged, whatever {selector} says of {listed(ignored)}.")
        side = load_side(self._store, selector, replace(widened, runs=pooled), notes)
        side = replace(side, gaps=[*side.gaps, *selector_gaps(self._store, selector, widened)])
        if not dropped:
            return side
        # Those terms select the environments that they match, with all the rows of each.
        environments = pd.MultiIndex.from_frame(fingerprints_of(selection, pooled)[STACK_KEY])
        side = side.only(
            lambda rows: pd.Series(rows.set_index(STACK_KEY).index.isin(environments), rows.index),
            selector,
        )
        return replace(side, asked=frozenset(selection.equal))


def _names_software(column: str) -> bool:
    return column.startswith("library_") or column in ("package", "commit", "image")


def _row_filter(equal: dict[str, Any], all_rows: bool) -> dict[str, Any]:
    """Return the terms that filter rows. Software never does, so that other backends stay."""
    if all_rows:
        return {column: value for column, value in equal.items() if column in _WHOLE_ENVIRONMENTS}
    return {column: value for column, value in equal.items() if not _names_software(column)}


def _without_reference_environments(selection: Selection, runs: list[Manifest]) -> Selection:
    """If the selection has references and one other environment, narrow it to that one."""
    matched = {(run.run_id, each["environment"]) for run in runs for each in selection.stacks(run)}
    judged = matched & {(run.run_id, name) for run in runs for name in run.judged_environments}
    names = {name for _, name in judged}
    if judged == matched or len(names) != 1:
        return selection
    return replace(selection, equal=selection.equal | {"environment": names.pop()})


def _prefer_submits(selection: Selection) -> list[Manifest]:
    return _prefer(selection.runs, lambda run: run.command == "submit")


def _prefer(runs: list[Manifest], test: Callable[[Manifest], bool]) -> list[Manifest]:
    """Return the runs that pass the test, or all of the runs if none does."""
    return [run for run in runs if test(run)] or runs


def _same_job(like: Sequence[Manifest]) -> Callable[[Manifest], bool]:
    """Return a test of whether a run has the job of any run in `like`."""
    return lambda run: any(run.job == each.job for each in like)


def _same_mode(like: Sequence[Manifest]) -> Callable[[Manifest], bool]:
    """Return a test of whether a run shares a SKU and timing mode with any run in `like`."""

    def modes(run: Manifest) -> set[tuple[str, str, int]]:
        return {
            (each.device.device_name, run.settings.cache, each.method_version)
            for each in run.fingerprints
        }

    wanted = {mode for run in like for mode in modes(run)}
    return lambda run: bool(modes(run) & wanted)


def _similar_runs(like: Sequence[Manifest], runs: list[Manifest]) -> list[Manifest]:
    """Return the runs of the same job as `like`, preferring the same SKU and timing mode."""
    return _prefer(list(filter(_same_job(like), runs)), _same_mode(like))


def _row_sources(fingerprints: pd.DataFrame) -> set[tuple[object, ...]]:
    """Return each combination of run, environment and device in a table of fingerprints."""
    sources = fingerprints[["run_id", "environment", "device_uuid"]].astype(object).fillna("")
    return set(sources.itertuples(index=False))


def _countable_for_stored(
    like: Sequence[Manifest], runs: list[Manifest], back: int
) -> list[Manifest]:
    """Return the runs through which `latest~N` counts, as the baseline of the stored runs `like`.

    They are the job's newest run, and its complete and unfiltered submits before that one.
    """
    similar = _similar_runs(like, runs)
    if not back:
        return similar or runs
    return [*_complete_submits(similar[:-1], back, like[-1].job, runs), similar[-1]]


def _countable_for_upcoming(run: Manifest, runs: list[Manifest], back: int) -> list[Manifest]:
    """Return the runs through which `latest~N` counts, as the baseline of a run yet to start.

    For such a run, `latest` and `latest~1` both mean the previous run.
    """
    similar = _similar_runs([run], runs)
    return _complete_submits(similar, max(back, 1), run.job, runs) + ([run] if back else [])


def _complete_submits(
    similar: list[Manifest], needed: int, job: str, all_runs: list[Manifest]
) -> list[Manifest]:
    """Return the complete and unfiltered submits. Raises NoMatch if there are too few."""
    complete = [run for run in similar if run.whole]
    if len(complete) < needed:
        raise NoMatch(
            "a baseline counts back only through complete, unfiltered runs of `farm submit`, and "
            f"job {quoted(job)} has {len(complete)} before the candidate; to use another run, give "
            "its id: " + listed(f"{run.run_id} ({run.job})" for run in reversed(all_runs))
        )
    return complete


def _check_not_mixed(selector: str, fingerprints: pd.DataFrame) -> None:
    """Check that a side has one environment per run, and one library build per SKU and backend.

    Raises UserError with the selector terms that would resolve the ambiguity.
    """
    for _, of_run in fingerprints.groupby("run_id"):
        if len(names := of_run["environment"].unique()) > 1:
            choices = listed(f"environment={name}" for name in names)
            raise UserError(f"{quoted(selector)} mixes environments; add one of: {choices}")
    for _, group in fingerprints.groupby(["device_name", "backend"]):
        builds = group.drop_duplicates("library_build_id")
        if len(builds) > 1:
            versions = map(full_version, builds["library_version"], builds["library_package"])
            terms = [f"library={version}" for version in versions]
            if len(set(terms)) < len(terms):
                terms = [f"library_build_id={build}" for build in builds["library_build_id"]]
            choices = listed([*terms, "latest"] if group["run_id"].nunique() > 1 else terms)
            raise UserError(f"{quoted(selector)} mixes library versions; add one of: {choices}")


def _runs_to_pool(selection: Selection, runs: list[Manifest]) -> list[Manifest]:
    """Return the runs whose results are pooled.

    For each job and set of SKUs, they are the newest runs that have the same software and timing
    mode as the newest of all.
    """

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
        kept |= runs_to_read([run for run in group if is_like(run, group[-1])])
    return [run for run in runs if run.run_id in kept]


def runs_to_read(runs: list[Manifest]) -> set[str]:
    """Return the ids of the newest runs, and of the newest complete and unfiltered submit.

    That submit is always included, so that runs of a few cases cannot displace the only run that
    has all of them.
    """
    complete = [run for run in runs if run.whole]
    return {run.run_id for run in runs[-_MAX_POOLED_RUNS:] + complete[-1:]}
