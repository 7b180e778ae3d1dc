"""Tells the user where a key belongs, when it is valid but was written in the wrong table.

This mistake is common in TOML, because every key belongs to the last table header above it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_origin

from pydantic import BaseModel

from farm.model.text import quoted, unknown

__all__ = [
    "AT_TOP",
    "UNDER_SUITE",
    "HomeFinder",
    "Place",
    "UnknownKey",
    "entry_hint",
    "homes_among",
    "is_table",
    "unknown_key_hint",
]

AT_TOP = "at the top of the file, before any table"
UNDER_SUITE = "under [[suite]]"

HomeFinder = Callable[[str, object], Sequence[str]]
"""Takes a key and its value, and returns the places where they belong, the likeliest first."""

_Location = Sequence[int | str]


class Place(NamedTuple):
    """A place in a file where keys can be written."""

    text: str
    """The words that follow "it belongs", such as "under [timing]"."""
    table: type[BaseModel]
    rejected: Collection[str] = ()
    """The fields of `table` that are an error in this place."""


class UnknownKey(ValueError):
    """A table has a key that is not one of its fields."""

    def __init__(self, key: str, value: object, table: type[BaseModel]) -> None:
        super().__init__(unknown("key", key, table.model_fields))
        self.key, self.value, self.table = key, value, table


def homes_among(places: Iterable[Place], key: str) -> list[str]:
    """Return the places that accept the key, in order, but with those that require it first."""
    homes = [p for p in places if key in p.table.model_fields and key not in p.rejected]
    homes.sort(key=lambda place: not place.table.model_fields[key].is_required())
    return [place.text for place in homes]


def is_table(value: object) -> bool:
    """Return whether a TOML value is a table, or a list that contains tables."""
    return any(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))


def unknown_key_hint(error: UnknownKey, location: _Location, find_homes: HomeFinder) -> str | None:
    """Return a message that says where an unknown key belongs, or None if it belongs nowhere."""
    if not (homes := find_homes(error.key, error.value)):
        return None
    advice = f"it belongs {_alternatives(homes)}"
    if location[::2] == ("suite", "exclude") and UNDER_SUITE in homes:
        # An exclude rule is already under [[suite]].
        advice = "it belongs to the suite itself, outside the exclude rule"
    if similar := _singular_or_plural(error):
        advice = f"did you mean {quoted(similar)}? If not, {advice}"
    return f"unknown key {quoted(error.key)}; {advice}"


def entry_hint(
    location: _Location, tables: Mapping[str, Any], find_homes: HomeFinder
) -> str | None:
    """Return where an invalid entry of `environments`, `env` or `thresholds` may belong, or None.

    The user chooses the names in these tables. A misplaced key is therefore read as the name of an
    environment, a variable or a suite, and only its value is an error.
    """
    match location:
        case [("environments" | "thresholds") as parent, str(name)]:
            value = tables[parent][name]
        case ["environments", environment, "env", str(name)]:
            value = tables["environments"][environment]["env"][name]
        case _:
            return None
    if not (homes := find_homes(name, value)):
        return None
    return f"if {quoted(name)} is meant as a key, it belongs {_alternatives(homes)}"


def _alternatives(homes: Sequence[str]) -> str:
    first, *others = homes
    return f"{first}, or else {' or '.join(others)}" if others else first


def _singular_or_plural(error: UnknownKey) -> str | None:
    """Return the table's own key that differs from the unknown key only in number, if it has one.

    For example, `sku` is a key of a known issue, but under `[fleet]` it most likely means `skus`.
    """
    for name, field in error.table.model_fields.items():
        needs_table = get_origin(field.annotation) is dict
        if _singular(name) == _singular(error.key) and (is_table(error.value) or not needs_table):
            return name
    return None


def _singular(word: str) -> str:
    return f"{word.removesuffix('ies')}y" if word.endswith("ies") else word.removesuffix("s")
