"""A planned case as the flat record that plans and rows share."""

from typing import Any

from farm.model.case import Case, Entry

__all__ = ["case_columns", "case_values"]

_NAMES = ("case_id", "name", "suite", *Case._fields, "weight")


def case_columns(entry: Entry) -> dict[str, Any]:
    return dict(zip(_NAMES, case_values(entry), strict=True))


def case_values(entry: Entry) -> tuple[Any, ...]:
    """In the order of the columns."""
    return *entry.case.id_and_name(), entry.suite, *entry.case, entry.weight
