"""The table of axes, with one row for each field of `Case`.

Code that needs a list of axes derives it from this table, so that it cannot miss a new axis.
docs/architecture.md lists the steps for adding one.
"""

from enum import Enum, auto
from typing import NamedTuple

__all__ = [
    "AXES",
    "LEADING_DIMENSIONS",
    "OFFSETS",
    "PADS",
    "SCALES",
    "SHORTHANDS",
    "SIZES",
    "STRIDES",
    "TYPES",
    "VIEWS",
    "Axis",
    "AxisGroup",
    "Effect",
    "axes_in",
    "axes_with",
]


class AxisGroup(Enum):
    """Related axes. A kind of case accepts or rejects a group as a whole."""

    COMMON = auto()
    TYPES = auto()
    MIXED_TYPES = auto()
    SIZES = auto()
    LAYOUT = auto()
    LEADING_DIMENSIONS = auto()
    SCALARS = auto()
    OFFSETS = auto()
    EXECUTION = auto()
    BATCH = auto()
    STRIDES = auto()
    GAP = auto()
    SCALES = auto()
    EPILOGUE = auto()
    CONTRACTION = auto()
    PROBE = auto()
    FRAMEWORK = auto()
    VIEWS = auto()
    DETERMINISM = auto()
    BLOCK_SCALES = auto()
    ACCUMULATION = auto()
    GROUPS = auto()
    GROUP_STORAGE = auto()
    CALL_FORMS = auto()
    INVARIANCE = auto()
    SHARING = auto()
    SEQUENCE = auto()
    LOAD = auto()


class Effect(Enum):
    """What changes when the value of an axis changes."""

    RESULT = auto()
    """The operands or the correct result. Output bits are compared only if these axes agree."""
    VARIANT = auto()
    """How the library is asked for the same result. Variants are shown side by side."""
    CONDITIONS = auto()
    """The conditions of the call, such as alignment or precision. The correct result is equal."""


class Axis(NamedTuple):
    """One row of the table: an axis, its group, and the effect of changing its value."""

    name: str
    group: AxisGroup
    effect: Effect
    set_by: str | None = None
    """The job key that sets this axis, if the axis has no key of its own."""
    descriptive: bool = True
    """Whether a finding may use it to describe a set of cases, as in "batch = 8". It is false for
    an axis whose value mostly follows from the shape or from another axis."""


_G, _E = AxisGroup, Effect

