"""Writing a job file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tomli_w

from farm.model.case import Case
from farm.model.text import on_one_line
from farm.spec.planning.single_case import axes_of

__all__ = ["WrittenSuite", "job_text", "variant_table"]


class WrittenSuite(NamedTuple):
    table: dict[str, Any]
    remarks: Sequence[str] = ()


def variant_table(case: Case) -> dict[str, Any]:
    """The keys of a suite that has this case, but for its shape."""
    return {
        axis: str(value).strip("()") if isinstance(value, complex) else value
        for axis, value in axes_of(case).items()
        if axis not in ("m", "n", "k")
    }


def job_text(
    remarks: Sequence[str], tables: Mapping[str, Any], suites: Iterable[WrittenSuite]
) -> str:
    parts = [_comment(remarks) + tomli_w.dumps(tables)]
    parts += (f"{_comment(own)}[[suite]]\n{tomli_w.dumps(table)}" for table, own in suites)
    return "\n".join(parts)


def _comment(lines: Sequence[str]) -> str:
    return "".join(f"# {on_one_line(line)}\n" for line in lines)
