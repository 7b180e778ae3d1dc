"""The CPU as a device, through NumPy."""

import mmap
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from farm.measure.generator import generate, hashed
from farm.model.arrays import Array, as_bits, host_buffers, host_bytes, inside
from farm.model.backend import Call
from farm.model.device import Allocation, Comparison, Deviation, Digest
from farm.model.fingerprint import DeviceInfo
from farm.model.host import cpu_card
from farm.model.matrix import Matrix, Pattern
from farm.model.result import LISTED_ELEMENTS, Kernel, Telemetry
from farm.model.settings import DeviceKind

__all__ = ["Cpu"]

# Work goes block by block, so that temporaries stay in the cache whatever the matrix's size.
_BLOCK_ELEMENTS = 1 << 14
_REFERENCE_TILE = 256
_REFERENCE_DEPTH = 1024

# Several times the L2 cache of any current core.
_FLUSH_BYTES = 8 << 20

# Small enough to stay in the cache.
_CHURN_SIDE = 64

# Widened operands take twice as much again, and an overdraft ends in the kernel killing a process.
_MEMORY_SHARE = 0.25


@dataclass(frozen=True)
class _Sequence:
    calls: Sequence[Call]

    def launch(self) -> None:
        for call in self.calls:
            call.launch()

    def kernels(self) -> tuple[Kernel, ...]:
        return (Kernel(self.calls[0].symbol),)


