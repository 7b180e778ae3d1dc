"""The `[[suite]]` tables."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, PlainValidator, ValidationInfo, model_validator

from farm.model.case import KINDS
from farm.model.invalid_calls import PROBES
from farm.spec import contraction_values, values
from farm.spec.axis_values import AxisValues, d_axis, integer_axis, plain_axis, shape_axis
from farm.spec.own_kernels import backend_name
from farm.spec.planning.training_passes import pass_name
from farm.spec.tables.toml_file import Line, Name, OneOrMore, TomlTable

__all__ = ["AxesTable", "Suite"]

_LEADING = ("lda", "ldb", "ldc")
_OFFSETS = ("offset_a", "offset_b", "offset_c")
_STRIDES = ("stride_a", "stride_b", "stride_c")
_SHORTHANDS = {"shape": ("m", "n", "k"), "pad": _LEADING, "offset": _OFFSETS}

_COMMON = {"kind", "backend", "dtype", "out_dtype", "compute", "shape"}
_OF_MATRICES = {*"mnk", "transpose", "layout", "alpha", "beta", "pad", *_LEADING}
_OF_TIMED = {"offset", *_OFFSETS, "workspace", "init", "algo"}
_OF_BATCHES = {"batch", "batch_mode", "pointer_mode"}
_KEYS_OF_KIND = {
    "gemm": {
        *(_COMMON | _OF_MATRICES | _OF_TIMED | _OF_BATCHES),
        *("gap", *_STRIDES, "b_dtype", "scale_a", "scale_b", "scale_d", "epilogue", "passes"),
    },
    "contraction": _COMMON | _OF_TIMED | {"einsum", "d"},
    "sparse": _COMMON | _OF_MATRICES | _OF_TIMED | {"b_dtype"},
    "contract": _COMMON | _OF_MATRICES | _OF_BATCHES | {"probe"},
}

# What a kind has where the suite is silent, if not the frozen default.
_DEFAULTS_OF_KIND: dict[str, dict[str, tuple[Any, ...]]] = {
    "contraction": {"layout": ("row",), "transpose": ("NT",), "d": ("add",)},
    "sparse": {"layout": ("row",), "dtype": ("f16",)},
    "contract": {"shape": ((16, 32, 64),), "beta": (0.5,), "probe": tuple(PROBES)},
}


def _backends(written: object, info: ValidationInfo) -> AxisValues:
    assert info.context is not None
    return plain_axis(partial(backend_name, known=info.context))(written)


def _each(parse: Callable[[object], Hashable]) -> PlainValidator:
    return PlainValidator(plain_axis(parse))


Dtypes = Annotated[AxisValues | None, _each(values.dtype)]
Scalars = Annotated[AxisValues | None, _each(values.complex_scalar)]
Scales = Annotated[AxisValues | None, _each(values.scale)]
Sizes = Annotated[AxisValues | None, PlainValidator(integer_axis(least=1))]
Distances = Annotated[AxisValues | None, PlainValidator(integer_axis(least=0))]
Strides = Annotated[AxisValues | None, PlainValidator(integer_axis(0, values.LARGEST_STRIDE))]


class AxesTable(TomlTable):
    """A suite's axes, or those that a rule matches. None: not written."""

    kind: Annotated[AxisValues | None, _each(values.choice("kind", dict.fromkeys(KINDS, ())))] = (
        None
    )
    backend: Annotated[AxisValues | None, PlainValidator(_backends)] = None
    dtype: Dtypes = None
    b_dtype: Dtypes = None
    out_dtype: Annotated[AxisValues | None, _each(values.out_dtype)] = None
    compute: Annotated[AxisValues | None, _each(values.compute)] = None
    transpose: Annotated[AxisValues | None, _each(values.transpose)] = None
    layout: Annotated[AxisValues | None, _each(values.layout)] = None
    shape: Annotated[AxisValues | None, PlainValidator(shape_axis)] = None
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
    workspace: Annotated[AxisValues | None, _each(values.workspace)] = None
    init: Annotated[AxisValues | None, _each(values.init)] = None
    batch: Sizes = None
    batch_mode: Annotated[AxisValues | None, _each(values.batch_mode)] = None
    stride_a: Strides = None
    stride_b: Strides = None
    stride_c: Strides = None
    gap: Distances = None
    pointer_mode: Annotated[AxisValues | None, _each(values.pointer_mode)] = None
    scale_a: Scales = None
    scale_b: Scales = None
    scale_d: Scales = None
    epilogue: Annotated[AxisValues | None, _each(values.epilogue)] = None
    algo: Annotated[AxisValues | None, _each(values.algo)] = None
    einsum: Annotated[AxisValues | None, _each(contraction_values.einsum)] = None
    d: Annotated[AxisValues | None, PlainValidator(d_axis)] = None
    probe: Annotated[
        AxisValues | None, _each(values.choice("probe", dict.fromkeys(PROBES, ())))
    ] = None

    def written(self) -> dict[str, AxisValues]:
        return {key: axis for key, axis in self if isinstance(axis, AxisValues)}


