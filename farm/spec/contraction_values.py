"""The values that only contractions take. Parsers raise ValueError."""

import re
from math import prod

from farm.model.contraction import GROUPS, modes_text, split_einsum
from farm.model.text import quoted, unknown
from farm.spec import values

__all__ = ["d_tensors", "einsum", "is_modes", "modes"]

# An einsum has as many letters.
_MOST_MODES = 52
# Of those above size 1, in one tensor. CuPy's arrays have no more dimensions.
_MOST_DIMENSIONS = 25
# With more, the exact pass could not keep its results countable.
_MOST_DS = 32

_operation = values.choice("operation", {"add": ("+",), "multiply": ("mul", "*")})


def is_modes(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and ";" in value)


def modes(value: object) -> str:
    """From `{ g = [2], m = [4, 8], n = 16, k = [32] }` or "2; 4,8; 16; 32", as `Case.modes`."""
    if isinstance(value, dict):
        table = {key.lower(): sizes for key, sizes in value.items()}
        if strays := [key for key in table if key not in tuple(GROUPS)]:
            raise ValueError(unknown("group", strays[0], GROUPS))
        if missing := [group for group in "mnk" if group not in table]:
            raise ValueError(f"{quoted(value)} lacks {missing[0]}")
        written = [table.get(group, 1) for group in GROUPS]
    else:
        groups = re.sub(r"[\s()]", "", str(value)).split(";")
        if len(groups) != 4 or not all(re.fullmatch(r"\d{1,30}(,\d{1,30})*", g) for g in groups):
            raise ValueError(
                f'{quoted(value)} is not a shape; write "G; M; N; K", as "2; 4,8; 8; 32"'
            )
        written = [[int(size) for size in group.split(",")] for group in groups]
    lists = (each if isinstance(each, list) else [each] for each in written)
    g, m, n, k = sizes = tuple(tuple(map(values.integer, each)) or (1,) for each in lists)
    if max(map(prod, sizes)) > values.LARGEST_DIMENSION:
        raise ValueError(
            f"in {quoted(value)}, a group has above {values.LARGEST_DIMENSION:,} elements"
        )
    dimensions = max(sum(size > 1 for size in each) for each in (g + m + k, g + n + k, g + m + n))
    if sum(map(len, sizes)) > _MOST_MODES or dimensions > _MOST_DIMENSIONS:
        raise ValueError(
            f"a contraction has at most {_MOST_MODES} modes, and a tensor {_MOST_DIMENSIONS} that "
            "are above size 1"
        )
    return modes_text(sizes)


def einsum(value: object) -> str:
    text = re.sub(r"\s", "", str(value))
    if text.lower() == "none":
        return "none"
    if not re.fullmatch(r"[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*", text):
        raise ValueError(f'{quoted(value)} is no einsum of two tensors; write as "gmk,gnk->gmn"')
    try:
        split_einsum(text)
    except ValueError as error:
        raise ValueError(f"in {quoted(value)}, {error}") from None
    return text


def d_tensors(value: object) -> str:
    """From a number to add, "add+multiply", or a list of such words, as `Case.d`."""
    if isinstance(value, list):
        words = value
    elif isinstance(value, str):
        words = [] if value.strip().lower() == "none" else re.split(r"(?<=\w)\s*[+,]", value)
    else:
        words = ["add"] * values.integer(value, 0, _MOST_DS)
    if len(words) > _MOST_DS:
        raise ValueError(f"a contraction has at most {_MOST_DS} D tensors")
    return "+".join(map(_operation, words)) or "none"
