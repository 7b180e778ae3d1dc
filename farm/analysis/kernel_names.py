"""Kernels' names, short enough to read."""

import re
from functools import cache

__all__ = ["short_name"]

_LENGTH = re.compile(r"I?(\d+)")


@cache
def short_name(kernels: str) -> str:
    """Of what a row's `kernel` holds: C++ names lose their parameters and template arguments."""
    return " + ".join(map(_unmangled, kernels.split(" + ")))


def _unmangled(name: str) -> str:
    """A mangled name begins with its parts, each after its length.

    If its first template argument is a type, that is kept: CUTLASS names a kernel by it.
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
