"""A planned case as the flat record that plans and rows share."""

from typing import Any

from farm.model.case import Entry

__all__ = ["case_columns"]


def case_columns(entry: Entry) -> dict[str, Any]:
    case = entry.case
    place = {"case_id": case.id, "name": case.name, "suite": entry.suite}
    return {**place, **case._asdict(), "weight": entry.weight}
