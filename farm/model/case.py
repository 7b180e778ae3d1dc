"""A case: one fully resolved GEMM call, C = alpha op(A) op(B) + beta C."""

import hashlib
from typing import NamedTuple

from farm.model.formats import FORMATS, USUAL_COMPUTE

__all__ = ["DEFAULT_WORKSPACE", "Case", "Entry", "row_major_operands", "tight_dimensions"]

DEFAULT_WORKSPACE = 32 << 20

# 64 bits: in the largest job allowed, a collision has odds under one in a million.
_ID_BYTES = 8


def row_major_operands(transpose: str, layout: str) -> tuple[bool, bool, bool]:
    """For op(A), op(B) and C: whether the elements of a row lie side by side in memory."""
    by_rows = layout == "row"
    return by_rows == (transpose[0] == "N"), by_rows == (transpose[1] == "N"), by_rows


def tight_dimensions(m: int, n: int, k: int, transpose: str, layout: str) -> tuple[int, int, int]:
    """The smallest valid lda, ldb and ldc."""
    a_by_rows, b_by_rows, c_by_rows = row_major_operands(transpose, layout)
    return k if a_by_rows else m, n if b_by_rows else k, n if c_by_rows else m


class Case(NamedTuple):
    """The defaults are frozen: an id hashes only what differs from them, so it outlives new axes.

    A tuple rather than a dataclass, because a plan builds and hashes millions.
    """

    backend: str
    dtype: str
    out_dtype: str
    compute: str
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    transpose: str = "NN"
    layout: str = "col"
    alpha: float = 1.0
    beta: float = 0.0
    offset_a: int = 0
    offset_b: int = 0
    offset_c: int = 0
    workspace: int = DEFAULT_WORKSPACE
    init: str = "normal"
    kind: str = "gemm"
    batch: int = 1

    def departures(self) -> dict[str, object]:
        """The optional axes that differ from their defaults."""
        tight = tight_dimensions(self.m, self.n, self.k, self.transpose, self.layout)
        plain = (self.backend, self.dtype, self.dtype, USUAL_COMPUTE[self.dtype])
        defaults = (*plain, self.m, self.n, self.k, *tight, *self._field_defaults.values())
        return {
            axis: value
            for axis, value, default in zip(self._fields, self, defaults, strict=True)
            if value != default
        }

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def id(self) -> str:
        return self.id_and_name()[0]

    @property
    def name(self) -> str:
        """For people, such as `f16-TN-16x32x64-beta=0.5-cublas`."""
        return self.id_and_name()[1]

    def id_and_name(self) -> tuple[str, str]:
        """Both for the price of one."""
        shape = self.shape
        axes = {axis: f"{axis}={value}" for axis, value in self.departures().items()}
        text = ",".join([self.backend, self.dtype, shape, *map(axes.__getitem__, sorted(axes))])
        axes.pop("transpose", None)
        name = "-".join([self.dtype, self.transpose, shape, *axes.values(), self.backend])
        return hashlib.blake2b(text.encode(), digest_size=_ID_BYTES).hexdigest(), name

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k if self.alpha else 0

    @property
    def traffic(self) -> int:
        """The fewest bytes that one call reads and writes."""
        inputs = (self.m + self.n) * self.k * FORMATS[self.dtype].size if self.alpha else 0
        return inputs + self.m * self.n * FORMATS[self.out_dtype].size * (2 if self.beta else 1)


class Entry(NamedTuple):
    """A case's place in a plan."""

    suite: str
    case: Case
    weight: float = 1.0
    """Its share in the suite's mean."""
