"""Describes a tensor contraction, E[G, M, N] = A[G, M, K] B[G, N, K].

Each of the groups G, M, N and K can have any number of modes (tensor dimensions).
"""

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
"""The sizes of the modes in each group."""

# The order of the groups in A, B and E: first as stored by default, then as (batch, rows, columns).
_DEFAULT_ORDER = ("gmk", "gnk", "gmn")
AS_MATRICES = ("gmk", "gkn", "gmn")


class Contraction(NamedTuple):
    """The modes of a contraction, each named by a letter.

    Modes of size 1 are omitted, because they do not affect any address.
    """

    tensors: tuple[str, ...]
    """The modes of A, B and E, with the fastest-varying mode last."""
    groups: dict[str, str]
    """The modes in each of the groups g, m, n and k, in alphabetical order."""
    sizes: dict[str, int]

    def shape(self, modes: str) -> tuple[int, ...]:
        """Return the sizes of these modes."""
        return tuple(self.sizes[mode] for mode in modes)

    def strides(self, modes: str) -> dict[str, int]:
        """Return the stride of each mode, in elements, in a dense tensor with these modes."""
        return {mode: prod(self.shape(modes[place + 1 :])) for place, mode in enumerate(modes)}

    def permutation(self, tensor: int) -> tuple[tuple[int, int], ...]:
        """Return `Matrix.modes` for tensor 0 (A), 1 (B) or 2 (E)."""
        stored = self.tensors[tensor]
        if stored == "".join(self.groups[group] for group in _DEFAULT_ORDER[tensor]):
            return ()
        steps = self.strides("".join(self.groups[group] for group in AS_MATRICES[tensor]))
        return tuple((self.sizes[mode], steps[mode]) for mode in stored)


def modes_text(sizes: Sizes) -> str:
    """Format mode sizes as a value of `Case.modes`, such as `3;6,20;24;8,18`."""
    return ";".join(",".join(map(str, group)) for group in sizes)


def split_einsum(einsum: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the modes of each tensor and of each group. Raise ValueError for a bad einsum."""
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
    """Return the contraction that `Case.modes` and `Case.einsum` describe.

    Raise ValueError if the two are inconsistent.
    """
    written = [[int(size) for size in group.split(",") if size] for group in modes.split(";")]
    tensors, groups = _default_letters(written) if einsum == "none" else split_einsum(einsum)
    sizes: dict[str, int] = {}
    for (group, letters), given in zip(groups.items(), written, strict=True):
        if len(letters) != len(given) and prod(given) > 1:
            # Never change this text. Manifests store it as a reason for dropping a case.
            raise ValueError(f"the shape and the einsum differ in their number of {group} modes")
        sizes |= {mode: size for mode, size in zip(letters, given, strict=False) if size > 1}

    def without_unit_modes(letters: str) -> str:
        return "".join(mode for mode in letters if mode in sizes)

    return Contraction(
        tuple(map(without_unit_modes, tensors)),
        {g: without_unit_modes(groups[g]) for g in GROUPS},
        sizes,
    )


def _default_letters(sizes: Sequence[Sequence[int]]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Name the modes of a contraction that has no einsum. The result is like `split_einsum`'s."""
    letters = iter(sorted(string.ascii_letters))
    groups = {g: "".join(next(letters) for _ in s) for g, s in zip(GROUPS, sizes, strict=True)}
    return tuple("".join(groups[group] for group in stored) for stored in _DEFAULT_ORDER), groups
