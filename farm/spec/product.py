"""One suite as the product of its axes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

from farm.model.case import Case, tight_dimensions
from farm.model.formats import FORMATS, TYPE_COMBINATIONS, USUAL_COMPUTE, accumulator
from farm.model.plan import MASKED
from farm.spec.axes import Axis
from farm.spec.suite import Suite
from farm.spec.values import LARGEST_DIMENSION

__all__ = ["Product"]

_TYPE_AXES = ("dtype", "out_dtype", "compute")

# The other axes but the shape, slowest first, with their defaults. None: it follows from others.
_DEFAULTS: dict[str, Any] = {
    "kind": "gemm",
    "backend": None,
    **{axis: Case._field_defaults[axis] for axis in ("transpose", "layout", "alpha", "beta")},
    **{"pad": 0, "lda": None, "ldb": None, "ldc": None},
    **{"offset": 0, "offset_a": None, "offset_b": None, "offset_c": None},
    **{axis: Case._field_defaults[axis] for axis in ("workspace", "init")},
}


class Product:
    """Its sizes are known without expanding it."""

    def __init__(self, suite: Suite, mask: int | None, default_backend: str) -> None:
        self._suite = suite
        written = suite.written()
        defaults = _DEFAULTS | {"backend": default_backend}
        self._axes = [written.get(axis) or (default,) for axis, default in defaults.items()]
        self._variants = prod(map(len, self._axes))
        self._dimensions = [written[axis] for axis in "mnk" if axis in written]
        self.shapes_written = len(suite.shape) if suite.shape else prod(map(len, self._dimensions))
        self._kept: Sequence[int] = range(self.shapes_written)
        self.shapes_kept = self.shapes_written
        if mask is not None:
            bits = f"{mask:b}"[::-1][: min(self.shapes_written, mask.bit_length())]
            self._kept = [index for index, bit in enumerate(bits) if bit == "1"]
            self.shapes_kept = len(self._kept)
        self._types = _types(*(Counter(written.get(axis, [None])) for axis in _TYPE_AXES))

    @property
    def written(self) -> int:
        return self.shapes_written * self._types.total() * self._variants

    @property
    def to_expand(self) -> int:
        valid = sum(count for types, count in self._types.items() if types in TYPE_COMBINATIONS)
        return self.shapes_kept * valid * self._variants

    def cases(self, dropped: Counter[str]) -> Iterator[Case]:
        """Shape by shape. What is left out is counted in `dropped`, by reason."""
        if masked := self.shapes_written - self.shapes_kept:
            dropped[MASKED] += masked * self._types.total() * self._variants
        valid = [types for types in self._types.elements() if types in TYPE_COMBINATIONS]
        for types in self._types.keys() - TYPE_COMBINATIONS if self.shapes_kept else ():
            reason = "no GEMM takes {} to {} with {} compute".format(*types)
            dropped[reason] += self._types[types] * self.shapes_kept * self._variants
        if not valid:
            return
        rules = [rule.written() for rule in self._suite.exclude]
        for index in self._kept:
            shape = self._shape(index)
            for types, variant in product(valid, product(*self._axes)):
                case, flaw = _build(types, shape, variant)
                if why := flaw or _exclusion(rules, case):
                    dropped[why] += 1
                else:
                    yield case

    def _shape(self, index: int) -> tuple[int, int, int]:
        if self._suite.shape:
            m, n, k = self._suite.shape[index]
            return m, n, k
        ms, ns, ks = self._dimensions
        rest, k_index = divmod(index, len(ks))
        m_index, n_index = divmod(rest, len(ns))
        return ms[m_index], ns[n_index], ks[k_index]


def _types(
    dtypes: Counter[Any], outputs: Counter[Any], computes: Counter[Any]
) -> Counter[tuple[str, str, str]]:
    """Each (dtype, out_dtype, compute), with how often it was written."""
    combinations: Counter[tuple[str, str, str]] = Counter()
    for given, output, compute in product(dtypes, outputs, computes):
        dtype = given or "f32"
        types = dtype, output or dtype, compute or USUAL_COMPUTE[dtype]
        combinations[types] += dtypes[given] * outputs[output] * computes[compute]
    return combinations


def _build(
    types: tuple[str, str, str], shape: tuple[int, int, int], variant: tuple[Any, ...]
) -> tuple[Case, str | None]:
    """The case, and why it means nothing if it does."""
    kind, backend, transpose, layout, alpha, beta, pad, lda, ldb, ldc, *rest = variant
    offset, *offsets, workspace, init = rest
    tight = tight_dimensions(*shape, transpose, layout)
    leading = lda or tight[0] + pad, ldb or tight[1] + pad, ldc or tight[2] + pad
    a, b, c = (offset if each is None else each for each in offsets)
    case = Case(
        backend,
        *types,
        *shape,
        *leading,
        transpose,
        layout,
        alpha,
        beta,
        a,
        b,
        c,
        workspace,
        init,
        kind,
    )
    for axis, length, least in zip(("lda", "ldb", "ldc"), leading, tight, strict=True):
        if length < least:
            return case, f"{axis} is shorter than the matrix"
        if length > LARGEST_DIMENSION:
            return case, f"{axis} is above {LARGEST_DIMENSION:,}"
    if case.out_dtype == "f16":
        smallest = accumulator(case.compute).smallest_normal
        for axis, scalar in (("alpha", alpha), ("beta", beta)):
            if scalar and not smallest <= abs(scalar) <= FORMATS["f16"].largest:
                return case, f"{axis} is outside the range of f16"
    return case, None


def _exclusion(rules: list[dict[str, Axis]], case: Case) -> str | None:
    for number, rule in enumerate(rules, 1):
        if all(_matches(axis, matched, case) for axis, matched in rule.items()):
            return f"exclude rule {number}"
    return None


def _matches(axis: str, matched: Axis, case: Case) -> bool:
    match axis:
        case "shape":
            return (case.m, case.n, case.k) in matched
        case "offset":
            return all(each in matched for each in (case.offset_a, case.offset_b, case.offset_c))
        case "pad":
            lda, ldb, ldc = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
            return all(pad in matched for pad in (case.lda - lda, case.ldb - ldb, case.ldc - ldc))
    return getattr(case, axis) in matched
