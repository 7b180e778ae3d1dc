"""Shortens the names of kernels for display, and finds the kernel that matters in a call."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from farm.model.run.result import is_unnamed

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["brief_name", "lacks_names", "main_kernel", "short_name"]

_LENGTH = re.compile(r"I?(\d+)")

# Kernels are not timed one by one, so only a name can show which of them does the multiplication.
_MULTIPLIES = re.compile(r"gemm|gemv|nvjet|matmul|mma|cutlass|contraction|_mm|^Cijk", re.I)
_ASSISTS = re.compile(r"^mem(set|cpy)$|reduce|split_k_kernel|prepare", re.I)

# CUTLASS's wrapper, and what follows the tile size in cuBLAS's names, rarely tell kernels apart.
_BOILERPLATE = re.compile(r"^cutlass::\w+<(.*)>$|(_tilesize[\dx]+)_.*")
# Two names of this length fit in one sentence. It is enough for the types and the tile size.
_BRIEF_LENGTH = 64


def lacks_names(kernels: "pd.Series") -> "pd.Series":
    """Return which values of a `kernel` column come from a driver that cannot report names."""
    return kernels.isin(list(filter(is_unnamed, kernels.unique())))


@cache
def short_name(kernels: str) -> str:
    """Shorten a row's `kernel`. Mangled C++ names lose their parameters and template arguments."""
    return " + ".join(map(_demangle, kernels.split(" + ")))


def brief_name(kernel: str) -> str:
    """Shorten one kernel's name for use in a sentence. Two kernels may get the same brief name."""
    name = _BOILERPLATE.sub(r"\1\2", short_name(kernel))
    return name if len(name) <= _BRIEF_LENGTH else f"{name[: _BRIEF_LENGTH - 3]}..."


def main_kernel(kernels: Sequence[str]) -> str:
    """Return the kernel that most likely does the multiplication. In a tie, return the first."""
    return max(kernels, key=_importance)


@cache
def _importance(kernel: str) -> tuple[bool, bool]:
    name = short_name(kernel)
    return not _ASSISTS.search(name), bool(_MULTIPLIES.search(name))


def _demangle(name: str) -> str:
    """Return the qualified name within a mangled one. Any other name is returned as it is.

    A mangled name starts with its parts, each preceded by its length. If the first template
    argument is a type, it is kept, because that type is what identifies a CUTLASS kernel.
    """
    if not (start := re.match(r"_ZN?", name)):
        return name
    parts: list[str] = []
    position = start.end()
    while length := _LENGTH.match(name, position):
        position = length.end() + int(length[1])
        part = name[length.end() : position]
        if length[0].startswith("I"):
            return f"{'::'.join(parts)}<{part}>"
        parts.append(part)
    return "::".join(parts) or name
