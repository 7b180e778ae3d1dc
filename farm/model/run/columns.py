"""Converts a planned case to the columns that stored plans and result rows have in common."""

from typing import Any

from farm.model.case import Case, Entry

__all__ = ["case_columns", "case_values"]

_NAMES = ("case_id", "name", "suite", *Case._fields, "weight")


def case_columns(entry: Entry) -> dict[str, Any]:
    """Return the entry's values by column name."""
    return dict(zip(_NAMES, case_values(entry), strict=True))


def case_values(entry: Entry) -> tuple[Any, ...]:
    """Return the entry's values in column order."""
    return *entry.case.id_and_name(), entry.suite, *entry.case, entry.weight
