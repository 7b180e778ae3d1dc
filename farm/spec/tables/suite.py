"""Defines the `[[suite]]` tables."""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from farm.model.axes import (
    LEADING_DIMENSIONS,
    SHORTHANDS,
    STRIDES,
)
from farm.model.case import BURST
from farm.model.groups import MAX_GROUPS
from farm.model.invalid_calls import PROBES
from farm.model.kinds import (
    GEMM,
    KINDS,
    Kind,
)
from farm.model.text import quoted, unknown
from farm.spec import contraction_values, values
from farm.spec.axis_ranges import (
    AxisValues,
    d_axis,
    group_sizes_axis,
    integer_axis,
    plain_axis,
    shape_axis,
)
from farm.spec.own_kernels import backend_name
from farm.spec.planning.training_passes import pass_name
from farm.spec.tables.toml_file import Line, Name, OneOrMore, TomlTable

__all__ = ["AxesTable", "Suite", "undefined_suite"]


def _backends(written: object, info: ValidationInfo) -> AxisValues:
    """Parse the `backend` axis. The validation context lists the known backends."""
    assert info.context is not None
    return plain_axis(partial(backend_name, known=info.context))(written)


def _earlier_calls(written: object, info: ValidationInfo) -> AxisValues:
    """Parse the `after` axis: a list of tables, each of which has the keys of one case."""
    # Imported here, because that module expands suites, and so imports this one.
    from farm.spec.planning.earlier_calls import earlier_calls

    return AxisValues(((earlier_calls(written, info.context),),))


def _axis_of(parse: Callable[[object], Hashable]) -> PlainValidator:
    return PlainValidator(plain_axis(parse))


Booleans = Annotated[AxisValues | None, _axis_of(values.boolean)]
Views = Annotated[AxisValues | None, _axis_of(values.view)]
Scalars = Annotated[AxisValues | None, _axis_of(values.complex_scalar)]
Scales = Annotated[AxisValues | None, _axis_of(values.scale)]
Sizes = Annotated[AxisValues | None, PlainValidator(integer_axis(minimum=1))]
Distances = Annotated[AxisValues | None, PlainValidator(integer_axis(minimum=0))]
Strides = Annotated[AxisValues | None, PlainValidator(integer_axis(0, values.LARGEST_STRIDE))]


class AxesTable(TomlTable):
    """A table of axes: those of a suite, or those that a rule matches. An omitted axis is None."""

    kind: Annotated[
        AxisValues | None, _axis_of(values.choice("kind", dict.fromkeys(KINDS, ())))
    ] = None
    backend: Annotated[AxisValues | None, PlainValidator(_backends)] = None
    dtype: Annotated[AxisValues | None, _axis_of(values.dtype)] = None
    b_dtype: Annotated[AxisValues | None, _axis_of(values.b_dtype)] = None
    out_dtype: Annotated[AxisValues | None, _axis_of(values.out_dtype)] = None
    compute: Annotated[AxisValues | None, _axis_of(values.compute)] = None
    transpose: Annotated[AxisValues | None, _axis_of(values.transpose)] = None
    layout: Annotated[AxisValues | None, _axis_of(values.layout)] = None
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
    workspace: Annotated[AxisValues | None, _axis_of(values.workspace)] = None
    init: Annotated[AxisValues | None, _axis_of(values.init)] = None
    batch: Sizes = None
    batch_mode: Annotated[AxisValues | None, _axis_of(values.batch_mode)] = None
    stride_a: Strides = None
    stride_b: Strides = None
    stride_c: Strides = None
    gap: Distances = None
    pointer_mode: Annotated[AxisValues | None, _axis_of(values.pointer_mode)] = None
    scale_a: Scales = None
    scale_b: Scales = None
    scale_d: Scales = None
    epilogue: Annotated[AxisValues | None, _axis_of(values.epilogue)] = None
    algo: Annotated[AxisValues | None, _axis_of(values.algo)] = None
    einsum: Annotated[AxisValues | None, _axis_of(contraction_values.einsum)] = None
    d: Annotated[AxisValues | None, PlainValidator(d_axis)] = None
    probe: Annotated[
        AxisValues | None, _axis_of(values.choice("probe", dict.fromkeys(PROBES, ())))
    ] = None
    api: Annotated[AxisValues | None, _axis_of(values.api)] = None
    compile: Annotated[AxisValues | None, _axis_of(values.compile_mode)] = None
    out: Booleans = None
    view: Views = None
    view_a: Views = None
    view_b: Views = None
    view_c: Views = None
    deterministic: Booleans = None
    scaling: Annotated[AxisValues | None, _axis_of(values.scaling)] = None
    scale_group: Annotated[AxisValues | None, _axis_of(values.scale_group)] = None
    offset_scale_a: Distances = None
    offset_scale_b: Distances = None
    fast_accum: Booleans = None
    groups: Annotated[AxisValues | None, PlainValidator(integer_axis(1, MAX_GROUPS))] = None
    routing: Annotated[AxisValues | None, _axis_of(values.routing)] = None
    group_sizes: Annotated[AxisValues | None, PlainValidator(group_sizes_axis)] = None
    ragged: Annotated[AxisValues | None, _axis_of(values.ragged)] = None
    group_layout: Annotated[AxisValues | None, _axis_of(values.group_layout)] = None
    strided_call: Booleans = None
    c_input: Annotated[AxisValues | None, _axis_of(values.c_input)] = None
    offset_bias: Distances = None
    invariant: Annotated[AxisValues | None, _axis_of(values.invariant)] = None
    sm_count: Distances = None
    concurrent: Booleans = None
    after: Annotated[AxisValues | None, PlainValidator(_earlier_calls)] = None
    load: Annotated[AxisValues | None, _axis_of(values.load)] = None

    def written(self) -> dict[str, AxisValues]:
        """Return the axes that the file sets, with their values."""
        return {key: axis for key, axis in self if isinstance(axis, AxisValues)}


