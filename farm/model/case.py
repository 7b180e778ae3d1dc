"""A case: one fully resolved call. The plainest is a GEMM, C = alpha op(A) op(B) + beta C."""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

from farm.model.formats import FORMATS, USUAL_COMPUTE, USUAL_OUTPUT, pack_scalar

__all__ = [
    "ALGO_WORDS",
    "DEFAULT_WORKSPACE",
    "EVERY_ALGO",
    "PACKED",
    "Case",
    "Entry",
    "row_major_operands",
    "tight_dimensions",
]

DEFAULT_WORKSPACE = 32 << 20


# The stride of a batch whose matrices follow one another, `gap` elements apart.
PACKED = -1

EVERY_ALGO = "all"
# Those of an `algo` that is a configuration: cuBLASLt's attributes of an algorithm.
ALGO_WORDS = (
    *("id", "tile", "stages", "split_k", "reduction"),
    *("swizzle", "custom", "inner", "cluster"),
)

# Case's fields up to here have no fixed default.
_REQUIRED = 10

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
    batch_mode: str = "strided"
    stride_a: int = PACKED
    stride_b: int = PACKED
    stride_c: int = PACKED
    gap: int = 0
    pointer_mode: str = "host"
    alpha_imag: float = 0.0
    beta_imag: float = 0.0
    b_dtype: str = "same"
    scale_a: float = 1.0
    scale_b: float = 1.0
    scale_d: float = 1.0
    epilogue: str = "none"
    algo: str = "default"
    """Or `all`, the index of an instance, or a configuration such as `id=66 tile=23`."""
    modes: str = "none"
    """A contraction's sizes, as `G;M;N;K` with commas within each."""
    einsum: str = "none"
    d: str = "none"
    """What is done with each D tensor of a contraction, as `add+multiply`."""
    probe: str = "none"
    """The call that a contract case makes."""

    def departures(self) -> dict[str, object]:
        """The optional axes that differ from their defaults."""
        _, dtype, output, compute, m, n, k, lda, ldb, ldc = self[:10]
        tight = tight_dimensions(m, n, k, self.transpose, self.layout)
        usual = (USUAL_OUTPUT[dtype], USUAL_COMPUTE[dtype], *tight)
        axes = ("out_dtype", "compute", "lda", "ldb", "ldc")
        values = zip(axes, (output, compute, lda, ldb, ldc), usual, strict=True)
        found = {axis: value for axis, value, default in values if value != default}
        return found | _departures(self[_REQUIRED:])

    @property
    def scalars(self) -> tuple[complex, complex]:
        """Alpha and beta. They are floats unless they have an imaginary part."""
        return (
            complex(self.alpha, self.alpha_imag) if self.alpha_imag else self.alpha,
            complex(self.beta, self.beta_imag) if self.beta_imag else self.beta,
        )

    def packed_scalars(self) -> list[tuple[bytes, complex]]:
        return [pack_scalar(each, self.compute, FORMATS[self.dtype].parts) for each in self.scalars]

    @property
    def reads_inputs(self) -> bool:
        return bool(self.alpha or self.alpha_imag)

    @property
    def reads_output(self) -> bool:
        return bool(self.beta or self.beta_imag)

    @property
    def type_of_b(self) -> str:
        return self.dtype if self.b_dtype == "same" else self.b_dtype

    @property
    def has_bias(self) -> bool:
        return self.epilogue.startswith("bias")

    @property
    def activation(self) -> str:
        """`relu`, `gelu` or `none`."""
        return self.epilogue.removeprefix("bias").removeprefix("_") or "none"

    @property
    def d_operations(self) -> list[str]:
        return [] if self.d == "none" else self.d.split("+")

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
        """Real operations. A sparse case counts those of the dense product."""
        each = 2 * FORMATS[self.dtype].parts ** 2
        return each * self.batch * self.m * self.n * self.k if self.reads_inputs else 0

    @property
    def traffic(self) -> int:
        """The fewest bytes that one call reads and writes, with a sparse B counted as dense."""
        rows = self.m * (self.batch if self.stride_a else 1)
        cols = self.n * (self.batch if self.stride_b else 1)
        inputs = (rows + cols) * self.k * FORMATS[self.dtype].size if self.reads_inputs else 0
        outputs = 1 + self.reads_output + len(self.d_operations)
        return inputs + outputs * self.batch * self.m * self.n * FORMATS[self.out_dtype].size


# The cases of a plan share few values of these.
@lru_cache(1 << 12)
def _departures(optional: tuple[Any, ...]) -> dict[str, object]:
    pairs = zip(Case._field_defaults.items(), optional, strict=True)
    return {axis: value for (axis, default), value in pairs if value != default}


class Entry(NamedTuple):
    """A case's place in a plan."""

    suite: str
    case: Case
    weight: float = 1.0
    """Its share in the suite's mean."""
