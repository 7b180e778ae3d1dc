"""Parses the values that only contractions use. Each parser raises ValueError on bad input."""

import re
from math import prod

from farm.model.contraction import GROUPS, modes_text, split_einsum
from farm.model.text import quoted, unknown
from farm.spec import values

__all__ = ["d_tensors", "einsum", "is_modes", "modes"]

# An einsum names each mode with a letter, and there are 52 letters.
_MAX_MODES = 52
# The limit on the modes larger than 1 in one tensor. A CuPy array cannot have more dimensions.
_MAX_DIMENSIONS = 25
# With more D tensors, the results of the exact pass would not be exactly representable.
_MAX_D_TENSORS = 32

_operation = values.choice("operation", {"add": ("+",), "multiply": ("mul", "*")})


def is_modes(value: object) -> bool:
    """Return whether a value of `shape` is written as the modes of a contraction."""
    return isinstance(value, dict) or (isinstance(value, str) and ";" in value)


def modes(value: object) -> str:
    """Parse a contraction's shape, and return it in the form of `Case.modes`.

    The shape is written `{ g = [2], m = [4, 8], n = 16, k = [32] }` or "2; 4,8; 16; 32".
    """
    if isinstance(value, dict):
        table = {key.lower(): sizes for key, sizes in value.items()}
        if unknown_groups := [key for key in table if key not in tuple(GROUPS)]:
            raise ValueError(unknown("group", unknown_groups[0], GROUPS))
        if missing := [group for group in "mnk" if group not in table]:
            raise ValueError(f"{quoted(value)} is missing the group {missing[0]}")
        written = [table.get(group, 1) for group in GROUPS]
    else:
        groups = re.sub(r"[\s()]", "", str(value)).split(";")
        if len(groups) != 4 or not all(re.fullmatch(r"\d{1,30}(,\d{1,30})*", g) for g in groups):
            raise ValueError(
                f'{quoted(value)} is not a shape; write "G; M; N; K", such as "2; 4,8; 8; 32"'
            )
        written = [[int(size) for size in group.split(",")] for group in groups]
    lists = (each if isinstance(each, list) else [each] for each in written)
    g, m, n, k = sizes = tuple(tuple(map(values.integer, each)) or (1,) for each in lists)
    if max(map(prod, sizes)) > values.LARGEST_DIMENSION:
        raise ValueError(
            f"in {quoted(value)}, a group has more than {values.LARGEST_DIMENSION:,} elements"
        )
    dimensions = max(sum(size > 1 for size in each) for each in (g + m + k, g + n + k, g + m + n))
    if sum(map(len, sizes)) > _MAX_MODES or dimensions > _MAX_DIMENSIONS:
        raise ValueError(
            f"a contraction may have at most {_MAX_MODES} modes, and each tensor at most "
            f"{_MAX_DIMENSIONS} modes that are larger than 1"
        )
    return modes_text(sizes)


def einsum(value: object) -> str:
    """Parse an einsum of two tensors, such as "gmk,gnk->gmn", or "none"."""
    text = re.sub(r"\s", "", str(value))
    if text.lower() == "none":
        return "none"
    if not re.fullmatch(r"[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*", text):
        raise ValueError(
            f'{quoted(value)} is not an einsum of two tensors; write one such as "gmk,gnk->gmn"'
        )
    try:
        split_einsum(text)
    except ValueError as error:
        raise ValueError(f"in {quoted(value)}, {error}") from None
    return text


def d_tensors(value: object) -> str:
    """Parse the operations on a contraction's D tensors, and return them in the form of `Case.d`.

    The value is the number of tensors to add, text such as "add+multiply", or a list of operations.
    """
    if isinstance(value, list):
        words = value
    elif isinstance(value, str):
        words = [] if value.strip().lower() == "none" else re.split(r"(?<=\w)\s*[+,]", value)
    else:
        words = ["add"] * values.integer(value, 0, _MAX_D_TENSORS)
    if len(words) > _MAX_D_TENSORS:
        raise ValueError(f"a contraction may have at most {_MAX_D_TENSORS} D tensors")
    return "+".join(map(_operation, words)) or "none"
