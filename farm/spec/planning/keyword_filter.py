"""The `-k` filter."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from farm.model.errors import UserError
from farm.model.text import quoted

__all__ = ["keyword_filter"]


def keyword_filter(expression: str) -> Callable[[str], bool]:
    """Words that a name must contain, with `and` (or just a space), `or`, `not` and wildcards."""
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
        raise UserError(f"-k {quoted(expression)} lacks a word to look for")
    if "(" in expression:
        raise UserError(f"-k {quoted(expression)}: there are no brackets; `and` binds before `or`")

    def matches(name: str) -> bool:
        lowered = name.lower()
        return any(
            all(fnmatchcase(lowered, pattern) == wanted for pattern, wanted in terms)
            for terms in alternatives
        )

    return matches