def _not_empty(rule: AxesTable) -> AxesTable:
    if not rule.written():
        raise ValueError("a rule with no keys would exclude everything")
    return rule


class Suite(AxesTable):
    name: Name
    enabled: bool = True
    reason: Line | None = None
    needs_gpu: bool = False
    every_gpu: bool = False
    device_faults: bool = False
    passes: Annotated[AxisValues | None, _each(pass_name)] = None
    param_mask: Annotated[int | None, PlainValidator(values.mask)] = None
    exclude: OneOrMore[Annotated[AxesTable, AfterValidator(_not_empty)]] = []
    threshold: Annotated[float | None, PlainValidator(values.threshold)] = None
    weight: OneOrMore[Annotated[float, PlainValidator(values.weight)]] = [1.0]

    @property
    def only_kind(self) -> str:
        return str(self.kind[0]) if self.kind else "gemm"

    @property
    def weighted(self) -> bool:
        return "weight" in self.model_fields_set

    def axes(self) -> dict[str, AxisValues]:
        """Those that are written, and the kind's own defaults."""
        written = self.written()
        defaults = _DEFAULTS_OF_KIND.get(self.only_kind, {})
        kept = (key for key in defaults if key != "shape" or written.keys().isdisjoint("mnk"))
        return {key: AxisValues((defaults[key],)) for key in kept} | written

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        kind = self.only_kind
        if len(set(self.kind or ())) > 1:
            raise ValueError("a suite has one kind; write a suite for each")
        for key in sorted(self.written().keys() - _KEYS_OF_KIND[kind]):
            others = " or ".join(f'"{each}"' for each in KINDS if key in _KEYS_OF_KIND[each])
            raise ValueError(f'{key} does not apply to kind "{kind}"; it belongs to {others}')
        if any(isinstance(shape, str) != (kind == "contraction") for shape in self.shape or ()):
            raise ValueError(
                'shape: kind "contraction", and no other, has shapes such as '
                "{ g = [2], m = [4, 8], n = [16], k = [32] }"
            )
        if kind == "contraction" and not self.shape:
            raise ValueError(
                "shape is missing; write as { g = [2], m = [4, 8], n = [16], k = [32] }"
            )
        if self.device_faults and kind != "contract":
            raise ValueError('device_faults belongs to kind "contract"')
        return self

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        written = self.axes()
        for shorthand, keys in _SHORTHANDS.items():
            if shorthand in written and (both := [key for key in keys if key in written]):
                raise ValueError(f"{shorthand} and {both[0]} set the same thing; keep one")
        missing = [key for key in _SHORTHANDS["shape"] if key not in written]
        if "shape" not in written and missing:
            lacks = "shape" if len(missing) == 3 else " and ".join(missing)
            raise ValueError(f"{lacks} is missing; give shape, or all of m, n and k")
        if len(self.weight) not in (1, len(self.shape or ()) or 1):
            raise ValueError("weight is one number, or a list with one for each item of shape")
        if not self.batch and (idle := [key for key in ("gap", *_STRIDES) if key in written]):
            raise ValueError(f"{idle[0]} needs a batch")
        if not self.enabled and not self.reason:
            raise ValueError("a suite that is not enabled needs a reason")
        return self

    @model_validator(mode="after")
    def _check_passes(self) -> Self:
        if not self.passes:
            return self
        if fixed := [key for key in (*_LEADING, *_STRIDES) if getattr(self, key)]:
            raise ValueError(f"{fixed[0]} cannot serve every pass; use pad and gap")
        if "row" in (self.layout or ()):
            raise ValueError("passes are column-major")
        if self.transpose and not (self.batch and {*self.transpose} <= {"TN", "NN"}):
            raise ValueError(
                "a layer's passes have their own transposes; with a batch, transpose is that of "
                "the forward product, TN or NN"
            )
        return self

    def weights(self) -> dict[object, float]:
        """By shape as written, if each has its own. A shape that is written twice has the sum."""
        totals: dict[object, float] = {}
        if self.shape and len(self.weight) > 1:
            for shape, weight in zip(self.shape, self.weight, strict=True):
                totals[shape] = totals.get(shape, 0.0) + weight
        return totals
