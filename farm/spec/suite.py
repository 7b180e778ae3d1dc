"""The `[[suite]]` tables."""

from typing import Annotated, Self

from pydantic import AfterValidator, PlainValidator, ValidationInfo, model_validator

from farm.spec import values
from farm.spec.axes import Axis, integer_axis, plain_axis, shape_axis
from farm.spec.tables import Name, OneOrMore, Table

__all__ = ["Axes", "Suite"]

# A key for all three operands, and the keys for each on its own.
_SHORTHANDS = {
    "shape": ("m", "n", "k"),
    "pad": ("lda", "ldb", "ldc"),
    "offset": ("offset_a", "offset_b", "offset_c"),
}


def _backends(written: object, info: ValidationInfo) -> Axis:
    assert info.context is not None
    return plain_axis(values.choice("backend", dict.fromkeys(info.context, ())))(written)


Dtypes = Annotated[Axis | None, PlainValidator(plain_axis(values.dtype))]
Scalars = Annotated[Axis | None, PlainValidator(plain_axis(values.scalar))]
Sizes = Annotated[Axis | None, PlainValidator(integer_axis(least=1))]
Distances = Annotated[Axis | None, PlainValidator(integer_axis(least=0))]


class Axes(Table):
    """A suite's axes, or those that a rule matches. None: not written."""

    kind: Annotated[
        Axis | None, PlainValidator(plain_axis(values.choice("kind", {"gemm": ()})))
    ] = None
    backend: Annotated[Axis | None, PlainValidator(_backends)] = None
    dtype: Dtypes = None
    out_dtype: Dtypes = None
    compute: Annotated[Axis | None, PlainValidator(plain_axis(values.compute))] = None
    transpose: Annotated[Axis | None, PlainValidator(plain_axis(values.transpose))] = None
    layout: Annotated[Axis | None, PlainValidator(plain_axis(values.layout))] = None
    shape: Annotated[Axis | None, PlainValidator(shape_axis)] = None
    m: Sizes = None
    n: Sizes = None
    k: Sizes = None
    alpha: Scalars = None
    beta: Scalars = None
    pad: Distances = None
    lda: Sizes = None
    ldb: Sizes = None
    ldc: Sizes = None
    offset: Distances = None
    offset_a: Distances = None
    offset_b: Distances = None
    offset_c: Distances = None
    workspace: Annotated[Axis | None, PlainValidator(plain_axis(values.workspace))] = None
    init: Annotated[Axis | None, PlainValidator(plain_axis(values.init))] = None

    def written(self) -> dict[str, Axis]:
        return {key: axis for key, axis in self if isinstance(axis, Axis)}


def _not_empty(rule: Axes) -> Axes:
    if not rule.written():
        raise ValueError("a rule with no keys would exclude everything")
    return rule


class Suite(Axes):
    name: Name
    needs_gpu: bool = False
    every_gpu: bool = False
    param_mask: Annotated[int | None, PlainValidator(values.mask)] = None
    exclude: OneOrMore[Annotated[Axes, AfterValidator(_not_empty)]] = []
    threshold: Annotated[float | None, PlainValidator(values.threshold)] = None
    weight: OneOrMore[Annotated[float, PlainValidator(values.weight)]] = [1.0]

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        written = self.written()
        for shorthand, keys in _SHORTHANDS.items():
            if shorthand in written and (both := [key for key in keys if key in written]):
                raise ValueError(f"{shorthand} and {both[0]} set the same thing; keep one")
        missing = [key for key in _SHORTHANDS["shape"] if key not in written]
        if "shape" not in written and missing:
            lacks = "shape" if len(missing) == 3 else " and ".join(missing)
            raise ValueError(f"{lacks} is missing; give shape, or all of m, n and k")
        if len(self.weight) not in (1, len(self.shape or ()) or 1):
            raise ValueError("weight is one number, or a list with one for each item of shape")
        return self

    def weights(self) -> dict[tuple[int, int, int], float]:
        """By shape, if each has its own. A shape that is written twice has the sum."""
        totals: dict[tuple[int, int, int], float] = {}
        if self.shape and len(self.weight) > 1:
            for shape, weight in zip(self.shape, self.weight, strict=True):
                totals[shape] = totals.get(shape, 0.0) + weight
        return totals
