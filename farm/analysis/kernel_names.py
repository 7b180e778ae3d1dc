"""Shortens the names of kernels for display."""

import re
from functools import cache

__all__ = ["short_name"]

_LENGTH = re.compile(r"I?(\d+)")


@cache
def short_name(kernels: str) -> str:
    """Shorten a row's `kernel`. Mangled C++ names lose their parameters and template arguments."""
    return " + ".join(map(_demangle, kernels.split(" + ")))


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
