"""The kinds of case, with one object for each.

Other modules ask a `Kind` for its properties, and never compare its name with a string.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from farm.model.axes import AXES, SHORTHANDS, AxisGroup, axes_in
from farm.model.case import Case
from farm.model.invalid_calls import PROBES
from farm.model.number_formats import Format

__all__ = [
    "CONTRACT",
    "CONTRACTION",
    "GEMM",
    "GROUPED",
    "KINDS",
    "SPARSE",
    "SPARSE_KINDS",
    "UNTIMED_KINDS",
    "Kind",
    "kind_names",
    "kind_of",
]


@dataclass(frozen=True, eq=False)
class Kind:
    """The properties of one kind of case, such as a GEMM or a contraction."""

    name: str
    """The value of `kind` in job files, cases and the store."""
    groups: tuple[AxisGroup, ...]
    """The axes that a suite of this kind may set, besides the common ones and the types."""
    own_group: AxisGroup | None = None
    """The axes that define this kind. A backend that supports the kind must implement them."""
    defaults: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values of the keys that a suite omits, where they differ from the defaults of `Case`."""
    extra_keys: tuple[str, ...] = ()
    """Further keys of a suite, which are not axes of `Case`."""
    accepts_dtype: Callable[[Format], bool] = lambda dtype: True
    has_modes: bool = False
    """The shape lists the modes of tensors, instead of m, n and k."""
    has_groups: bool = False
    """The case is several GEMMs that share out one of the sizes."""
    sparse_b: bool = False
    """B has 2:4 sparsity."""
    is_probe: bool = False
    """The case makes one invalid or empty call. It has no time, and no algorithms to sweep."""

    @cached_property
    def job_keys(self) -> frozenset[str]:
        """The keys that a suite of this kind may have for its axes."""
        groups = {AxisGroup.COMMON, AxisGroup.TYPES, *self.groups, self.own_group}
        keys = {axis.set_by or axis.name for axis in AXES if axis.group in groups}
        shorthands = {key for key, axes in SHORTHANDS.items() if keys.issuperset(axes)}
        return frozenset({*keys, *shorthands, *self.extra_keys})

    @property
    def own_axes(self) -> tuple[str, ...]:
        """The names of the axes in `own_group`."""
        return axes_in(self.own_group) if self.own_group else ()


_MATRICES = (AxisGroup.SIZES, AxisGroup.LAYOUT, AxisGroup.LEADING_DIMENSIONS, AxisGroup.SCALARS)
_TIMED = (
    *(AxisGroup.OFFSETS, AxisGroup.EXECUTION, AxisGroup.DETERMINISM),
    *(AxisGroup.SEQUENCE, AxisGroup.LOAD),
)
_BATCHES = (AxisGroup.BATCH, AxisGroup.STRIDES, AxisGroup.GAP)
_QUANTIZED = (
    *(AxisGroup.MIXED_TYPES, AxisGroup.SCALES),
    *(AxisGroup.BLOCK_SCALES, AxisGroup.ACCUMULATION),
)

GEMM = Kind(
    "gemm",
    (
        *(*_MATRICES, *_TIMED, *_BATCHES, *_QUANTIZED, AxisGroup.EPILOGUE, AxisGroup.CALL_FORMS),
        *(AxisGroup.FRAMEWORK, AxisGroup.VIEWS, AxisGroup.INVARIANCE, AxisGroup.SHARING),
    ),
    extra_keys=("passes",),
)
GROUPED = Kind(
    "grouped",
    (
        *(*_MATRICES, *_TIMED, *_QUANTIZED),
        *(AxisGroup.GROUP_STORAGE, AxisGroup.FRAMEWORK, AxisGroup.SHARING),
    ),
    own_group=AxisGroup.GROUPS,
    defaults={"layout": ("row",)},
    accepts_dtype=lambda dtype: dtype.parts == 1,
    has_groups=True,
)
CONTRACTION = Kind(
    "contraction",
    (*_TIMED, AxisGroup.FRAMEWORK),
    own_group=AxisGroup.CONTRACTION,
    defaults={"layout": ("row",), "transpose": ("NT",), "d": ("add",)},
    accepts_dtype=lambda dtype: dtype.size > 1,
    has_modes=True,
)
SPARSE = Kind(
    "sparse",
    (*_MATRICES, *_TIMED, AxisGroup.MIXED_TYPES),
    defaults={"layout": ("row",), "dtype": ("f16",)},
    accepts_dtype=lambda dtype: dtype.parts == 1,
    sparse_b=True,
)
# Tests the API contract: how a library answers an invalid or empty call.
CONTRACT = Kind(
    "contract",
    (*_MATRICES, AxisGroup.BATCH),
    own_group=AxisGroup.PROBE,
    defaults={"shape": ((16, 32, 64),), "beta": (0.5,), "probe": tuple(PROBES)},
    is_probe=True,
)

KINDS = {kind.name: kind for kind in (GEMM, GROUPED, CONTRACTION, SPARSE, CONTRACT)}


def kind_of(case: Case) -> Kind:
    """Return the object that describes the case's kind."""
    return KINDS[case.kind]


def kind_names(*kinds: Kind) -> frozenset[str]:
    """Return the names of these kinds, as `Backend.kinds` lists them."""
    return frozenset(kind.name for kind in kinds)


# For filtering the `kind` column of stored rows.
UNTIMED_KINDS = tuple(name for name, kind in KINDS.items() if kind.is_probe)
SPARSE_KINDS = tuple(name for name, kind in KINDS.items() if kind.sparse_b)
