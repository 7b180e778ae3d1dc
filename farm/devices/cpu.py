"""Implements `Device` for a CPU, with NumPy."""

import mmap
import os
import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from farm.devices.base import Allocation, Deviation, Digest, ReferenceCheck
from farm.devices.cpu_reference import expected_values, logical_values, to_double
from farm.devices.eager import EagerGraph
from farm.devices.generator import generate, hashed
from farm.model.backend import Call
from farm.model.matrix import Matrix, Pattern
from farm.model.memory.arrays import (
    Array,
    arranged,
    as_bits,
    host_buffers,
    host_bytes,
    inside,
    parts_of,
)
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.host import cpu_device_id
from farm.model.run.result import LISTED_ELEMENTS, Telemetry
from farm.model.run.settings import DeviceKind

__all__ = ["Cpu"]

# Matrices are processed in blocks, so that temporaries stay in the cache at any matrix size.
_BLOCK_ELEMENTS = 1 << 14
_REFERENCE_TILE = 256
_REFERENCE_DEPTH = 1024

# This is several times the size of the L2 cache of any current core.
_FLUSH_BYTES = 8 << 20

# The matrix that `churn` multiplies is small enough to stay in the cache.
_CHURN_SIDE = 64

# The fraction of host memory that may be used for operands. Widened copies need twice as much in
# addition, and Linux kills a process if memory runs out.
_MEMORY_SHARE = 0.25


