"""The distribution from which a hunt draws each value of a case."""

from collections.abc import Callable
from random import Random
from typing import Any

from farm.model.axes import LEADING_DIMENSIONS, OFFSETS, SCALES, VIEWS
from farm.model.case import DEFAULT_WORKSPACE
from farm.model.epilogues import EPILOGUES
from farm.model.number_formats import WEIGHT_TYPES
from farm.model.platforms import DeviceKind
from farm.model.scaling import SCALINGS
from farm.spec.axis_ranges import AxisValues

__all__ = [
    "USUAL",
    "among",
    "any_of",
    "common_samplers",
    "for_timing",
    "near_tile",
    "optional_samplers",
    "size_limit",
]

# With a larger m, n or k, a case would be too expensive to be drawn, whatever its other sizes.
_MAX_SIZE = {"gpu": 1 << 24, "cpu": 1 << 16}
_MAX_BATCH = {"gpu": 1 << 17, "cpu": 1 << 5}
_MAX_GROUPS = 256
# A GPU with fewer SMs refuses the larger values.
_MAX_SM_COUNT = 132

_TILES = (8, 16, 32, 64, 128, 256)
# Libraries distinguish alignments up to 16 bytes, and their best kernels need 16.
_ALIGNMENTS = (1, 2, 4, 8, 16, 16, 16, 16, 16, 16, 64, 256)

# Applications rarely have larger sizes than these, so a hunt for slowdowns does not draw them.
_MAX_TIMED_SIZE = {"gpu": 1 << 15, "cpu": 1 << 10}
# In such a hunt, each key of `USUAL` is drawn with this probability.
_UNUSUAL_WHEN_TIMED = 0.25

# The values of a draft that give the plainest call.
USUAL: dict[str, Any] = {
    **dict.fromkeys((*LEADING_DIMENSIONS, *OFFSETS, "gap", "sm_count"), 0),
    **dict.fromkeys(("offset_scale_a", "offset_scale_b", "offset_bias"), 0),
    **dict.fromkeys(("beta", "alpha_imag", "beta_imag"), 0.0),
    **dict.fromkeys(("alpha", *SCALES), 1.0),
    **dict.fromkeys(("grouped", "odd_sizes", "fast_accum", "strided_call", "concurrent"), False),
    **dict.fromkeys(("weights", "shared")),
    **dict.fromkeys(VIEWS, "dense"),
    **{"workspace": DEFAULT_WORKSPACE, "batch": 1, "batch_mode": "strided", "alignment": 16},
    **{"pointer_mode": "host", "epilogue": "none", "algo": "default", "c_input": "in_place"},
    **{"typical": True, "scaling": "tensor", "api": "auto"},
}

Sampler = Callable[[Random], Any]


def among(axis: AxisValues) -> Sampler:
    return lambda random: axis[random.randrange(len(axis))]


def any_of(*values: Any) -> Sampler:
    return lambda random: random.choice(values)


def _sometimes(probability: float, usual: Any, other: Sampler) -> Sampler:
    """Return a sampler that calls `other` with this probability, and otherwise gives `usual`."""
    return lambda random: other(random) if random.random() < probability else usual


def _log_uniform(maximum: int) -> Sampler:
    """Return a sampler of log-uniform whole numbers from 1 to `maximum`."""
    return lambda random: int((maximum + 1) ** random.random())


def near_tile(random: Random, size: int) -> int:
    """Move half of all sizes to a nearby multiple of a tile size, or just beside one."""
    tile = random.choice(_TILES)
    if size < tile or random.random() < 0.5:
        return size
    off = random.choice((-1, 0, 1)) * 2 ** random.randrange(5)
    return max(1, round(size / tile) * tile + off)


def _size(maximum: int) -> Sampler:
    return lambda random: near_tile(random, _log_uniform(maximum)(random))


_distance = _sometimes(0.15, 0, _log_uniform(64))


