"""A tensor contraction, E[G, M, N] = A[G, M, K] B[G, N, K], with any number of modes a group."""

import string
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

__all__ = [
    "AS_MATRICES",
    "GROUPS",
    "Contraction",
    "Sizes",
    "contraction_of",
    "modes_text",
    "split_einsum",
]

GROUPS = "gmnk"

Sizes = tuple[tuple[int, ...], ...]
"""Those of the modes of each group."""

# The groups of A, B and E: as they are stored by default, and as batch, rows and columns.
_STORED = ("gmk", "gnk", "gmn")
AS_MATRICES = ("gmk", "gkn", "gmn")


class Contraction(NamedTuple):
    """A mode is a letter. Those of size 1 are left out, as they change no address."""

    tensors: tuple[str, ...]
    """The modes of A, B and E, the fastest last."""
    groups: dict[str, str]
    """The modes of g, m, n and k, in alphabetical order."""
    sizes: dict[str, int]

    def shape(self, modes: str) -> tuple[int, ...]:
        return tuple(self.sizes[mode] for mode in modes)

    def strides(self, modes: str) -> dict[str, int]:
        """In elements, of a dense tensor with these modes."""
        return {mode: prod(self.shape(modes[place + 1 :])) for place, mode in enumerate(modes)}

    def permutation(self, tensor: int) -> tuple[tuple[int, int], ...]:
        """The `Matrix.modes` of A, B or E."""
        stored = self.tensors[tensor]
        if stored == "".join(self.groups[group] for group in _STORED[tensor]):
            return ()
        steps = self.strides("".join(self.groups[group] for group in AS_MATRICES[tensor]))
        return tuple((self.sizes[mode], steps[mode]) for mode in stored)


def modes_text(sizes: Sizes) -> str:
    return ";".join(",".join(map(str, group)) for group in sizes)


def split_einsum(einsum: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The modes of each tensor and of each group. Raises ValueError."""
    a, b, e = tensors = tuple(einsum.replace("->", ",").split(","))
    groups = dict.fromkeys(GROUPS, "")
    for mode in sorted({*a, *b, *e}):
        counts = a.count(mode), b.count(mode), e.count(mode)
        group = {(1, 1, 1): "g", (1, 0, 1): "m", (0, 1, 1): "n", (1, 1, 0): "k"}.get(counts)
        if group is None:
            raise ValueError(f"{mode} must be in two or three of the tensors, and once in each")
        groups[group] += mode
    return tensors, groups


@lru_cache(1 << 12)
def contraction_of(modes: str, einsum: str) -> Contraction:
    """From a case's fields. Raises ValueError if the two do not fit."""
    written = [[int(size) for size in group.split(",") if size] for group in modes.split(";")]
    tensors, groups = _lettered(written) if einsum == "none" else split_einsum(einsum)
    sizes: dict[str, int] = {}
    for (group, letters), given in zip(groups.items(), written, strict=True):
        if len(letters) != len(given) and prod(given) > 1:
            raise ValueError(f"the shape and the einsum differ in their number of {group} modes")
        sizes |= {mode: size for mode, size in zip(letters, given, strict=False) if size > 1}

    def kept(letters: str) -> str:
        return "".join(mode for mode in letters if mode in sizes)

    return Contraction(tuple(map(kept, tensors)), {g: kept(groups[g]) for g in GROUPS}, sizes)


def _lettered(sizes: Sequence[Sequence[int]]) -> tuple[tuple[str, ...], dict[str, str]]:
    letters = iter(sorted(string.ascii_letters))
    groups = {g: "".join(next(letters) for _ in s) for g, s in zip(GROUPS, sizes, strict=True)}
    return tuple("".join(groups[group] for group in stored) for stored in _STORED), groups
