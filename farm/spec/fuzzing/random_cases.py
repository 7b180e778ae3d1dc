"""Draws random valid cases, and favors variations of cases that launched a rarely seen kernel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple

from farm.model.axes import LEADING_DIMENSIONS, OFFSETS, SCALES, TYPES, VIEWS
from farm.model.case import DEFAULT_WORKSPACE, Case, tight_dimensions
from farm.model.errors import UserError
from farm.model.number_formats import FORMATS, FP8
from farm.model.run.settings import DeviceKind
from farm.model.time_estimates import quick_check_seconds
from farm.spec.axis_ranges import AxisValues
from farm.spec.planning.single_case import case_of
from farm.spec.tables.hunt import allowed_types

__all__ = ["CaseGenerator", "RandomCase"]

# With a larger m, n or k, a case would be too expensive to be drawn, whatever its other sizes.
_MAX_SIZE = {"gpu": 1 << 24, "cpu": 1 << 16}
_MAX_BATCH = {"gpu": 1 << 17, "cpu": 1 << 5}

# A case that takes x times this long is kept once in x draws, so that each order of magnitude of
# cost above this gets about the same share of the time.
_CHEAP_SECONDS = {"gpu": 1e-3, "cpu": 1e-2}
_MAX_SECONDS = {"gpu": 0.1, "cpu": 0.5}

_TILES = (8, 16, 32, 64, 128, 256)
# Libraries distinguish alignments up to 16 bytes, and their best kernels need 16.
_ALIGNMENTS = (1, 2, 4, 8, 16, 16, 16, 16, 16, 16, 64, 256)

# The fraction of cases that are mutations of an earlier case.
_MUTATION_RATE = 0.6
# To choose the earlier case, this many kernels are picked at random, and the least seen one wins.
_TOURNAMENT_SIZE = 4
_MAX_CHANGES = 3
_DRAFTS_PER_KERNEL = 4
# A mutation also multiplies each size by a random factor between 2**-x and 2**x.
_SIZE_JITTER = 0.5

# If this many draws in a row are invalid or too expensive, the pinned axes allow no case.
_MAX_TRIES = 20_000


_Draft = dict[str, Any]
_Sampler = Callable[[Random], Any]


class RandomCase(NamedTuple):
    """A drawn case."""

    case: Case
    draft: _Draft
    """The random values from which the case was built. A mutation starts from them."""


def _among(axis: AxisValues) -> _Sampler:
    return lambda random: axis[random.randrange(len(axis))]


def _any_of(*values: Any) -> _Sampler:
    return lambda random: random.choice(values)


def _sometimes(probability: float, usual: Any, other: _Sampler) -> _Sampler:
    """Return a sampler that calls `other` with this probability, and otherwise gives `usual`."""
    return lambda random: other(random) if random.random() < probability else usual


def _log_uniform(maximum: int) -> _Sampler:
    """Return a sampler of log-uniform whole numbers from 1 to `maximum`."""
    return lambda random: int((maximum + 1) ** random.random())


def _near_tile(random: Random, size: int) -> int:
    """Move half of all sizes to a nearby multiple of a tile size, or just beside one."""
    tile = random.choice(_TILES)
    if size < tile or random.random() < 0.5:
        return size
    off = random.choice((-1, 0, 1)) * 2 ** random.randrange(5)
    return max(1, round(size / tile) * tile + off)


def _size(maximum: int) -> _Sampler:
    return lambda random: _near_tile(random, _log_uniform(maximum)(random))


def _samplers(kind: DeviceKind) -> dict[str, _Sampler]:
    """Return a sampler for each key of a draft.

    Pads, offsets and gaps are drawn in units of the alignment. Alpha is never 0, because there is
    then no product to check, and no NVIDIA manual promises that A is not read.
    """
    distance = _sometimes(0.15, 0, _log_uniform(64))
    workspace = _any_of(0, *(1 << power for power in range(10, 28)))
    return {
        "b_dtype": _any_of(*FP8),
        **dict.fromkeys("mnk", _size(_MAX_SIZE[kind])),
        "transpose": lambda random: "".join(random.choices("NNTC", k=2)),
        "layout": _sometimes(0.25, "col", _any_of("row")),
        "alignment": _any_of(*_ALIGNMENTS),
        # If true, only the leading dimensions are aligned, and the sizes are not.
        "ragged": _any_of(False, True),
        **dict.fromkeys((*LEADING_DIMENSIONS, *OFFSETS), distance),
        "alpha": _sometimes(0.3, 1.0, _any_of(-1.0, 2.0, -2.0)),
        "beta": _sometimes(0.4, 0.0, _any_of(1.0, -1.0, 4.0)),
        **dict.fromkeys(("alpha_imag", "beta_imag"), _sometimes(0.3, 0.0, _any_of(1.0, -2.0))),
        "workspace": _sometimes(0.4, DEFAULT_WORKSPACE, workspace),
        "batch": _sometimes(0.2, 1, _size(_MAX_BATCH[kind])),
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


def _framework_samplers() -> dict[str, _Sampler]:
    """Return the samplers for the axes that only some backends have, such as `torch`.

    `compile` has none, because thousands of eager cases run in the time that one takes to compile.
    """
    apis = _any_of("matmul", "linear", "addmm", "bmm", "baddbmm", "einsum")
    return {
        "api": _sometimes(0.4, "auto", apis),
        "out": _any_of(False, True),
        **dict.fromkeys(VIEWS, _sometimes(0.15, "dense", _any_of("step", "batch_innermost"))),
    }


class CaseGenerator:
    """Draws the cases of a hunt.

    The same seed gives the same cases, as long as they launch the same kernels.
    """

    def __init__(
        self,
        seed: str,
        kind: DeviceKind,
        pinned: Mapping[str, AxisValues],
        supported: Mapping[str, frozenset[str]],
    ) -> None:
        """`pinned` has the allowed values of some axes. `supported` has each backend's axes."""
        self._random, self._kind = Random(seed), kind
        self._pinned, self._supported = pinned, supported
        types = allowed_types(pinned)
        offered = frozenset().union(*supported.values())
        self._samplers = _samplers(kind) | {
            **{axis: each for axis, each in _framework_samplers().items() if axis in offered},
            "backend": _any_of(*sorted(supported)),
            "types": lambda random: random.choice(random.choice(types)),
            **{a: _among(pinned[a]) for a in pinned if a not in ("backend", *TYPES)},
            **{f"{axis}_imag": _any_of(0.0) for axis in ("alpha", "beta") if axis in pinned},
        }
        # Half of all changes are to a size.
        self._mutable_keys = [*self._samplers, *"mnk" * (len(self._samplers) // 3)]
        self._kernels: list[str] = []
        self._seen: Counter[str] = Counter()
        self._drafts: defaultdict[str, list[_Draft]] = defaultdict(list)

    def draw(self) -> RandomCase:
        """Return the next case. Raises UserError if the pinned axes allow none."""
        mutate = self._kernels and self._random.random() < _MUTATION_RATE
        reason = "all cases are too large"
        for _ in range(_MAX_TRIES):
            draft = self._mutated() if mutate else self._new_draft()
            try:
                case = self._case(draft)
            except ValueError as error:
                reason = str(error)
                continue
            seconds = quick_check_seconds(case, self._kind)
            skip = seconds * self._random.random() > _CHEAP_SECONDS[self._kind]
            if seconds < _MAX_SECONDS[self._kind] and not skip:
                return RandomCase(case, draft)
        raise UserError(f"[hunt] leaves no case to draw: {reason}")

    def record_kernel(self, draw: RandomCase, kernel: str) -> None:
        """Record that a drawn case launched this kernel."""
        if kernel not in self._seen:
            self._kernels.append(kernel)
        self._seen[kernel] += 1
        self._drafts[kernel] = [*self._drafts[kernel][1 - _DRAFTS_PER_KERNEL :], draw.draft]

    def _new_draft(self) -> _Draft:
        return {axis: draw(self._random) for axis, draw in self._samplers.items()}

    def _mutated(self) -> _Draft:
        """Return a mutation of a draft that launched a rarely seen kernel."""
        random = self._random
        kernel = min(random.choices(self._kernels, k=_TOURNAMENT_SIZE), key=self._seen.__getitem__)
        draft = dict(random.choice(self._drafts[kernel]))
        for axis in random.choices(self._mutable_keys, k=random.randint(1, _MAX_CHANGES)):
            draft[axis] = self._samplers[axis](random)
        # A fault may depend on any remainder of a size, so sizes are not repeated exactly.
        for size in (size for size in "mnk" if size not in self._pinned):
            nearby = round(draft[size] * 2 ** random.uniform(-_SIZE_JITTER, _SIZE_JITTER))
            draft[size] = _near_tile(random, nearby)
        return draft

    def _case(self, draft: _Draft) -> Case:
        """Build the case of a draft. Raises ValueError if the case is invalid.

        An axis that does not apply to the types or the backend is omitted, unless it is pinned.
        """
        dtype, out_dtype, compute = draft["types"]
        operand = FORMATS[dtype]
        step = max(1, draft["alignment"] // operand.size)
        supported = self._supported[draft["backend"]].union(self._pinned)
        batch = draft["batch"] if "batch" in supported else 1
        inapplicable = _inapplicable(dtype, out_dtype, batch) - self._pinned.keys()
        axes = {axis: draft[axis] for axis in supported & draft.keys() - inapplicable}
        axes |= {"backend": draft["backend"], "dtype": dtype}
        axes |= {"out_dtype": out_dtype, "compute": compute}
        for size in "mnk":
            as_drawn = draft["ragged"] or size in self._pinned
            axes[size] = draft[size] if as_drawn else _rounded_up(draft[size], step)
        if operand.parts == 1 and "transpose" in axes.keys() - self._pinned.keys():
            axes["transpose"] = axes["transpose"].replace("C", "T")
        placement = axes.get("transpose", "NN"), axes.get("layout", "col")
        tight = tight_dimensions(axes["m"], axes["n"], axes["k"], *placement)
        for axis, view, minimum in zip(LEADING_DIMENSIONS, VIEWS, tight, strict=True):
            if axes.get(view, "dense") != "dense":
                axes = {key: value for key, value in axes.items() if key not in (axis, "gap")}
            elif axis in axes:
                axes[axis] = _rounded_up(minimum, step) + axes[axis] * step
        for axis in axes.keys() & {*OFFSETS, "gap"}:
            axes[axis] *= step
        if draft["shared"] in supported - inapplicable:
            axes[draft["shared"]] = 0
        return case_of(axes)


def _inapplicable(dtype: str, out_dtype: str, batch: int) -> set[str]:
    """Return the axes that do not apply to a case with these types and this batch."""
    operand = FORMATS[dtype]
    rules = {
        ("b_dtype", "scale_a", "scale_b"): dtype not in FP8,
        ("scale_d",): out_dtype not in FP8,
        ("beta",): out_dtype in FP8,
        ("alpha_imag", "beta_imag"): operand.parts == 1,
        ("epilogue",): operand.integer or operand.parts == 2,
        ("batch", "batch_mode", "gap", "stride_a", "stride_b"): batch == 1,
    }
    return {axis for axes, excluded in rules.items() if excluded for axis in axes}


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