# A finding names axes in this order.
AXES = (
    Axis("dtype", _G.TYPES, _E.RESULT),
    Axis("transpose", _G.LAYOUT, _E.CONDITIONS),
    Axis("m", _G.SIZES, _E.RESULT),
    Axis("n", _G.SIZES, _E.RESULT),
    Axis("k", _G.SIZES, _E.RESULT),
    Axis("backend", _G.COMMON, _E.VARIANT),
    Axis("out_dtype", _G.TYPES, _E.RESULT),
    Axis("compute", _G.TYPES, _E.CONDITIONS),
    Axis("layout", _G.LAYOUT, _E.VARIANT),
    Axis("lda", _G.LEADING_DIMENSIONS, _E.CONDITIONS, descriptive=False),
    Axis("ldb", _G.LEADING_DIMENSIONS, _E.CONDITIONS, descriptive=False),
    Axis("ldc", _G.LEADING_DIMENSIONS, _E.CONDITIONS, descriptive=False),
    Axis("alpha", _G.SCALARS, _E.RESULT),
    Axis("beta", _G.SCALARS, _E.RESULT),
    Axis("alpha_imag", _G.SCALARS, _E.RESULT, set_by="alpha", descriptive=False),
    Axis("beta_imag", _G.SCALARS, _E.RESULT, set_by="beta", descriptive=False),
    Axis("workspace", _G.EXECUTION, _E.CONDITIONS),
    # It chooses the data that is timed. The oracle always uses its own data.
    Axis("init", _G.EXECUTION, _E.CONDITIONS),
    Axis("offset_a", _G.OFFSETS, _E.CONDITIONS),
    Axis("offset_b", _G.OFFSETS, _E.CONDITIONS),
    Axis("offset_c", _G.OFFSETS, _E.CONDITIONS),
    Axis("kind", _G.COMMON, _E.RESULT),
    Axis("batch", _G.BATCH, _E.RESULT),
    Axis("batch_mode", _G.BATCH, _E.VARIANT),
    # A stride of 0 makes the whole batch share one matrix, which changes the operands.
    Axis("stride_a", _G.STRIDES, _E.RESULT, descriptive=False),
    Axis("stride_b", _G.STRIDES, _E.RESULT, descriptive=False),
    Axis("stride_c", _G.STRIDES, _E.CONDITIONS, descriptive=False),
    Axis("gap", _G.GAP, _E.CONDITIONS),
    Axis("pointer_mode", _G.BATCH, _E.VARIANT),
    Axis("b_dtype", _G.MIXED_TYPES, _E.RESULT),
    Axis("scale_a", _G.SCALES, _E.RESULT),
    Axis("scale_b", _G.SCALES, _E.RESULT),
    Axis("scale_d", _G.SCALES, _E.RESULT),
    Axis("epilogue", _G.EPILOGUE, _E.RESULT),
    Axis("algo", _G.EXECUTION, _E.VARIANT),
    Axis("modes", _G.CONTRACTION, _E.CONDITIONS, set_by="shape", descriptive=False),
    Axis("einsum", _G.CONTRACTION, _E.VARIANT),
    Axis("d", _G.CONTRACTION, _E.RESULT),
    Axis("probe", _G.PROBE, _E.RESULT),
    Axis("api", _G.FRAMEWORK, _E.VARIANT),
    Axis("compile", _G.FRAMEWORK, _E.VARIANT),
    Axis("out", _G.FRAMEWORK, _E.VARIANT),
    Axis("view_a", _G.VIEWS, _E.CONDITIONS),
    Axis("view_b", _G.VIEWS, _E.CONDITIONS),
    Axis("view_c", _G.VIEWS, _E.CONDITIONS),
    # A case that is not deterministic has no output bits to compare.
    Axis("deterministic", _G.DETERMINISM, _E.RESULT),
    Axis("scaling", _G.BLOCK_SCALES, _E.RESULT),
    Axis("scale_group", _G.BLOCK_SCALES, _E.RESULT),
    Axis("offset_scale_a", _G.BLOCK_SCALES, _E.CONDITIONS),
    Axis("offset_scale_b", _G.BLOCK_SCALES, _E.CONDITIONS),
    Axis("fast_accum", _G.ACCUMULATION, _E.CONDITIONS),
    Axis("groups", _G.GROUPS, _E.RESULT),
    Axis("routing", _G.GROUPS, _E.RESULT),
    Axis("group_sizes", _G.GROUPS, _E.RESULT, descriptive=False),
    Axis("ragged", _G.GROUP_STORAGE, _E.RESULT),
    # An operand's values depend on the rows in which they are stored.
    Axis("group_layout", _G.GROUP_STORAGE, _E.RESULT),
    Axis("strided_call", _G.CALL_FORMS, _E.VARIANT),
    Axis("c_input", _G.CALL_FORMS, _E.RESULT),
    Axis("offset_bias", _G.CALL_FORMS, _E.CONDITIONS),
    Axis("invariant", _G.INVARIANCE, _E.CONDITIONS),
    Axis("sm_count", _G.SHARING, _E.CONDITIONS),
    Axis("concurrent", _G.SHARING, _E.CONDITIONS),
    Axis("after", _G.SEQUENCE, _E.CONDITIONS, descriptive=False),
    Axis("load", _G.LOAD, _E.CONDITIONS),
)


def axes_in(*groups: AxisGroup) -> tuple[str, ...]:
    """Return the names of the axes in these groups."""
    return tuple(axis.name for axis in AXES if axis.group in groups)


def axes_with(effect: Effect) -> tuple[str, ...]:
    """Return the names of the axes that have this effect."""
    return tuple(axis.name for axis in AXES if axis.effect is effect)


TYPES = axes_in(_G.TYPES)
SIZES = axes_in(_G.SIZES)
LEADING_DIMENSIONS = axes_in(_G.LEADING_DIMENSIONS)
OFFSETS = axes_in(_G.OFFSETS)
STRIDES = axes_in(_G.STRIDES)
SCALES = axes_in(_G.SCALES)
VIEWS = axes_in(_G.VIEWS)

# Job keys that set several axes at once.
SHORTHANDS = {"shape": SIZES, "pad": LEADING_DIMENSIONS, "offset": OFFSETS, "view": VIEWS}

# Derived columns, which are not stored: how far each leading dimension exceeds its minimum.
PADS = ("pad_a", "pad_b", "pad_c")
