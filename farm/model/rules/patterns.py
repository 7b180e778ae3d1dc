"""Matches the patterns that users write for SKUs, kernels and version ranges."""

import operator
import re
from collections.abc import Callable

from farm.model.text import quoted

__all__ = [
    "full_version",
    "in_range",
    "is_every_version",
    "is_only_wildcards",
    "kernel_matches",
    "sku_matches",
    "version_clauses",
]

_Numbers = tuple[int, ...]

_NUMBERS = r"\d{1,9}(?:\.\d{1,9})*"
_OPERATORS: dict[str, Callable[[_Numbers, _Numbers], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "": operator.eq,
}


def sku_matches(pattern: str, device_name: str) -> bool:
    """Return whether the pattern matches whole words of a device's name.

    For example, "A10" does not match an A100, and "H200" does not match a GH200.
    """
    return bool(re.search(rf"(?<![a-z\d]){_wildcard_regex(pattern)}(?![a-z\d])", device_name, re.I))


def kernel_matches(pattern: str, kernel: str) -> bool:
    """Return whether the pattern matches any part of a kernel's name.

    Whole words are not required, because a mangled name has no word boundaries.
    """
    return bool(re.search(_wildcard_regex(pattern), kernel, re.I))


def is_only_wildcards(pattern: str) -> bool:
    """Return whether a pattern has no letter or digit, and so tells no names apart."""
    return not any(map(str.isalnum, pattern))


def is_every_version(text: str) -> bool:
    """Return whether a range has only lower bounds of zero, as ">=0" does."""
    return all(sign in (">", ">=", "!=") and not any(n) for sign, n in version_clauses(text))


def version_clauses(text: str) -> list[tuple[str, _Numbers]]:
    """Parse a range such as ">=580.65, <590" into (operator, version) pairs.

    Raise ValueError if the text is not a range.
    """
    clauses = []
    for clause in text.split(","):
        found = re.fullmatch(rf"\s*({'|'.join(_OPERATORS)})\s*({_NUMBERS})(?:\.\*)?\s*", clause)
        if not found:
            raise ValueError(f'{quoted(text)} is not a version range such as ">=13.1, <13.6"')
        clauses.append((found[1], _numbers(found[2])))
    return clauses


def in_range(text: str, version: str) -> bool:
    """Return whether the version is in the range that `text` describes.

    Each clause compares only as many components as it has. For example, 13.1.0.3 matches "13.1",
    and does not match ">13.1".
    """
    found = re.search(_NUMBERS, version)
    if not found:
        return False
    numbers = _numbers(found[0])
    return all(
        _OPERATORS[sign]((*numbers, *[0] * len(bound))[: len(bound)], bound)
        for sign, bound in version_clauses(text)
    )


def full_version(version: str, package: object) -> str:
    """Return the wheel's version if it extends the library's, and otherwise the library's.

    A library reports three components, and the version of its wheel may have a fourth.
    """
    wheel = package.partition("==")[2] if isinstance(package, str) else ""
    return wheel if wheel.startswith(f"{version}.") else version


def _numbers(text: str) -> _Numbers:
    return tuple(map(int, text.split(".")))


def _wildcard_regex(pattern: str) -> str:
    """Convert a pattern with the wildcards `*` and `?` to a regular expression."""
    return ".*".join(re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", pattern))
