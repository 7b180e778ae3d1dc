"""The `Cpu` class: memory, fills, hashes and clocks on the host."""

import ctypes
import mmap
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from farm.devices.base import Allocation, Deviation, Digest, ReferenceCheck
from farm.devices.cpu.blocks import BLOCK_ELEMENTS, blocks, indices, inside_blocks, outside_blocks
from farm.devices.cpu.checksums import checksums_agree
from farm.devices.cpu.expected import logical_values
from farm.devices.cpu.reference import compared_tiles
from farm.devices.eager import EagerGraph
from farm.devices.generator import generate, hashed
from farm.model.backend import Call
from farm.model.matrix import Fill, Matrix, Pattern
from farm.model.memory.arrays import (
    Array,
    as_bits,
    host_buffers,
    host_bytes,
    packed,
    parts_of,
    used_rows,
)
from farm.model.platforms import CPU, DeviceKind, Platform
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.host import cpu_device_id
from farm.model.run.result import LISTED_ELEMENTS, Telemetry

__all__ = ["Cpu"]

# This is several times the size of the L2 cache of any current core.
_FLUSH_BYTES = 8 << 20

# The matrix that `churn` multiplies is small enough to stay in the cache.
_CHURN_SIDE = 64

# The fraction of host memory that may be used for operands. Widened copies need twice as much in
# addition, and Linux kills a process if memory runs out.
_MEMORY_SHARE = 0.25

# The inaccessible region on each side of an isolated operand. It takes no memory, and is large so
# that an index that is a few lines too high still lands in it.
_FENCE_BYTES = 16 << 20
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Cpu:
    """One CPU worker's device. All operations are synchronous, and are documented in `Device`."""

    kind: DeviceKind = "cpu"
    platform: Platform = CPU
    stream = second_stream = 0
    multiprocessors = 1

    def __init__(self, slot: int = 0) -> None:
        self._slot = slot
        self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.usable_memory = int(self._memory * _MEMORY_SHARE)
        self._flush_buffer = np.ones(_FLUSH_BYTES // 8, np.uint64)
        self._square = np.ones((_CHURN_SIDE, _CHURN_SIDE))
        self._second_thread = ThreadPoolExecutor(1)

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

    def write(self, address: int, contents: Array) -> None:
        ctypes.memmove(address, contents.ctypes.data, contents.nbytes)

    def isolate(self, address: int, size: int, at_end: bool, alignment: int) -> Allocation:
        pages = size + -size % mmap.PAGESIZE
        whole = self.allocate(pages + 2 * _FENCE_BYTES)
        first = whole.address + _FENCE_BYTES
        for fence in (whole.address, first + pages):
            if _mprotect(fence, _FENCE_BYTES, _PROT_NONE):
                raise MemoryError(os.strerror(ctypes.get_errno()))
        start = first + (pages - size) // alignment * alignment * at_end
        ctypes.memmove(start, address, size)
        return Allocation(start, size, whole)

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        buffers, zero = host_buffers(matrix), np.zeros(1, np.uint64)
        is_uniform = inside.fill in (Fill.NAN, Fill.CONSTANT) and not inside.pruned
        for block, *place in inside_blocks(matrix, buffers):
            member, row, col = [zero] * 3 if is_uniform else place
            values = logical_values(inside, matrix, member, row, col)
            block[...] = values.conj() if matrix.conjugated else values
        for positions in outside_blocks(matrix):
            buffers[:, positions] = generate(outside, matrix.format, positions, zero, 1)
        if matrix.format.packing > 1:
            host_bytes(matrix.start, matrix.end - matrix.start)[...] = packed(buffers)

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest:
        x, buffers, used = matrix, host_buffers(matrix), used_rows(matrix)
        within = (
            _hash_sum(block, (b * x.rows + i) * x.cols + j, True if used is None else used[b, i])
            for block, b, i, j in inside_blocks(x, buffers)
        )
        around = (_hash_sum(buffers[:, positions], positions) for positions in outside_blocks(x))
        return Digest(sum(within) % 2**64, sum(around) % 2**64, tuple(map(_hash_buffers, inputs)))

    def queue_digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Callable[[], Digest]:
        digest = self.digest(matrix, inputs)
        return lambda: digest

    def add_hash(self, matrix: Matrix, address: int) -> None:
        total = host_bytes(address, 8).view(np.uint64)
        total += np.uint64(_hash_buffers(matrix))

    def count_non_finite(self, matrix: Matrix) -> tuple[int, int]:
        nans, not_finite, used = 0, 0, used_rows(matrix)
        for block, member, row, _ in inside_blocks(matrix, host_buffers(matrix)):
            where = True if used is None else used[member, row]
            nans += int(np.isnan(block).sum(where=where))
            not_finite += int((~np.isfinite(block)).sum(where=where))
        return nans, not_finite - nans

    def checksums_agree(self, check: ReferenceCheck, key: int) -> bool:
        return checksums_agree(check, key)

    def compare(self, check: ReferenceCheck) -> Deviation:
        c = check.operands.c
        wrong_count = nan_count = 0
        first: list[int] = []
        worst = error_squares = scale_squares = 0.0
        for place, _, scale, error in compared_tiles(check):
            nan_count += int(np.isnan(error).sum())
            error[np.isnan(error)] = np.inf
            with np.errstate(all="ignore"):
                worst = max(worst, float((error / scale).max()))
                error_squares += float(np.square(error).sum())
            scale_squares += float(np.square(scale).sum())
            member, i, j = indices(*place)
            wrong = ((member * c.rows + i) * c.cols + j)[error > check.limit * scale]
            wrong_count += wrong.size
            first = sorted(first + wrong[:LISTED_ELEMENTS].tolist())[:LISTED_ELEMENTS]
        return Deviation(wrong_count, tuple(first), nan_count, worst, error_squares, scale_squares)

    def reference(self, check: ReferenceCheck) -> tuple[Array, Array]:
        c = check.operands.c
        wrong = np.zeros((c.batch, c.rows, c.cols), bool)
        values = np.zeros(wrong.shape, np.complex128 if c.format.parts == 2 else np.float64)
        for place, expected, scale, error in compared_tiles(check):
            values[place], wrong[place] = expected, ~(error <= check.limit * scale)
        return values, wrong

    def capture(self, calls: Sequence[Call]) -> EagerGraph:
        return EagerGraph(calls)

    def overlap(self, background: Callable[[], None], foreground: Callable[[], None]) -> None:
        started, ended = threading.Event(), threading.Event()

        def repeat() -> None:
            started.set()
            while not ended.is_set():
                background()

        running = self._second_thread.submit(repeat)
        started.wait()
        try:
            foreground()
        finally:
            ended.set()
            running.result()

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

    def energy_mj(self) -> None:
        return None


def _hash_buffers(x: Matrix) -> int:
    """Return the sum of the hashes of all 8-byte words in the matrix's buffers."""
    words = host_bytes(x.start, x.end - x.start).view(np.uint64)
    parts = blocks([len(words)], [BLOCK_ELEMENTS])
    return sum(int(hashed(words[part], *indices(*part)).sum()) for part in parts) % 2**64


def _hash_sum(block: Array, index: Array, where: Array | bool = True) -> int:
    """Return the sum of the hashes of each element's bits and index, where `where` is true."""
    parts = parts_of(block)
    return sum(
        int(hashed(as_bits(part).astype(np.uint64), index * len(parts) + number).sum(where=where))
        for number, part in enumerate(parts)
    )