class Cpu:
    kind: DeviceKind = "cpu"
    stream = 0

    def __init__(self, slot: int = 0) -> None:
        self._slot = slot
        self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.usable_memory = int(self._memory * _MEMORY_SHARE)
        self._sweep = np.ones(_FLUSH_BYTES // 8, np.uint64)
        self._square = np.ones((_CHURN_SIDE, _CHURN_SIDE))

    def describe(self) -> DeviceInfo:
        sku, driver, uuid = cpu_card(self._slot)
        return DeviceInfo(self.kind, sku, str(uuid), self._memory, driver)

    def allocate(self, size: int) -> Allocation:
        # A mapping of its own, so that a long overrun cannot reach the heap.
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(error.strerror) from None
        return Allocation(np.frombuffer(memory, np.uint8).ctypes.data, size, memory)

    def read(self, address: int, size: int) -> Array:
        return host_bytes(address, size).copy()

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        for block, rows, cols in _inside_blocks(matrix):
            block[...] = generate(inside, matrix.format, rows, cols, matrix.cols)
        for block, positions in _outside_blocks(matrix):
            block[...] = generate(outside, matrix.format, positions, np.zeros(1, np.uint64), 1)

    def digest(self, matrices: Sequence[Matrix]) -> list[Digest]:
        return [
            Digest(
                sum(_hash_sum(block, i * matrix.cols + j) for block, i, j in _inside_blocks(matrix))
                % 2**64,
                sum(_hash_sum(*each) for each in _outside_blocks(matrix)) % 2**64,
            )
            for matrix in matrices
        ]

    def weigh(self, matrix: Matrix, weights: Array) -> Array | None:
        sums = np.zeros(matrix.rows, np.uint64)
        for block, rows, cols in _inside_blocks(matrix):
            with np.errstate(invalid="ignore"):
                values = block[0].astype(np.float64)
                if not ((values == np.rint(values)) & (np.abs(values) < 2.0**53)).all():
                    return None
            sums[rows[:, 0]] += (values.astype(np.int64).view(np.uint64) * weights[cols]).sum(1)
        return sums

    def compare(self, comparison: Comparison) -> Deviation:
        c = comparison.operands.c
        a, b, got = (inside(each, host_buffers(each))[0] for each in comparison.operands[:3])
        wrong_count = nan_count = 0
        first: list[int] = []
        worst = error_squares = scale_squares = 0.0
        for rows, cols in _blocks(c.rows, c.cols, _REFERENCE_TILE, _REFERENCE_TILE):
            i, j = _indices(rows, cols)
            expected, scale = np.zeros((2, i.size, j.size))
            if comparison.alpha:
                sums, squares = _products(a[rows], b[:, cols].T)
                expected += comparison.alpha * sums
                scale += abs(comparison.alpha) * np.sqrt(squares)
            if comparison.beta:
                c0 = generate(comparison.c0, c.format, i, j, c.cols).astype(np.float64)
                expected += comparison.beta * c0
                scale += np.abs(comparison.beta * c0)
            scale += comparison.floor
            with np.errstate(all="ignore"):
                error = np.abs(got[rows, cols].astype(np.float64) - expected)
                nan_count += int(np.isnan(error).sum())
                error[np.isnan(error)] = np.inf
                worst = max(worst, float((error / scale).max()))
                error_squares += float(np.square(error).sum())
            scale_squares += float(np.square(scale).sum())
            wrong = (i * c.cols + j)[error > comparison.limit * scale]
            wrong_count += wrong.size
            first = sorted(first + wrong[:LISTED_ELEMENTS].tolist())[:LISTED_ELEMENTS]
        return Deviation(wrong_count, tuple(first), nan_count, worst, error_squares, scale_squares)

    def capture(self, calls: Sequence[Call]) -> _Sequence:
        return _Sequence(calls)

    def flush_cache(self) -> None:
        self._sweep.sum()

    def churn(self) -> None:
        np.einsum("ik,jk->ij", self._square, self._square, optimize=False)

    def mark(self) -> int:
        return time.perf_counter_ns()

    def microseconds(self, start: int, end: int) -> float:
        return (end - start) / 1e3

    def synchronize(self) -> None:
        pass

    def telemetry(self) -> Telemetry:
        return Telemetry()


def _products(left: Array, right: Array) -> tuple[Array, Array]:
    """Sums of the products of each pair of rows, and of their squares.

    Unlike `matmul`, `einsum` runs NumPy's own loops and never calls a BLAS.
    """
    sums, squares = np.zeros((2, len(left), len(right)))
    for start in range(0, left.shape[1], _REFERENCE_DEPTH):
        x, y = (
            side[:, start : start + _REFERENCE_DEPTH].astype(np.float64, order="C")
            for side in (left, right)
        )
        sums += np.einsum("ik,jk->ij", x, y, optimize=False)
        x, y = np.square(x).astype(np.float32), np.square(y).astype(np.float32)
        squares += np.einsum("ik,jk->ij", x, y, optimize=False)
    return sums, squares


def _hash_sum(block: Array, index: Array) -> int:
    return int(hashed(as_bits(block).astype(np.uint64), index).sum(dtype=np.uint64))


def _blocks(rows: int, cols: int, height: int, width: int) -> Iterator[tuple[slice, slice]]:
    for top, left in product(range(0, rows, height), range(0, cols, width)):
        yield slice(top, min(top + height, rows)), slice(left, min(left + width, cols))


def _line_blocks(lines: int, length: int) -> Iterator[tuple[slice, slice]]:
    """Blocks of whole lines, or of parts of one line."""
    return _blocks(lines, length, max(1, _BLOCK_ELEMENTS // max(length, 1)), _BLOCK_ELEMENTS)


def _indices(rows: slice, cols: slice) -> tuple[Array, Array]:
    i, j = (np.arange(part.start, part.stop, dtype=np.uint64) for part in (rows, cols))
    return i[:, None], j[None, :]


def _inside_blocks(matrix: Matrix) -> Iterator[tuple[Array, Array, Array]]:
    """Views indexed [copy, row, col], with their row and column numbers."""
    elements = inside(matrix, host_buffers(matrix))
    for lines, places in _line_blocks(matrix.outer, matrix.inner):
        rows, cols = (lines, places) if matrix.row_major else (places, lines)
        yield elements[:, rows, cols], *_indices(rows, cols)


def _outside_blocks(matrix: Matrix) -> Iterator[tuple[Array, Array]]:
    """Views of the guards and the padding, with their positions in the buffer."""
    buffers = host_buffers(matrix)
    end = matrix.lead + matrix.outer * matrix.ld
    for start, stop in ((0, matrix.lead), (end, matrix.length)):
        yield buffers[:, start:stop], np.arange(start, stop, dtype=np.uint64)
    body = buffers[:, matrix.lead : end].reshape(-1, matrix.outer, matrix.ld)
    padding = body[:, :, matrix.inner :]
    for lines, places in _line_blocks(matrix.outer, matrix.ld - matrix.inner):
        line, place = _indices(lines, places)
        yield padding[:, lines, places], line * matrix.ld + place + (matrix.lead + matrix.inner)
