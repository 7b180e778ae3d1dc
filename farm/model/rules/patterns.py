"""How users name SKUs, kernels and ranges of versions."""

import operator
import re
from collections.abc import Callable

from farm.model.text import quoted

__all__ = ["full_version", "in_range", "kernel_matches", "sku_matches", "version_clauses"]

_Numbers = tuple[int, ...]

_NUMBERS = r"\d{1,9}(?:\.\d{1,9})*"
_TESTS: dict[str, Callable[[_Numbers, _Numbers], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "": operator.eq,
}


def sku_matches(pattern: str, device_name: str) -> bool:
    """Whole words, so that "A10" is no A100 and "H200" no GH200."""
    return bool(re.search(rf"(?<![a-z\d]){_wild(pattern)}(?![a-z\d])", device_name, re.I))


def kernel_matches(pattern: str, kernel: str) -> bool:
    """Anywhere, because a mangled name has no words."""
    return bool(re.search(_wild(pattern), kernel, re.I))


def version_clauses(text: str) -> list[tuple[str, _Numbers]]:
    """Of a range such as ">=580.65, <590". Raises ValueError."""
    clauses = []
    for clause in text.split(","):
        found = re.fullmatch(rf"\s*({'|'.join(_TESTS)})\s*({_NUMBERS})(?:\.\*)?\s*", clause)
        if not found:
            raise ValueError(f'{quoted(text)} is no range of versions; write ">=13.1, <13.6"')
        clauses.append((found[1], _numbers(found[2])))
    return clauses


def in_range(text: str, version: str) -> bool:
    """Each clause looks at as many numbers as it has: 13.1.0.3 is "13.1", and not ">13.1"."""
    found = re.search(_NUMBERS, version)
    if not found:
        return False
    numbers = _numbers(found[0])
    return all(
        _TESTS[test]((*numbers, *[0] * len(bound))[: len(bound)], bound)
        for test, bound in version_clauses(text)
    )


def full_version(version: str, package: object) -> str:
    """A library reports three numbers, and the wheel that it came from may add a fourth."""
    wheel = package.partition("==")[2] if isinstance(package, str) else ""
    return wheel if wheel.startswith(f"{version}.") else version


def _numbers(text: str) -> _Numbers:
    return tuple(map(int, text.split(".")))


def _wild(pattern: str) -> str:
    return ".*".join(re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", pattern))
