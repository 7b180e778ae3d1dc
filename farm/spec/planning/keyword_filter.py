"""Implements the `-k` filter."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from farm.model.errors import UserError
from farm.model.text import quoted

__all__ = ["keyword_filter"]


def keyword_filter(expression: str) -> Callable[[str], bool]:
    """Parse a `-k` expression, and return a function that tests a name against it.

    For example, `bf16 and not tn or f32` matches a name that contains bf16 but not tn, or contains
    f32. A space also means `and`. Words may have the wildcards `*` and `?`, and ignore case.
    """
    alternatives: list[list[tuple[str, bool]]] = [[]]
    wanted = True
    words = expression.lower().split()
    for word in words:
        if word == "or":
            alternatives.append([])
        elif word == "not":
            wanted = not wanted
        elif word != "and":
            alternatives[-1].append((f"*{word.replace('[', '[[]')}*", wanted))
            wanted = True
    if not all(alternatives) or words[-1] in ("and", "not"):
        raise UserError(f"-k {quoted(expression)} is missing a word to search for")
    if "(" in expression:
        raise UserError(
            f"-k {quoted(expression)}: parentheses are not supported; `and` binds tighter than `or`"
        )

    def matches(name: str) -> bool:
        lowered = name.lower()
        return any(
            all(fnmatchcase(lowered, pattern) == wanted for pattern, wanted in terms)
            for terms in alternatives
        )

    return matches
