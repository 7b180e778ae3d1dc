"""Formats tables and comments as the text of a job file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tomli_w

from farm.model.case import Case
from farm.model.text import on_one_line
from farm.spec.planning.single_case import axes_of

__all__ = ["WrittenSuite", "job_text", "variant_table"]


class WrittenSuite(NamedTuple):
    """A suite to write to a job file."""

    table: dict[str, Any]
    remarks: Sequence[str] = ()
    """The lines of the comment above the suite."""


def variant_table(case: Case) -> dict[str, Any]:
    """Return the keys of a suite that contains this case, except for the shape."""
    table = {
        axis: str(value).strip("()") if isinstance(value, complex) else value
        for axis, value in axes_of(case).items()
        if axis not in ("m", "n", "k")
    }
    if calls := [variant_table(each) | {"shape": each.shape} for each in case.earlier_calls]:
        table["after"] = [{key: x for key, x in call.items() if key != "backend"} for call in calls]
    return table


def job_text(
    comments: Sequence[str], tables: Mapping[str, Any], suites: Iterable[WrittenSuite]
) -> str:
    """Return the text of a job file: `comments` first, then `tables`, then the suites."""
    parts = [_comment(comments) + tomli_w.dumps(tables)]
    parts += (f"{_comment(lines)}{_suite_text(table)}" for table, lines in suites)
    return "\n".join(parts)


def _suite_text(table: Mapping[str, Any]) -> str:
    own = tomli_w.dumps({key: value for key, value in table.items() if key != "after"})
    calls = (f"\n[[suite.after]]\n{tomli_w.dumps(call)}" for call in table.get("after", ()))
    return "".join(["[[suite]]\n", own, *calls])


def _comment(lines: Sequence[str]) -> str:
    return "".join(f"# {on_one_line(line)}\n" for line in lines)