def common_samplers(kind: DeviceKind) -> dict[str, Sampler]:
    """Return a sampler for each key of a draft.

    Pads, offsets and gaps are drawn in units of the alignment. Alpha is never 0, because there is
    then no product to check, and no NVIDIA manual promises that A is not read.
    """
    workspace = any_of(0, *(1 << power for power in range(10, 28)))
    return {
        "b_dtype": any_of("e4m3", "e5m2"),
        # The type of B if the case is weight-only.
        "weights": _sometimes(0.15, None, any_of(*WEIGHT_TYPES)),
        "weight_scaling": _sometimes(0.5, "group", any_of("row", "mx", "nv")),
        # If true, a block-scaled or grouped case gets the form that most libraries need.
        "typical": _sometimes(0.3, True, any_of(False)),
        "grouped": _sometimes(0.15, False, any_of(True)),
        **dict.fromkeys("mnk", _size(_MAX_SIZE[kind])),
        "transpose": lambda random: "".join(random.choices("NNTC", k=2)),
        "layout": _sometimes(0.25, "col", any_of("row")),
        "alignment": any_of(*_ALIGNMENTS),
        # If true, only the leading dimensions are aligned, and the sizes are not.
        "odd_sizes": any_of(False, True),
        **dict.fromkeys((*LEADING_DIMENSIONS, *OFFSETS), _distance),
        "alpha": _sometimes(0.3, 1.0, any_of(-1.0, 2.0, -2.0)),
        "beta": _sometimes(0.4, 0.0, any_of(1.0, -1.0, 4.0)),
        **dict.fromkeys(("alpha_imag", "beta_imag"), _sometimes(0.3, 0.0, any_of(1.0, -2.0))),
        "workspace": _sometimes(0.4, DEFAULT_WORKSPACE, workspace),
        "batch": _sometimes(0.2, 1, _size(_MAX_BATCH[kind])),
        "batch_mode": _sometimes(0.25, "strided", any_of("pointers")),
        "gap": _distance,
        "shared": _sometimes(0.2, None, any_of("stride_a", "stride_b")),
        "pointer_mode": _sometimes(0.1, "host", any_of("device")),
        **dict.fromkeys(SCALES, _sometimes(0.3, 1.0, any_of(2.0))),
        "epilogue": _sometimes(0.25, "none", any_of(*(x for x in EPILOGUES if x != "none"))),
        "algo": _sometimes(0.35, "default", lambda random: str(_log_uniform(16)(random) - 1)),
    }


def optional_samplers() -> dict[str, Sampler]:
    """Return the samplers for the axes that only some backends have, such as `torch`.

    `compile` has none, because thousands of eager cases run in the time that one takes to compile.
    """
    apis = any_of("matmul", "linear", "addmm", "bmm", "baddbmm", "einsum")
    return {
        "api": _sometimes(0.4, "auto", apis),
        "out": any_of(False, True),
        **dict.fromkeys(VIEWS, _sometimes(0.15, "dense", any_of("step", "batch_innermost"))),
        "scaling": _sometimes(0.6, "tensor", any_of(*(x for x in SCALINGS if x != "group"))),
        "scale_group": any_of(32, 64, 128),
        **dict.fromkeys(("offset_scale_a", "offset_scale_b", "offset_bias"), _distance),
        "fast_accum": _sometimes(0.3, False, any_of(True)),
        "groups": _log_uniform(_MAX_GROUPS),
        "routing": any_of("even", "random", "skewed"),
        "ragged": any_of("m", "m", "n", "k"),
        "group_layout": any_of("packed", "packed", "padded", "masked"),
        "strided_call": _sometimes(0.1, False, any_of(True)),
        "c_input": _sometimes(0.3, "in_place", any_of("separate", "broadcast")),
        "sm_count": _sometimes(0.08, 0, lambda random: random.randint(1, _MAX_SM_COUNT)),
        "concurrent": _sometimes(0.03, False, any_of(True)),
    }


def size_limit(kind: DeviceKind, timed: bool) -> int:
    """Return the largest m, n or k that a hunt draws."""
    return (_MAX_TIMED_SIZE if timed else _MAX_SIZE)[kind]


def for_timing(samplers: dict[str, Sampler], kind: DeviceKind) -> dict[str, Sampler]:
    """Return the samplers of a hunt for slowdowns, whose cases are closer to an application's."""
    usual = samplers.keys() & USUAL.keys()
    return (
        samplers
        | {key: _sometimes(_UNUSUAL_WHEN_TIMED, USUAL[key], samplers[key]) for key in usual}
        | dict.fromkeys("mnk", _size(size_limit(kind, timed=True)))
        # An index names other algorithms in another version, and a second GEMM only adds noise.
        | {key: any_of(USUAL[key]) for key in usual & {"algo", "concurrent"}}
        | {"alignment": any_of(1, 16, 16)}
    )
