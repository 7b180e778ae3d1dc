"""Defines `Case`, the complete description of one library call."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from farm.model.epilogues import EPILOGUES
from farm.model.groups import group_sizes
from farm.model.number_formats import FORMATS, USUAL_COMPUTE, USUAL_OUTPUT, pack_scalar

__all__ = [
    "ALGO_KEYS",
    "BURST",
    "DEFAULT_WORKSPACE",
    "EVERY_ALGO",
    "MAX_EARLIER_CALLS",
    "PACKED",
    "SUSTAINED",
    "Case",
    "Entry",
    "per_case",
    "row_major_operands",
    "sequence_text",
    "tight_dimensions",
]

DEFAULT_WORKSPACE = 32 << 20

# The values of `load`.
BURST, SUSTAINED = "burst", "sustained"

# As a batch stride, this means that the matrices follow one another, `gap` elements apart.
PACKED = -1

# The value of `algo` that asks for a sweep.
EVERY_ALGO = "all"

# The keys of an `algo` that is a configuration. They are cuBLASLt's algorithm attributes.
ALGO_KEYS = (
    *("id", "tile", "stages", "split_k", "reduction"),
    *("swizzle", "custom", "inner", "cluster"),
)

# A measuring process remembers this many calls, and `after` can list as many.
MAX_EARLIER_CALLS = 1024

# The number of leading fields of `Case` that have no fixed default.
_REQUIRED_FIELDS = 10

# With 64 bits, the chance of a collision in the largest allowed job is below one in a million.
_ID_BYTES = 8

# A name lists the shapes of at most this many earlier calls.
_NAMED_CALLS = 3

per_case = lru_cache(1024)
"""Caches what each pass and replicate of a case needs again. It has room for a few chunks."""


def row_major_operands(transpose: str, layout: str) -> tuple[bool, bool, bool]:
    """Return whether op(A), op(B) and C each have their rows contiguous in memory."""
    by_rows = layout == "row"
    return by_rows == (transpose[0] == "N"), by_rows == (transpose[1] == "N"), by_rows


def tight_dimensions(m: int, n: int, k: int, transpose: str, layout: str) -> tuple[int, int, int]:
    """Return the smallest valid lda, ldb and ldc."""
    a_by_rows, b_by_rows, c_by_rows = row_major_operands(transpose, layout)
    return k if a_by_rows else m, n if b_by_rows else k, n if c_by_rows else m


class Case(NamedTuple):
    """One library call, with a value for every axis.

    The simplest case is a GEMM, C = alpha op(A) op(B) + beta C, where op(A) is m x k, op(B) is k x
    n and C is m x n. docs/jobs.md and docs/operations.md list the values of each axis.

    A new axis needs a field at the end of this class and a row in farm/model/axes.py. Its default
    must describe the cases that exist without it. Never change a default: an id hashes only the
    values that differ from the defaults, which keeps ids stable when axes are added.

    This is a tuple instead of a dataclass because a plan builds and hashes millions of cases.
    """

    backend: str
    dtype: str
    """The type of A and B, as a key of `farm.model.number_formats.FORMATS`."""
    out_dtype: str
    """The type of C."""
    compute: str
    """The compute type, such as `f32` or `tf32`."""
    m: int
    n: int
    k: int
    lda: int
    """The leading dimension of A. It is in elements, as are offsets, strides and `gap`."""
    ldb: int
    ldc: int
    transpose: str = "NN"
    """One letter for A and one for B: N (as stored), T (transposed) or C (conjugate transposed)."""
    layout: str = "col"
    """`col` for column-major storage, or `row` for row-major storage."""
    alpha: float = 1.0
    beta: float = 0.0
    offset_a: int = 0
    """The distance from an aligned address to the first element of A."""
    offset_b: int = 0
    offset_c: int = 0
    workspace: int = DEFAULT_WORKSPACE
    """The size of the library's scratch memory, in bytes."""
    init: str = "normal"
    """The data that is timed, such as `normal` or `zeros`. The oracle uses its own data."""
    kind: str = "gemm"
    """A key of `farm.model.kinds.KINDS`."""
    batch: int = 1
    batch_mode: str = "strided"
    """`strided`, or `pointers` for an array of pointers to separately placed matrices."""
    stride_a: int = PACKED
    """The distance between consecutive A matrices of a batch. With 0, the batch shares one A."""
    stride_b: int = PACKED
    stride_c: int = PACKED
    gap: int = 0
    """The unused space between the matrices of a batch whose stride is `PACKED`."""
    pointer_mode: str = "host"
    """Where alpha and beta are stored: `host` or `device`."""
    alpha_imag: float = 0.0
    beta_imag: float = 0.0
    b_dtype: str = "same"
    """The type of B, if it differs from `dtype`. `type_of_b` always gives the actual type."""
    scale_a: float = 1.0
    """An 8-bit float case computes scale_d * epilogue(alpha * scale_a * scale_b * A B + beta C)."""
    scale_b: float = 1.0
    scale_d: float = 1.0
    epilogue: str = "none"
    """A key of `farm.model.epilogues.EPILOGUES`, such as `bias_gelu`."""
    algo: str = "default"
    """`default`, `all`, the index of an instance, or a configuration such as `id=66 tile=23`."""
    modes: str = "none"
    """The mode sizes of a contraction, as `G;M;N;K` with commas inside each group."""
    einsum: str = "none"
    """The order of a contraction's modes, such as `gakbl,gclk->gacb`."""
    d: str = "none"
    """How each D tensor of a contraction is applied to the result, such as `add+multiply`."""
    probe: str = "none"
    """The invalid or empty call that a contract case makes."""
    api: str = "auto"
    """The PyTorch function, such as `linear`. With `auto`, the backend picks one that fits."""
    compile: str = "off"
    """`off`, or the mode of `torch.compile`: `default` or `max-autotune`."""
    out: bool = True
    """Whether the call writes into C. Otherwise it returns a new tensor."""
    view_a: str = "dense"
    """`dense`, `step` for every second element of each line, or `batch_innermost`."""
    view_b: str = "dense"
    view_c: str = "dense"
    deterministic: bool = True
    """Whether the same operands must always give the same output bits."""
    scaling: str = "tensor"
    """`tensor`, or a key of `farm.model.scaling.SCALINGS`. The scales are then extra operands."""
    scale_group: int = 128
    """For the scaling `group`, the number of weights along k that share a scale."""
    offset_scale_a: int = 0
    offset_scale_b: int = 0
    fast_accum: bool = False
    """Whether sums of 8-bit floats may stay in the matrix units' short accumulator for all of k."""
    groups: int = 1
    """The number of groups of a grouped case."""
    routing: str = "none"
    """Without `group_sizes`, how the ragged size is divided: `even`, `random` or `skewed`."""
    group_sizes: str = "none"
    """The given sizes of the groups, such as `7,0,20`. `sizes_of_groups` always has the sizes."""
    ragged: str = "m"
    """The size that the groups share out: `m`, `n` or `k`."""
    group_layout: str = "packed"
    """`packed`, `padded` for groups that start at aligned rows, or `masked` for a batch of
    matrices of which only the first rows are used."""
    strided_call: bool = False
    """Whether a batch of one is passed to the strided-batched call."""
    c_input: str = "in_place"
    """What beta multiplies: C itself (`in_place`), a `separate` matrix, or a `broadcast` line."""
    offset_bias: int = 0
    invariant: str = "none"
    """`m` or `n`, to check that a row or column of C gets the same bits whatever that size is."""
    sm_count: int = 0
    """The number of SMs that the library is told to plan for, or 0 for all."""
    concurrent: bool = False
    """Whether a second GEMM runs at the same time, on another stream or thread."""
    after: str = "none"
    """The calls that a new process makes before this one, as `sequence_text` writes them."""
    load: str = BURST
    """`burst` times a few calls at the full clock speed. `sustained` times continuous calls."""

    def departures(self) -> dict[str, object]:
        """Return the optional axes that differ from their defaults, with their values."""
        _, dtype, output, compute, m, n, k, lda, ldb, ldc = self[:10]
        tight = tight_dimensions(m, n, k, self.transpose, self.layout)
        usual = (USUAL_OUTPUT[dtype], USUAL_COMPUTE[dtype], *tight)
        axes = ("out_dtype", "compute", "lda", "ldb", "ldc")
        values = zip(axes, (output, compute, lda, ldb, ldc), usual, strict=True)
        found = {axis: value for axis, value, default in values if value != default}
        return found | _non_default_axes(self[_REQUIRED_FIELDS:])

    @property
    def scalars(self) -> tuple[complex, complex]:
        """Alpha and beta. Each is a float unless it has an imaginary part."""
        return (
            complex(self.alpha, self.alpha_imag) if self.alpha_imag else self.alpha,
            complex(self.beta, self.beta_imag) if self.beta_imag else self.beta,
        )

    def packed_scalars(self) -> list[tuple[bytes, complex]]:
        """Return alpha and beta as the library receives them, each as (bytes, rounded value)."""
        parts = FORMATS[self.dtype].parts
        return [pack_scalar(each, self.scalar_compute, parts) for each in self.scalars]

    @property
    def scalar_compute(self) -> str:
        """The compute type of alpha and beta. An i8 output is scaled in f32."""
        return "f32" if self.out_dtype == "i8" else self.compute

    @property
    def reads_inputs(self) -> bool:
        """Whether the call reads A and B, which it must not do if alpha is 0."""
        return bool(self.alpha or self.alpha_imag)

    @property
    def reads_output(self) -> bool:
        """Whether the call reads C, which it must not do if beta is 0."""
        return bool(self.beta or self.beta_imag)

    @property
    def type_of_b(self) -> str:
        return self.dtype if self.b_dtype == "same" else self.b_dtype

    @property
    def weight_only(self) -> bool:
        """Whether only B is quantized, and A has a 16-bit float type."""
        return self.b_dtype != "same" and FORMATS[self.dtype].size == 2

    @property
    def has_block_scales(self) -> bool:
        """Whether the scales are matrices, as they are for any scaling but `tensor`."""
        return self.scaling != "tensor"

    @property
    def sizes_of_groups(self) -> tuple[int, ...]:
        """Each group's share of the ragged size. It is empty unless the case is grouped."""
        if self.routing == self.group_sizes == "none":
            return ()
        return group_sizes(getattr(self, self.ragged), self.groups, self.routing, self.group_sizes)

    @property
    def has_bias(self) -> bool:
        return self.epilogue.startswith("bias")

    @property
    def has_views(self) -> bool:
        return not self.view_a == self.view_b == self.view_c == "dense"

    @property
    def activation(self) -> str:
        """The activation function of the epilogue, such as `relu`, `dgelu` or `none`."""
        return EPILOGUES[self.epilogue].activation

    @property
    def d_operations(self) -> list[str]:
        """The operation for each D tensor, in order: `add` or `multiply`."""
        return [] if self.d == "none" else self.d.split("+")

    @property
    def earlier_calls(self) -> list["Case"]:
        """The cases in `after`, in order."""
        calls = () if self.after == "none" else json.loads(self.after)
        return [Case(self.backend, **axes) for axes in calls]

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def id(self) -> str:
        """A hash of the backend, the type, the shape and the axes that are not at their default."""
        return self.id_and_name()[0]

    @property
    def name(self) -> str:
        """A readable name, such as `f16-TN-16x32x64-beta=0.5-cublas`."""
        return self.id_and_name()[1]

    def id_and_name(self) -> tuple[str, str]:
        """Return the id and the name, which is faster than computing each separately."""
        shape = self.shape
        axes = {axis: f"{axis}={value}" for axis, value in self.departures().items()}
        text = ",".join([self.backend, self.dtype, shape, *map(axes.__getitem__, sorted(axes))])
        axes.pop("transpose", None)
        if "after" in axes:
            shapes = [each.shape for each in self.earlier_calls]
            few = len(shapes) <= _NAMED_CALLS
            axes["after"] = f"after={'+'.join(shapes) if few else f'{len(shapes)}_calls'}"
        name = "-".join([self.dtype, self.transpose, shape, *axes.values(), self.backend])
        return hashlib.blake2b(text.encode(), digest_size=_ID_BYTES).hexdigest(), name

    @property
    def flops(self) -> int:
        """The number of real operations in one call. A sparse case counts as a dense one."""
        per_term = 2 * FORMATS[self.dtype].parts ** 2
        return per_term * self.batch * self.m * self.n * self.k if self.reads_inputs else 0

    @property
    def traffic(self) -> int:
        """The minimum bytes that one call reads and writes. A sparse B counts as dense."""
        a, b = FORMATS[self.dtype], FORMATS[self.type_of_b]
        in_a, in_b, in_c = self._members_used()
        inputs = in_a * self.m * self.k * a.size // a.packing
        inputs += in_b * self.k * self.n * b.size // b.packing
        outputs = (1 + self.reads_output + len(self.d_operations)) * in_c * self.m * self.n
        return inputs * self.reads_inputs + outputs * FORMATS[self.out_dtype].size

    def _members_used(self) -> tuple[int, int, int]:
        """Return how many different matrices of A, of B and of C one call uses."""
        if not (sizes := self.sizes_of_groups):
            batch = self.batch
            return batch if self.stride_a else 1, batch if self.stride_b else 1, batch
        used = len(sizes) - sizes.count(0)
        return {"m": (1, used, 1), "n": (used, 1, 1), "k": (1, 1, len(sizes))}[self.ragged]


def sequence_text(calls: Iterable[Case]) -> str:
    """Return the value of `after` for these calls: a JSON list with the axes of each.

    It omits the backend, because the calls use that of the case that follows them.
    """
    required = Case._fields[1:_REQUIRED_FIELDS]
    axes = [
        {axis: getattr(each, axis) for axis in required}
        | _non_default_axes(each[_REQUIRED_FIELDS:])
        for each in calls
    ]
    return json.dumps(axes, separators=(",", ":")) if axes else "none"


# The cases of a plan have few distinct combinations of the optional axes.
@lru_cache(1 << 12)
def _non_default_axes(optional: tuple[Any, ...]) -> dict[str, object]:
    pairs = zip(Case._field_defaults.items(), optional, strict=True)
    # The cache takes 1, 1.0 and True for the same key, so they must give the same result.
    return {axis: type(default)(value) for (axis, default), value in pairs if value != default}


class Entry(NamedTuple):
    """A case in a plan, with the suite that it belongs to."""

    suite: str
    case: Case
    weight: float = 1.0
    """The weight of the case in its suite's mean."""
