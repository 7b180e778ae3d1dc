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
    return {
        axis: str(value).strip("()") if isinstance(value, complex) else value
        for axis, value in axes_of(case).items()
        if axis not in ("m", "n", "k")
    }


def job_text(
    comments: Sequence[str], tables: Mapping[str, Any], suites: Iterable[WrittenSuite]
) -> str:
    """Return the text of a job file: `comments` first, then `tables`, then the suites."""
    parts = [_comment(comments) + tomli_w.dumps(tables)]
    parts += (f"{_comment(lines)}[[suite]]\n{tomli_w.dumps(table)}" for table, lines in suites)
    return "\n".join(parts)


def _comment(lines: Sequence[str]) -> str:
    return "".join(f"# {on_one_line(line)}\n" for line in lines)
