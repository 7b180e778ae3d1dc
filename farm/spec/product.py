"""One suite as the product of its axes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from farm.model.case import Case, row_major_operands, tight_dimensions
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
        if not (valid and self.shapes_kept):
            return
        rules = [rule.written() for rule in self._suite.exclude]
        variants = [_variant(*each) for each in product(valid, product(*self._axes))]
        for shape in map(self._shape, self._kept):
            for variant in variants:
                case, flaw = _build(shape, variant)
                if why := flaw or (rules and _exclusion(rules, case)):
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


class _Variant(NamedTuple):
    """All of a case that does not depend on its shape, worked out once."""

    before: tuple[Any, ...]
    """The fields of `Case` before the shape."""
    after: tuple[Any, ...]
    """Those after the leading dimensions."""
    by_rows: tuple[bool, bool, bool]
    pad: int
    leading: tuple[int | None, int | None, int | None]
    flaw: str | None


def _variant(types: tuple[str, str, str], axes: tuple[Any, ...]) -> _Variant:
    kind, backend, transpose, layout, alpha, beta, pad, lda, ldb, ldc, *rest = axes
    offset, *offsets, workspace, init = rest
    offsets = [offset if each is None else each for each in offsets]
    batch = Case._field_defaults["batch"]
    after = transpose, layout, alpha, beta, *offsets, workspace, init, kind, batch
    by_rows, flaw = row_major_operands(transpose, layout), _scalar_flaw(types, alpha, beta)
    return _Variant((backend, *types), after, by_rows, pad, (lda, ldb, ldc), flaw)


def _scalar_flaw(types: tuple[str, str, str], alpha: float, beta: float) -> str | None:
    _, out_dtype, compute = types
    if out_dtype == "f16":
        smallest = accumulator(compute).smallest_normal
        for axis, scalar in (("alpha", alpha), ("beta", beta)):
            if scalar and not smallest <= abs(scalar) <= FORMATS["f16"].largest:
                return f"{axis} is outside the range of f16"
    return None


def _build(shape: tuple[int, int, int], variant: _Variant) -> tuple[Case, str | None]:
    """The case, and why it means nothing if it does. Spelt out, since it runs a million times."""
    before, after, (a_by_rows, b_by_rows, c_by_rows), pad, (lda, ldb, ldc), flaw = variant
    m, n, k = shape
    a, b, c = k if a_by_rows else m, n if b_by_rows else k, n if c_by_rows else m
    lda, ldb, ldc = leading = lda or a + pad, ldb or b + pad, ldc or c + pad
    case = tuple.__new__(Case, before + shape + leading + after)
    if lda < a or ldb < b or ldc < c or max(leading) > LARGEST_DIMENSION:
        for axis, length, least in zip(("lda", "ldb", "ldc"), leading, (a, b, c), strict=True):
            if length < least:
                return case, f"{axis} is shorter than the matrix"
            if length > LARGEST_DIMENSION:
                return case, f"{axis} is above {LARGEST_DIMENSION:,}"
    return case, flaw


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