def _check_rule(rule: AxesTable) -> AxesTable:
    if not rule.written():
        raise ValueError("a rule with no keys would exclude everything")
    return rule


class Suite(AxesTable):
    """One `[[suite]]` table."""

    name: Name
    enabled: bool = True
    reason: Line | None = None
    needs_gpu: bool = False
    every_gpu: bool = False
    skus: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    device_faults: bool = False
    passes: Annotated[AxisValues | None, _axis_of(pass_name)] = None
    param_mask: Annotated[int | None, PlainValidator(values.mask)] = None
    exclude: OneOrMore[Annotated[AxesTable, AfterValidator(_check_rule)]] = []
    threshold: Annotated[float | None, PlainValidator(values.threshold)] = None
    weight: OneOrMore[Annotated[float, PlainValidator(values.weight)]] = [1.0]

    @property
    def case_kind(self) -> Kind:
        """The kind of the suite's cases. A suite has exactly one kind."""
        return KINDS[self.kind[0]] if self.kind else GEMM

    @property
    def only_kind(self) -> str:
        """The name of the suite's kind."""
        return self.case_kind.name

    @property
    def weighted(self) -> bool:
        """Whether the file sets `weight`, even if only to 1."""
        return "weight" in self.model_fields_set

    def with_default_load(self, load: str) -> Self:
        """Return the suite with the job's `load`, unless it has its own or is not timed."""
        if self.load or load == BURST or self.case_kind.is_probe:
            return self
        return self.model_copy(update={"load": AxisValues(((load,),))})

    def axes(self) -> dict[str, AxisValues]:
        """Return the axes that the file sets, plus the defaults of the suite's kind."""
        written = self.written()
        defaults = self.case_kind.defaults
        kept = (key for key in defaults if key != "shape" or written.keys().isdisjoint("mnk"))
        return {key: AxisValues((defaults[key],)) for key in kept} | written

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        kind = self.case_kind
        if len(set(self.kind or ())) > 1:
            raise ValueError("a suite can have only one kind; write a separate suite for each")
        for key in sorted(self.written().keys() - kind.job_keys):
            others = " or ".join(f'"{each}"' for each in KINDS if key in KINDS[each].job_keys)
            raise ValueError(f'{key} does not apply to kind "{kind.name}"; it belongs to {others}')
        if any(isinstance(shape, str) != kind.has_modes for shape in self.shape or ()):
            raise ValueError(
                'shape: kind "contraction" needs, and no other kind accepts, shapes such as '
                "{ g = [2], m = [4, 8], n = [16], k = [32] }"
            )
        if kind.has_modes and not self.shape:
            raise ValueError(
                "shape is missing; write one such as { g = [2], m = [4, 8], n = [16], k = [32] }"
            )
        if kind.has_groups and not (self.groups or self.group_sizes):
            raise ValueError("give groups, or group_sizes such as [[7, 0, 20, 13]]")
        if self.group_sizes and (self.groups or self.routing):
            raise ValueError("group_sizes already gives the groups; remove groups and routing")
        if self.device_faults and not kind.is_probe:
            raise ValueError('device_faults belongs to kind "contract"')
        return self

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        written = self.axes()
        for shorthand, keys in SHORTHANDS.items():
            if shorthand in written and (both := [key for key in keys if key in written]):
                raise ValueError(f"{shorthand} and {both[0]} set the same thing; keep one")
        missing = [key for key in SHORTHANDS["shape"] if key not in written]
        if "shape" not in written and missing:
            names = "shape" if len(missing) == 3 else " and ".join(missing)
            raise ValueError(f"{names} is missing; give shape, or all of m, n and k")
        if len(self.weight) not in (1, len(self.shape or ()) or 1):
            raise ValueError("weight must be one number, or a list with one per item of shape")
        if not self.batch and (needs_batch := [key for key in ("gap", *STRIDES) if key in written]):
            raise ValueError(f"{needs_batch[0]} needs a batch")
        if not self.enabled and not self.reason:
            raise ValueError("a suite that is not enabled needs a reason")
        return self

    @model_validator(mode="after")
    def _check_passes(self) -> Self:
        if not self.passes:
            return self
        if fixed := [key for key in (*LEADING_DIMENSIONS, *STRIDES) if getattr(self, key)]:
            raise ValueError(f"{fixed[0]} cannot have one value for all passes; use pad and gap")
        if "row" in (self.layout or ()):
            raise ValueError('passes need the column-major layout; remove layout = "row"')
        if self.transpose and not (self.batch and {*self.transpose} <= {"TN", "NN"}):
            raise ValueError(
                "the passes of a layer set their own transposes; set transpose only with a batch, "
                "to that of the forward product: TN or NN"
            )
        return self

    def weights(self) -> dict[object, float]:
        """Return the weight of each shape as written, or {} if one weight applies to all shapes.

        A shape that is listed twice gets the sum of its weights.
        """
        totals: dict[object, float] = {}
        if self.shape and len(self.weight) > 1:
            for shape, weight in zip(self.shape, self.weight, strict=True):
                totals[shape] = totals.get(shape, 0.0) + weight
        return totals


def undefined_suite(names: Iterable[str], defined: Collection[str]) -> str | None:
    """Return a message about the first of `names` that is not a defined suite, if there is one."""
    name = next((each for each in names if each not in defined), None)
    if name is None:
        return None
    if not defined:
        return f"unknown suite {quoted(name)}; the file has no [[suite]]"
    return unknown("suite", name, defined)
