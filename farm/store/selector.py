"""Selectors: a run id, `latest`, `latest~N`, or key=value pairs with commas."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from farm.model.errors import NoMatch, UserError
from farm.model.rules.patterns import full_version
from farm.model.run.manifest import PIN, Manifest
from farm.model.run.result import Check, Status
from farm.model.text import is_one_line, listed, quoted, unknown
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.schema import RESULT_SCHEMA

__all__ = ["Selection", "check_labels", "select", "select_one"]

_KEYS = {
    "driver": "driver_version",
    "library": "library_version",
    "device": "device_name",
    **{field.name: field.name for field in RESULT_SCHEMA if not pa.types.is_nested(field.type)},
}

_STACK_COLUMNS = {"job", "driver_version", "library_version", "library_package", "device_name"}
_MANIFEST_COLUMNS = {*_STACK_COLUMNS, "run_id", "environment", "library_build_id", "device_uuid"}
_CHOICES = {"status": list(map(str, Status)), "failed_check": list(map(str, Check))}

_KEY = r"[\w.-]+"
# A comma ends a value only where another term begins.
_TERM = re.compile(rf",\s*(?={_KEY}\s*=|latest\b|\d{{8}}-)")


@dataclass(frozen=True)
class Selection:
    runs: list[Manifest]
    """Oldest first."""
    equal: dict[str, Any]
    """The values that the selected rows of these runs have, by column."""
    pinned: bool = False

    @property
    def run_ids(self) -> list[str]:
        return [run.run_id for run in self.runs]

    def stacks(self, run: Manifest) -> list[dict[str, Any]]:
        """The run's fingerprints that the selected rows can have, as columns."""
        return [
            stack
            for stack in _stacks(run)
            if all(stack.get(column, value) == value for column, value in self.equal.items())
        ]


def select(
    store: Store,
    selector: str,
    *,
    runs: list[Manifest] | None = None,
    sku: str | None = None,
    countable: Callable[[list[Manifest], int], list[Manifest]] | None = None,
    spellings: Mapping[str, Callable[[str], object]] | None = None,
) -> Selection:
    """Labels and stack keys choose runs, `latest` counts among those, and all keys filter rows.

    `runs`: the store's, if they have been read already.
    `sku`: as if the selector began with `device=`.
    `countable`: given the chosen runs and the N of `latest~N`, those that N counts back through.
    `spellings`: parsers for columns whose values have other spellings than the stored one.
    """
    runs = list_runs(store) if runs is None else runs
    if not runs:
        raise NoMatch(f"the store {store.root} has no runs; `farm submit` makes one")
    known = {PIN, *(key for run in runs for key in run.labels)}
    picks, labels, equal = _parse(selector, known, spellings or {})
    _resolve_wheel(equal, runs)
    if sku and equal.setdefault("device_name", sku) != sku:
        raise _nothing(f"device={sku}", [equal["device_name"]])
    for key, value in labels.items():
        found = sorted({run.labels[key] for run in runs if key in run.labels})
        if value not in found:
            raise _nothing(f"{key}={value}", found)
        runs = [run for run in runs if run.labels.get(key) == value]
    narrowed: dict[str, Any] = {}
    # `latest,suite=dense` asks about the latest run, not for the latest that had such a suite.
    late = [column for column in equal if picks and column not in _STACK_COLUMNS]
    # Those that the manifests can answer go first, and spare the reading of the others' rows.
    for column in sorted(equal, key=lambda column: column not in _MANIFEST_COLUMNS):
        if column not in late:
            runs = _runs_with(store, runs, narrowed, column, equal[column])
            narrowed[column] = equal[column]
    for pick in picks:
        runs = [_pick(runs, pick, countable)]
    # Only an outcome may be absent. A slip in any other term would read as "no failures".
    for column in (column for column in late if column not in _CHOICES):
        _runs_with(store, runs, {}, column, equal[column])
    return Selection(runs, equal, pinned=PIN in labels)


def select_one(store: Store, selector: str) -> Manifest:
    selection = select(store, selector)
    if len(selection.runs) > 1:
        raise UserError(f"{quoted(selector)} matches several runs: {listed(selection.run_ids)}")
    return selection.runs[0]


