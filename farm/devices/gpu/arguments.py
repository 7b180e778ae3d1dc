"""Packs the arguments of the kernels in `kernels/`. The layouts must match their structs."""

import struct
from functools import lru_cache
from itertools import accumulate
from typing import Any

import cupy
import numpy as np

from farm.devices.base import EpilogueOp
from farm.model.groups import Group
from farm.model.matrix import Matrix, Pattern
from farm.model.memory.arrays import Array
from farm.model.number_formats import Format

__all__ = [
    "by_value",
    "groups_on_device",
    "pack_matrix",
    "pack_pattern",
    "pack_scales",
    "pack_step",
    "tile_count",
]

_FORMATS = (
    *("f64", "f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"),
    *("i8", "i32", "e2m1", "i4"),
)
_FORMAT_NUMBERS = {name: number for number, name in enumerate(_FORMATS)}
_REFERENCE_TILE = 64


def pack_matrix(x: Matrix) -> Array:
    """Pack a matrix as the kernels' `struct Matrix`."""
    end = x.lead + (x.batch - 1) * x.step + x.span
    shape = x.rows, x.cols, x.ld, x.row_major, x.lead, end, x.stride
    batch = x.batch, x.step, x.interleaved, x.scattered
    modes = len(x.modes), _modes_on_device(x.modes).data.ptr if x.modes else 0
    fields = x.start, _format_number(x.format), x.format.parts, x.conjugated, *shape, *batch, *modes
    return by_value(struct.pack("17Q", *fields))


@lru_cache(64)
def _modes_on_device(modes: tuple[tuple[int, int], ...]) -> Any:
    return cupy.asarray(modes, np.uint64)


def _format_number(number_format: Format) -> int:
    return _FORMAT_NUMBERS[number_format.part.name]


def pack_pattern(p: Pattern) -> Array:
    """Pack a pattern as the kernels' `struct Pattern`."""
    thinning = p.groups, p.phase % p.groups, p.k_is_row, *p.gap, p.pruned
    rest = *thinning, p.fraction_bits, p.k_period, *p.part_of
    return by_value(struct.pack("2Qd11Q", p.fill, p.key, p.scale, *rest))


def pack_step(step: EpilogueOp) -> bytes:
    """Pack an epilogue operation as the kernels' `struct Step`."""
    head = struct.pack(
        "4Q", step.operation, _format_number(step.format), step.format.parts, step.along
    )
    return head + pack_pattern(step.values).tobytes()


def by_value(packed: bytes) -> Array:
    """Wrap bytes in a host array of one element, which CuPy passes to a kernel as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}")


def pack_scales(scales: Matrix | None) -> bytes:
    """Pack an operand's scales as the kernels' `struct Scales`."""
    if scales is None:
        return struct.pack("6Q", *[0] * 6)
    shifts = (side.bit_length() - 1 for side in scales.block)
    return struct.pack("6Q", scales.pointer, *shifts, scales.step, *scales.batch_strides(1)[1:])


def tile_count(rows: int, cols: int) -> int:
    """Return the number of blocks that the reference kernel needs for a matrix of this size."""
    return -(-rows // _REFERENCE_TILE) * -(-cols // _REFERENCE_TILE)


@lru_cache(16)
def groups_on_device(groups: tuple[Group, ...]) -> tuple[Any, int]:
    """Return an array of the kernels' `struct Group`, and the number of tiles in all groups."""
    *firsts, tiles = accumulate((tile_count(len(m), len(n)) for m, n, _ in groups), initial=0)
    table = [
        (m.start, m.stop, n.start, n.stop, k.start, k.stop, first)
        for (m, n, k), first in zip(groups, firsts, strict=True)
    ]
    return cupy.asarray(table, np.uint64), tiles
