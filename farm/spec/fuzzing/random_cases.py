"""Random valid cases, drawn more often near those that reached a seldom seen kernel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple

from farm.model.axes import (
    LEADING_DIMENSIONS,
    OFFSETS,
    SCALES,
    TYPES,
)
from farm.model.case import DEFAULT_WORKSPACE, Case, tight_dimensions
from farm.model.errors import UserError
from farm.model.formats import FORMATS, FP8
from farm.model.run.settings import DeviceKind
from farm.model.time_estimates import quick_check_seconds
from farm.spec.axis_values import AxisValues
from farm.spec.planning.single_case import case_of
from farm.spec.tables.hunt import allowed_types

__all__ = ["CaseGenerator", "RandomCase"]

# Beside any other size, a longer one would be too dear to be drawn at all.
_LONGEST = {"gpu": 1 << 24, "cpu": 1 << 16}
_LARGEST_BATCH = {"gpu": 1 << 17, "cpu": 1 << 5}

# A case that costs x times this is kept once in x draws, so that each decade of cost above it
# gets a like share of the time.
_ORDINARY_SECONDS = {"gpu": 1e-3, "cpu": 1e-2}
_LONGEST_SECONDS = {"gpu": 0.1, "cpu": 0.5}

_TILES = (8, 16, 32, 64, 128, 256)
# Libraries tell alignments apart up to 16 bytes, and their best kernels need all 16.
_ALIGNMENTS = (1, 2, 4, 8, 16, 16, 16, 16, 16, 16, 64, 256)

# The share of cases that are made from an earlier one. That one's kernel is the least seen of a
# few that are picked at random.
_DERIVED_SHARE = 0.6
_CONTENDERS = 4
_MOST_CHANGES = 3
_KEPT_A_KERNEL = 4
# In octaves: how far each of its sizes may move besides.
_DRIFT = 0.5

# So many in a row that mean nothing or cost too much are no chance.
_MOST_TRIES = 20_000


_Draft = dict[str, Any]
_Drawer = Callable[[Random], Any]


class RandomCase(NamedTuple):
    case: Case
    draft: _Draft


def _among(axis: AxisValues) -> _Drawer:
    return lambda random: axis[random.randrange(len(axis))]


def _any_of(*values: Any) -> _Drawer:
    return lambda random: random.choice(values)


def _sometimes(share: float, usual: Any, other: _Drawer) -> _Drawer:
    return lambda random: other(random) if random.random() < share else usual


def _log_uniform(most: int) -> _Drawer:
    """From 1."""
    return lambda random: int((most + 1) ** random.random())


def _beside_tile(random: Random, size: int) -> int:
    """Half the time: at a multiple of a tile nearby, or just off it."""
    tile = random.choice(_TILES)
    if size < tile or random.random() < 0.5:
        return size
    off = random.choice((-1, 0, 1)) * 2 ** random.randrange(5)
    return max(1, round(size / tile) * tile + off)


def _size(most: int) -> _Drawer:
    return lambda random: _beside_tile(random, _log_uniform(most)(random))


def _drawers(kind: DeviceKind) -> dict[str, _Drawer]:
    """Pads, offsets and gaps count in steps of the alignment.

    Alpha is never 0: there is no product then, and no NVIDIA manual promises to leave A unread.
    """
    distance = _sometimes(0.15, 0, _log_uniform(64))
    workspace = _any_of(0, *(1 << power for power in range(10, 28)))
    return {
        "b_dtype": _any_of(*FP8),
        **dict.fromkeys("mnk", _size(_LONGEST[kind])),
        "transpose": lambda random: "".join(random.choices("NNTC", k=2)),
        "layout": _sometimes(0.25, "col", _any_of("row")),
        "alignment": _any_of(*_ALIGNMENTS),
        # Then only the leading dimensions are aligned, and not the sizes.
        "ragged": _any_of(False, True),
        **dict.fromkeys((*LEADING_DIMENSIONS, *OFFSETS), distance),
        "alpha": _sometimes(0.3, 1.0, _any_of(-1.0, 2.0, -2.0)),
        "beta": _sometimes(0.4, 0.0, _any_of(1.0, -1.0, 4.0)),
        **dict.fromkeys(("alpha_imag", "beta_imag"), _sometimes(0.3, 0.0, _any_of(1.0, -2.0))),
        "workspace": _sometimes(0.4, DEFAULT_WORKSPACE, workspace),
        "batch": _sometimes(0.2, 1, _size(_LARGEST_BATCH[kind])),
        "batch_mode": _sometimes(0.25, "strided", _any_of("pointers")),
        "gap": distance,
        "shared": _sometimes(0.2, None, _any_of("stride_a", "stride_b")),
        "pointer_mode": _sometimes(0.1, "host", _any_of("device")),
        **dict.fromkeys(SCALES, _sometimes(0.3, 1.0, _any_of(2.0))),
        "epilogue": _sometimes(
            0.25, "none", _any_of("bias", "relu", "gelu", "bias_relu", "bias_gelu")
        ),
        "algo": _sometimes(0.35, "default", lambda random: str(_log_uniform(16)(random) - 1)),
    }


class CaseGenerator:
    """One seed gives the same cases, for as long as they reach the same kernels."""

    def __init__(
        self,
        seed: str,
        kind: DeviceKind,
        pinned: Mapping[str, AxisValues],
        honoured: Mapping[str, frozenset[str]],
    ) -> None:
        """`pinned` axes take only these values. `honoured` has each backend's axes."""
        self._random, self._kind = Random(seed), kind
        self._pinned, self._honoured = pinned, honoured
        types = allowed_types(pinned)
        self._drawers = _drawers(kind) | {
            "backend": _any_of(*sorted(honoured)),
            "types": lambda random: random.choice(random.choice(types)),
            **{a: _among(pinned[a]) for a in pinned if a not in ("backend", *TYPES)},
            **{f"{axis}_imag": _any_of(0.0) for axis in ("alpha", "beta") if axis in pinned},
        }
        # Half of all changes are to a size.
        self._changeable = [*self._drawers, *"mnk" * (len(self._drawers) // 3)]
        self._kernels: list[str] = []
        self._seen: Counter[str] = Counter()
        self._kept: defaultdict[str, list[_Draft]] = defaultdict(list)

    def draw(self) -> RandomCase:
        """Raises UserError if the pinned axes leave none."""
        derive, flaw = self._kernels and self._random.random() < _DERIVED_SHARE, "all are too large"
        for _ in range(_MOST_TRIES):
            draft = self._derived() if derive else self._fresh()
            try:
                case = self._case(draft)
            except ValueError as error:
                flaw = str(error)
                continue
            seconds = quick_check_seconds(case, self._kind)
            seldom = seconds * self._random.random() > _ORDINARY_SECONDS[self._kind]
            if seconds < _LONGEST_SECONDS[self._kind] and not seldom:
                return RandomCase(case, draft)
        raise UserError(f"[hunt] leaves no case to draw: {flaw}")

    def reached(self, draw: RandomCase, kernel: str) -> None:
        if kernel not in self._seen:
            self._kernels.append(kernel)
        self._seen[kernel] += 1
        self._kept[kernel] = [*self._kept[kernel][1 - _KEPT_A_KERNEL :], draw.draft]

    def _fresh(self) -> _Draft:
        return {axis: draw(self._random) for axis, draw in self._drawers.items()}

    def _derived(self) -> _Draft:
        random = self._random
        kernel = min(random.choices(self._kernels, k=_CONTENDERS), key=self._seen.__getitem__)
        draft = dict(random.choice(self._kept[kernel]))
        for axis in random.choices(self._changeable, k=random.randint(1, _MOST_CHANGES)):
            draft[axis] = self._drawers[axis](random)
        # A fault may hang on any remainder, so no size is tried twice over.
        for size in (size for size in "mnk" if size not in self._pinned):
            nearby = round(draft[size] * 2 ** random.uniform(-_DRIFT, _DRIFT))
            draft[size] = _beside_tile(random, nearby)
        return draft

    def _case(self, draft: _Draft) -> Case:
        """What does not apply to its type or backend is left out, unless it is pinned."""
        dtype, out_dtype, compute = draft["types"]
        operand = FORMATS[dtype]
        step = max(1, draft["alignment"] // operand.size)
        honoured = self._honoured[draft["backend"]].union(self._pinned)
        batch = draft["batch"] if "batch" in honoured else 1
        idle = _inapplicable(dtype, out_dtype, batch) - self._pinned.keys()
        axes = {axis: draft[axis] for axis in honoured & draft.keys() - idle}
        axes |= {"backend": draft["backend"], "dtype": dtype}
        axes |= {"out_dtype": out_dtype, "compute": compute}
        for size in "mnk":
            as_drawn = draft["ragged"] or size in self._pinned
            axes[size] = draft[size] if as_drawn else _rounded_up(draft[size], step)
        if operand.parts == 1 and "transpose" in axes.keys() - self._pinned.keys():
            axes["transpose"] = axes["transpose"].replace("C", "T")
        placement = axes.get("transpose", "NN"), axes.get("layout", "col")
        tight = tight_dimensions(axes["m"], axes["n"], axes["k"], *placement)
        for axis, least in zip(LEADING_DIMENSIONS, tight, strict=True):
            if axis in axes:
                axes[axis] = _rounded_up(least, step) + axes[axis] * step
        for axis in axes.keys() & {*OFFSETS, "gap"}:
            axes[axis] *= step
        if draft["shared"] in honoured - idle:
            axes[draft["shared"]] = 0
        return case_of(axes)


def _inapplicable(dtype: str, out_dtype: str, batch: int) -> set[str]:
    operand = FORMATS[dtype]
    rules = {
        ("b_dtype", "scale_a", "scale_b"): dtype not in FP8,
        ("scale_d",): out_dtype not in FP8,
        ("beta",): out_dtype in FP8,
        ("alpha_imag", "beta_imag"): operand.parts == 1,
        ("epilogue",): operand.integer or operand.parts == 2,
        ("batch", "batch_mode", "gap", "stride_a", "stride_b"): batch == 1,
    }
    return {axis for axes, holds in rules.items() if holds for axis in axes}


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