def check_labels(labels: Mapping[str, str]) -> None:
    """Refuse labels that no selector could find again."""
    for key, value in labels.items():
        if key in _KEYS:
            raise UserError(f"a label cannot be called {quoted(key)}: selectors use that key")
        if not re.fullmatch(_KEY, key):
            raise UserError(f"the label {quoted(key)} must be letters, digits, '.', '_' and '-'")
        if not value or value != value.strip() or not is_one_line(value) or _TERM.search(value):
            raise UserError(
                f"the label {key} has a value that no selector can hold: {quoted(value)}"
            )


def _parse(
    selector: str, known: set[str], spellings: Mapping[str, Callable[[str], object]]
) -> tuple[list[str], dict[str, str], dict[str, Any]]:
    """The terms that name a run, the labels, and the values of columns."""
    picks = []
    labels: dict[str, str] = {}
    equal: dict[str, Any] = {}
    for term in _TERM.split(selector):
        key, is_pair, value = (part.strip() for part in term.partition("="))
        if not is_pair:
            picks.append(key)
        elif key in labels or _KEYS.get(key) in equal:
            raise UserError(f"the selector gives {key} twice")
        elif key in known:
            labels[key] = value
        elif key in _KEYS:
            equal[_KEYS[key]] = _typed(_KEYS[key], value, spellings)
        else:
            raise UserError(unknown("selector key", key, [*sorted(known), *_KEYS]))
    return picks, labels, equal


def _typed(column: str, text: str, spellings: Mapping[str, Callable[[str], object]]) -> Any:
    # A misspelt status would match no row, which looks like good news.
    if column in _CHOICES and text not in _CHOICES[column]:
        raise UserError(unknown(column, text, _CHOICES[column]))
    try:
        if column in spellings:
            return spellings[column](text)
        return pa.scalar(text).cast(RESULT_SCHEMA.field(column).type).as_py()
    except ValueError:
        raise UserError(f"{quoted(text)} is no value of {column}") from None


def _resolve_wheel(equal: dict[str, Any], runs: list[Manifest]) -> None:
    """`library=13.1.0.3` names a wheel, since the library itself reports only 13.1.0."""
    wanted = equal.get("library_version")
    for library in (each.library for run in runs for each in run.fingerprints):
        version, package = library.library_version, library.library_package
        if version != wanted and full_version(version, package) == wanted:
            equal.update(library_version=version, library_package=package)
            return


def _stacks(run: Manifest) -> list[dict[str, Any]]:
    found = [each.columns() for each in run.fingerprints]
    own = {
        "job": run.job,
        "run_id": run.run_id,
        "cache": run.settings.cache,
        "seed": run.settings.seed,
    }
    bare = [{"environment": name} for name in run.environments]
    return [stack | own for stack in found or bare]


def _runs_with(
    store: Store, runs: list[Manifest], equal: dict[str, Any], column: str, wanted: Any
) -> list[Manifest]:
    if column in _MANIFEST_COLUMNS:
        so_far = Selection(runs, equal)
        held = {(run.run_id, each.get(column)) for run in runs for each in so_far.stacks(run)}
    else:
        rows = read_rows(store, [run.run_id for run in runs], ["run_id", column], equal)
        held = set(rows.dropna().drop_duplicates().itertuples(index=False, name=None))
    matching = [run for run in runs if (run.run_id, wanted) in held]
    if not matching:
        raise _nothing(f"{column}={wanted}", sorted({v for _, v in held if v is not None}))
    return matching


def _pick(
    runs: list[Manifest],
    term: str,
    countable: Callable[[list[Manifest], int], list[Manifest]] | None,
) -> Manifest:
    if latest := re.fullmatch(r"latest(?:~(\d{1,9}))?", term):
        back = int(latest[1] or 0)
        runs = countable(runs, back) if countable else runs
        if back >= len(runs):
            raise NoMatch(f"{term} goes back too far: the oldest is latest~{len(runs) - 1}")
        return runs[-1 - back]
    found = [run for run in runs if term and run.run_id.startswith(term)]
    if len(found) > 1:
        raise UserError(f"{quoted(term)} begins the ids of {len(found)} runs; give more of one")
    if not found:
        raise _nothing(term, [run.run_id for run in reversed(runs)])
    return found[0]


def _nothing(term: str, choices: Sequence[object]) -> NoMatch:
    return NoMatch(f"nothing matches {quoted(term)}; the store has {listed(choices) or 'no value'}")