class Cpu:
    """One CPU worker's device. All operations are synchronous, and are documented in `Device`."""

    kind: DeviceKind = "cpu"
    stream = 0

    def __init__(self, slot: int = 0) -> None:
        self._slot = slot
        self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.usable_memory = int(self._memory * _MEMORY_SHARE)
        self._flush_buffer = np.ones(_FLUSH_BYTES // 8, np.uint64)
        self._square = np.ones((_CHURN_SIDE, _CHURN_SIDE))

    def describe(self) -> DeviceInfo:
        sku, driver, uuid = cpu_device_id(self._slot)
        return DeviceInfo(self.kind, sku, uuid, self._memory, driver)

    def allocate(self, size: int) -> Allocation:
        # Use a separate mapping, so that a long buffer overrun cannot reach the heap.
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(error.strerror) from None
        return Allocation(np.frombuffer(memory, np.uint8).ctypes.data, size, memory)

    def read(self, address: int, size: int) -> Array:
        return host_bytes(address, size).copy()

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        for block, member, row, col in _inside_blocks(matrix):
            values = logical_values(inside, matrix, member, row, col)
            block[...] = values.conj() if matrix.conjugated else values
        buffers, zero = host_buffers(matrix), np.zeros(1, np.uint64)
        for positions in _outside_blocks(matrix):
            buffers[:, positions] = generate(outside, matrix.format, positions, zero, 1)

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest:
        x, buffers = matrix, host_buffers(matrix)
        within = (
            _hash_sum(block, (b * x.rows + i) * x.cols + j) for block, b, i, j in _inside_blocks(x)
        )
        around = (_hash_sum(buffers[:, positions], positions) for positions in _outside_blocks(x))
        return Digest(sum(within) % 2**64, sum(around) % 2**64, tuple(map(_hash_buffers, inputs)))

    def checksums_agree(self, check: ReferenceCheck, key: int) -> bool:
        a, b, c = check.operands[:3]
        weights = hashed(key, np.arange(c.cols, dtype=np.uint64))[None, None] | 1
        try:
            residue = _weighted_sums(c, c.batch, weights, check)
            if check.alpha:
                product = _weighted_sums(a, c.batch, _weighted_sums(b, b.batch, weights))
                residue -= _multiply(product, _integers(np.array([[check.alpha]])))
        except _NotIntegers:
            return False
        return not residue.any()

    def compare(self, check: ReferenceCheck) -> Deviation:
        c = check.operands.c
        wrong_count = nan_count = 0
        first: list[int] = []
        worst = error_squares = scale_squares = 0.0
        for place, _, scale, error in _compared_tiles(check):
            nan_count += int(np.isnan(error).sum())
            error[np.isnan(error)] = np.inf
            with np.errstate(all="ignore"):
                worst = max(worst, float((error / scale).max()))
                error_squares += float(np.square(error).sum())
            scale_squares += float(np.square(scale).sum())
            member, i, j = _indices(*place)
            wrong = ((member * c.rows + i) * c.cols + j)[error > check.limit * scale]
            wrong_count += wrong.size
            first = sorted(first + wrong[:LISTED_ELEMENTS].tolist())[:LISTED_ELEMENTS]
        return Deviation(wrong_count, tuple(first), nan_count, worst, error_squares, scale_squares)

    def reference(self, check: ReferenceCheck) -> tuple[Array, Array]:
        c = check.operands.c
        wrong = np.empty((c.batch, c.rows, c.cols), bool)
        values = np.empty(wrong.shape, np.complex128 if c.format.parts == 2 else np.float64)
        for place, expected, scale, error in _compared_tiles(check):
            values[place], wrong[place] = expected, ~(error <= check.limit * scale)
        return values, wrong

    def capture(self, calls: Sequence[Call]) -> EagerGraph:
        return EagerGraph(calls)

    def flush_cache(self) -> None:
        self._flush_buffer.sum()

    def churn(self) -> None:
        np.einsum("ik,jk->ij", self._square, self._square, optimize=False)

    def stall(self, microseconds: float) -> None:
        pass

    def release(self) -> None:
        pass

    def mark(self) -> int:
        return time.perf_counter_ns()

    def microseconds(self, start: int, end: int) -> float:
        return (end - start) / 1e3

    def synchronize(self) -> None:
        pass

    def telemetry(self) -> Telemetry:
        return Telemetry()


def _compared_tiles(
    check: ReferenceCheck,
) -> Iterator[tuple[tuple[slice, ...], Array, Array, Array]]:
    """Yield the slices, expected values, scales and errors of each tile of C."""
    c = check.operands.c
    a, b, got = (arranged(each, host_buffers(each)) for each in check.operands[:3])
    a, b = (np.broadcast_to(each, (c.batch, *each.shape[1:])) for each in (a, b))
    tile = max(1, _BLOCK_ELEMENTS // (c.rows * c.cols)), _REFERENCE_TILE, _REFERENCE_TILE
    for place in _blocks(got.shape, tile):
        (members, rows, cols), (member, i, j) = place, _indices(*place)
        if check.alpha:
            sums, squares = _products(a[members, rows], b[members, :, cols].swapaxes(1, 2))
        else:
            sums = squares = np.zeros((member.size, i.size, j.size))
        expected, scale = expected_values(check, sums, squares, member, i, j)
        with np.errstate(all="ignore"):
            error = np.abs(to_double(got[place]) - expected)
        yield place, expected, scale, error


def _products(left: Array, right: Array) -> tuple[Array, Array]:
    """Return the dot product of each pair of rows, and the sum of the squares of its terms.

    This uses `einsum`, which runs NumPy's own loops. `matmul` would call a BLAS.
    """
    sums: Any = 0.0
    squares: Any = np.float64(0)
    for start in range(0, left.shape[2], _REFERENCE_DEPTH):
        x, y = (to_double(side[..., start : start + _REFERENCE_DEPTH]) for side in (left, right))
        sums = sums + np.einsum("bik,bjk->bij", x, y, optimize=False)
        x, y = (np.square(np.abs(side)).astype(np.float32) for side in (x, y))
        squares = squares + np.einsum("bik,bjk->bij", x, y, optimize=False)
    return sums, squares


class _NotIntegers(Exception):
    """A matrix contains a value that is not an integer, so the checksums cannot agree."""


def _weighted_sums(
    x: Matrix, members: int, weights: Array, minus_c0: ReferenceCheck | None = None
) -> Array:
    """Multiply each member of `x` by its weight vector, modulo 2**64.

    If `minus_c0` is given, its beta C0 is first subtracted from `x`. The result is indexed [part,
    member, row].
    """
    values = np.broadcast_to(arranged(x, host_buffers(x)), (members, x.rows, x.cols))
    weights = np.broadcast_to(weights, (len(weights), members, x.cols))
    sums = np.zeros((x.format.parts, members, x.rows), np.uint64)
    height = max(1, _BLOCK_ELEMENTS // x.inner)
    sides = (height, _BLOCK_ELEMENTS) if x.row_major else (_BLOCK_ELEMENTS, height)
    for place in _blocks(values.shape, (max(1, height // x.outer), *sides)):
        batch, rows, cols = place
        block = _integers(values[place])
        if minus_c0 and minus_c0.beta:
            member, i, j = _indices(*place)
            block -= _integers(
                minus_c0.beta * to_double(logical_values(minus_c0.c0, x, member, i, j))
            )
        sums[:, batch, rows] += _multiply(block, weights[:, batch, None, cols]).sum(-1)
    return sums


def _integers(values: Array) -> Array:
    """Convert values to integers modulo 2**64, with a new first axis for the complex parts."""
    with np.errstate(invalid="ignore"):
        parts = np.array(parts_of(values), np.float64)
        if not ((parts == np.rint(parts)) & (np.abs(parts) < 2.0**53)).all():
            raise _NotIntegers
    return parts.astype(np.int64).view(np.uint64)


def _multiply(x: Array, y: Array) -> Array:
    """Multiply two results of `_integers`. If `y` is complex, `x` must also be complex."""
    if len(y) == 1:
        return x * y
    return np.array([x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]])


def _hash_buffers(x: Matrix) -> int:
    """Return the sum of the hashes of all 8-byte words in the matrix's buffers."""
    words = host_bytes(x.start, x.end - x.start).view(np.uint64)
    parts = _blocks([len(words)], [_BLOCK_ELEMENTS])
    return sum(int(hashed(words[part], *_indices(*part)).sum()) for part in parts) % 2**64


def _hash_sum(block: Array, index: Array) -> int:
    """Return the sum of the hashes of each element's bits and index."""
    parts = parts_of(block)
    return sum(
        int(hashed(as_bits(part).astype(np.uint64), index * len(parts) + number).sum())
        for number, part in enumerate(parts)
    )


def _blocks(shape: Sequence[int], block: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Return an iterator over the slices that split an array of this shape into blocks."""
    return product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, block, strict=True)
        )
    )


def _indices(*parts: slice) -> tuple[Array, ...]:
    """Return the indices in each slice, as arrays that broadcast against each other."""
    return np.ix_(*(np.arange(part.start, part.stop, dtype=np.uint64) for part in parts))


def _inside_blocks(matrix: Matrix) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield views of blocks of the matrix, with the member, row and column of each element.

    Each view is indexed [copy, slot, row, col]. A block consists of complete members, complete
    lines, or part of one line.
    """
    elements = inside(matrix, host_buffers(matrix))
    height = max(1, _BLOCK_ELEMENTS // matrix.inner)
    block = max(1, height // matrix.outer), height, _BLOCK_ELEMENTS
    for slots, lines, places in _blocks((matrix.batch, matrix.outer, matrix.inner), block):
        rows, cols = (lines, places) if matrix.row_major else (places, lines)
        slot, i, j = _indices(slots, rows, cols)
        if matrix.modes:
            line, place = (i, j) if matrix.row_major else (j, i)
            distance = slot * matrix.step + line * matrix.ld + place * matrix.pitch
            member, i, j = matrix.locate(distance)
        else:
            member = matrix.slot_of(slot)
        yield elements[:, slots, rows, cols], member, i, j


def _outside_blocks(matrix: Matrix) -> Iterator[Array]:
    """Yield the positions of the guards, the padding and the gaps in the buffer, in blocks."""
    body = (matrix.batch - 1) * matrix.step + matrix.span
    for start, stop in ((0, matrix.lead), (matrix.lead + body, matrix.length)):
        yield np.arange(start, stop, dtype=np.uint64)
    for (part,) in _blocks([body], [_BLOCK_ELEMENTS]) if body > matrix.size else ():
        (distances,) = _indices(part)
        member, row, col = matrix.locate(distances)
        outside = (member >= matrix.batch) | (row >= matrix.rows) | (col >= matrix.cols)
        yield distances[outside] + matrix.lead
