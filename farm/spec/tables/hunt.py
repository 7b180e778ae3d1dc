"""Defines the `[hunt]` table."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Self

from pydantic import model_validator

from farm.model.axes import TYPES, VIEWS
from farm.model.case import EVERY_ALGO
from farm.model.kinds import GEMM, GROUPED, kind_names
from farm.model.number_formats import FNUZ_COMBINATIONS, TYPE_COMBINATIONS
from farm.model.scaling import WRITTEN_TYPES
from farm.spec.axis_ranges import AxisValues
from farm.spec.tables.suite import AxesTable

__all__ = ["UNPINNABLE", "HuntTable", "allowed_types"]

_PINNABLE = (
    *("backend", *TYPES, *"mnk", "transpose", "layout", "alpha", "beta", "workspace"),
    *("batch", "batch_mode", "pointer_mode", "epilogue", "algo"),
    *("api", "compile", "out", *VIEWS, "deterministic"),
    *("kind", "b_dtype", "scaling", "scale_group", "fast_accum", "c_input", "strided_call"),
    *("groups", "routing", "ragged", "group_layout", "sm_count", "concurrent"),
)
UNPINNABLE = frozenset(AxesTable.model_fields).difference(_PINNABLE)


class HuntTable(AxesTable):
    """The `[hunt]` table. It pins axes: a hunt draws only the listed values for them."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if unpinnable := [key for key in self.written() if key not in _PINNABLE]:
            raise ValueError(
                f"{unpinnable[0]} cannot be set for a hunt; choose from {', '.join(_PINNABLE)}"
            )
        if EVERY_ALGO in (self.algo or ()):
            raise ValueError(
                'algo: "all" is not allowed; omit algo to draw from all instances, or list some'
            )
        if others := set(self.kind or ()) - kind_names(GEMM, GROUPED):
            raise ValueError(f"kind: a hunt cannot draw {min(others)} cases, only gemm and grouped")
        if not allowed_types(self.written()):
            raise ValueError("no GEMM takes these types together")
        return self


def allowed_types(
    pinned: Mapping[str, AxisValues], on_amd: bool = True
) -> list[list[tuple[str, str, str]]]:
    """Return the (dtype, out_dtype, compute) triples that `pinned` allows, grouped by dtype."""
    usual = TYPE_COMBINATIONS | FNUZ_COMBINATIONS if on_amd else TYPE_COMBINATIONS
    allowed = sorted(
        types
        for types in (WRITTEN_TYPES if "dtype" in pinned else usual)
        if all(name in pinned.get(axis, [name]) for axis, name in zip(TYPES, types, strict=True))
    )
    return [list(group) for _, group in groupby(allowed, itemgetter(0))]
