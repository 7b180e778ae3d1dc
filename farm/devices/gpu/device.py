"""Implements `Device` for a GPU, with CuPy and the kernels in `kernels/`."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np

from farm.devices.base import Allocation, Deviation, Digest, Graph, ReferenceCheck
from farm.devices.gpu import KERNEL_PREFIX, KERNELS, kernel_source
from farm.devices.gpu.arguments import (
    by_value,
    groups_on_device,
    pack_matrix,
    pack_pattern,
    pack_scales,
    pack_step,
    tile_count,
)
from farm.devices.gpu.faults import device_faults
from farm.model.backend import Call
from farm.model.matrix import Matrix, Pattern
from farm.model.memory.arrays import Array, used_rows
from farm.model.platforms import DeviceKind, Platform
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import LISTED_ELEMENTS, Telemetry

__all__ = ["Gpu"]

_OPTIONS: tuple[str, ...] = ("-std=c++17",)

# These values must match the definitions in the .cu files.
_DEVIATION = struct.Struct(f"2Q3d{LISTED_ELEMENTS}Q")
_THREADS = 256
_BLOCK_BYTES = 16
_PLAIN_FORMATS = ("f64", "f32", "f16", "bf16")

# The minimum number of columns per thread in a checksum. With fewer, adding up the threads' partial
# sums would cost more than computing them.
_MIN_COLUMNS_PER_THREAD = 16

# This many resident blocks hide memory latency. The kernels loop over the remaining work.
_BLOCKS_PER_SM = 8

# The flush reads this multiple of the last cache's size. A cache does not evict strictly by age,
# so reading its size only once would leave some old lines.
_FLUSH_FACTOR = 2

# The fraction of GPU memory that may be used for operands. The remainder is for the processes'
# contexts, loaded kernels and graphs.
_MEMORY_SHARE = 0.9

# CuPy's pool may keep this much unused memory for the next case.
_SPARE_BYTES = 256 << 20

_MAX_STALL_US = 50_000


class Gpu(ABC):
    """The first visible GPU. Its operations are documented in `Device`.

    Each platform has a subclass, for what CuPy does not offer on both.
    """

    kind: DeviceKind = "gpu"
    platform: Platform

    def __init__(self, properties: dict[str, Any], cache_bytes: int, ticks_per_us: float) -> None:
        """`cache_bytes` is the size of the largest cache, and `ticks_per_us` the clock's rate."""
        self._ticks_per_us = ticks_per_us
        self.usable_memory = int(properties["totalGlobalMem"] * _MEMORY_SHARE)
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._max_blocks = self.multiprocessors * _BLOCKS_PER_SM
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Make the stream current permanently. With `use()`, the end of any `with` block would
        # switch back to the default stream.
        self._stream.__enter__()
        self.stream: int = self._stream.ptr
        self._second_stream = cupy.cuda.Stream(non_blocking=True)
        self.second_stream: int = self._second_stream.ptr
        self._kernels = _compile(self.platform)
        # A captured call's temporaries return to CuPy's default pool, although each replay writes
        # them again. So the results of checks need a pool of their own.
        self._results_pool = cupy.cuda.MemoryPool()
        self._flush_buffer = cupy.zeros(_FLUSH_FACTOR * cache_bytes, np.uint8)

    @abstractmethod
    def describe(self) -> DeviceInfo: ...

    @abstractmethod
    def telemetry(self) -> Telemetry: ...

    @abstractmethod
    def energy_mj(self) -> float | None: ...

    @abstractmethod
    def capture(self, calls: Sequence[Call]) -> Graph: ...

    @device_faults
    def allocate(self, size: int) -> Allocation:
        memory = cupy.cuda.Memory(size)
        return Allocation(memory.ptr, size, memory)

    @device_faults
    def read(self, address: int, size: int) -> Array:
        contents = np.empty(size, np.uint8)
        kind = cupy.cuda.runtime.memcpyDeviceToHost
        cupy.cuda.runtime.memcpyAsync(contents.ctypes.data, address, size, kind, self.stream)
        self._stream.synchronize()
        return contents

    @device_faults
    def write(self, address: int, contents: Array) -> None:
        # The runtime has finished reading pageable host memory when this call returns.
        kind, source = cupy.cuda.runtime.memcpyHostToDevice, contents.ctypes.data
        cupy.cuda.runtime.memcpyAsync(address, source, contents.nbytes, kind, self.stream)

    @device_faults
    def isolate(self, address: int, size: int, at_end: bool, alignment: int) -> Allocation:
        copy, kind = self.allocate(size), cupy.cuda.runtime.memcpyDeviceToDevice
        cupy.cuda.runtime.memcpyAsync(copy.address, address, size, kind, self.stream)
        return copy

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        arguments = (
            pack_matrix(matrix),
            matrix.copies,
            pack_pattern(inside),
            pack_pattern(outside),
        )
        self._run("fill", self._blocks(matrix.stride // _BLOCK_BYTES), *arguments)

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest:
        return self.queue_digest(matrix, inputs)()

    @device_faults
    def queue_digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Callable[[], Digest]:
        count = 2 + len(inputs)
        sums = self._zeros(8 * count)
        blocks = -(-self._blocks(matrix.copies * matrix.stride // _BLOCK_BYTES) // matrix.copies)
        arguments = pack_matrix(matrix), _used_rows_on_device(matrix), sums.ptr
        self._run("digest", blocks, *arguments, copies=matrix.copies)
        for place, x in enumerate(inputs, 2):
            self.add_hash(x, sums.ptr + 8 * place)

        def result() -> Digest:
            inside, outside, *input_sums = self.read(sums.ptr, 8 * count).view(np.uint64).tolist()
            return Digest(inside, outside, tuple(input_sums))

        return result

    def add_hash(self, matrix: Matrix, address: int) -> None:
        length = (matrix.end - matrix.start) // _BLOCK_BYTES
        self._run("seal", self._blocks(length), matrix.start, length, address)

    @device_faults
    def count_non_finite(self, matrix: Matrix) -> tuple[int, int]:
        counts = self._zeros(16)
        arguments = pack_matrix(matrix), _used_rows_on_device(matrix), counts.ptr
        self._run("count_non_finite", self._blocks(matrix.stride // _BLOCK_BYTES), *arguments)
        nans, infinities = self.read(counts.ptr, 16).view(np.uint64).tolist()
        return nans, infinities

    @device_faults
    def checksums_agree(self, check: ReferenceCheck, key: int) -> bool:
        a, b, c = check.operands[:3]
        groups, (a_scales, b_scales) = c.groups, check.operands.scales
        # Each member or group has its own vector of sums, unless the groups' ranges are disjoint.
        own_b_r = b.batch > 1 or (groups and c.batch == 1)
        own_residue = a.batch > 1 or c.batch > 1
        b_step, c_step = b.rows if own_b_r else 0, c.rows if own_residue else 0
        others = (len(groups) or c.batch) - 1
        lengths = [
            (x.rows + others * step) * c.format.parts for x, step in ((c, c_step), (b, b_step))
        ]
        memory = self._zeros(8 * (1 + sum(lengths)))
        mismatch, residue, b_r = memory.ptr, memory.ptr + 8, memory.ptr + 8 * (1 + lengths[0])
        table = groups_on_device(groups)[0].data.ptr if groups else 0

        def weigh(x: Matrix, sides: str, scales: Matrix | None, *factors: complex) -> None:
            """Launch the `weigh` kernel. `factors` are its `factor` and `c0_factor`."""
            dimensions = ["mnk".index(side) for side in sides]
            members = 1 if groups else b.batch if sides == "kn" else c.batch
            heights = [len(group[dimensions[0]]) for group in groups] or [members * x.rows]
            most_shares = self._max_blocks * _THREADS // sum(heights)
            shares = max(1, min(x.cols // _MIN_COLUMNS_PER_THREAD, most_shares))
            weights = b_r if sides == "mk" else 0, key, b_step
            sums = (b_r, b_step) if sides == "kn" else (residue, c_step)
            parts = (int(part) for each in factors for part in (each.real, each.imag))
            fields = *weights, *sums, members, shares, *parts, mismatch, table, *dimensions
            task = by_value(struct.pack("7Q4q4Q", *fields) + pack_scales(scales))
            arguments = pack_matrix(x), task, pack_pattern(check.c0)
            self._run("weigh", self._blocks(max(heights) * shares), *arguments, copies=len(heights))

        if check.alpha:
            weigh(b, "kn", b_scales, 1, 0)
            weigh(a, "mk", a_scales, -check.alpha, 0)
        weigh(c, "mn", None, 1, check.beta)
        self._run("any_nonzero", self._blocks(lengths[0]), residue, lengths[0], mismatch)
        return not self.read(mismatch, 8).any()

    def compare(self, check: ReferenceCheck) -> Deviation:
        return self._compare(check, listing=(0, 0))

    def reference(self, check: ReferenceCheck) -> tuple[Array, Array]:
        c = check.operands.c
        sizes = 8 * c.format.parts * c.size, c.size
        memory = list(map(self._zeros, sizes))
        self._compare(check, listing=(memory[0].ptr, memory[1].ptr))
        kinds = np.complex128 if c.format.parts == 2 else np.float64, np.bool_
        expected, wrong = (
            self.read(each.ptr, size).view(kind).reshape(c.batch, c.rows, c.cols)
            for each, size, kind in zip(memory, sizes, kinds, strict=True)
        )
        return expected, wrong

    @device_faults
    def overlap(self, background: Callable[[], None], foreground: Callable[[], None]) -> None:
        # A graph can capture these events, and then has two parallel branches.
        self._second_stream.wait_event(self._stream.record())
        try:
            with self._second_stream:
                background()
            foreground()
        finally:
            self._stream.wait_event(self._second_stream.record())

    def flush_cache(self) -> None:
        count = self._flush_buffer.size // 16
        self._run("sweep", self._blocks(count), self._flush_buffer, count, self._flush_buffer)

    def churn(self) -> None:
        self._run("churn", self._max_blocks, np.float32(0.5), self._flush_buffer)

    def stall(self, microseconds: float) -> None:
        limited = min(microseconds, _MAX_STALL_US)
        self._run("stall", 1, int(limited * self._ticks_per_us), int(limited * 1000))

    @device_faults
    def release(self) -> None:
        for pool in (cupy.get_default_memory_pool(), self._results_pool):
            if pool.free_bytes() > _SPARE_BYTES:
                pool.free_all_blocks()

    @device_faults
    def mark(self) -> Any:
        return self._stream.record()

    @device_faults
    def microseconds(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end)) * 1e3

    @device_faults
    def synchronize(self) -> None:
        self._stream.synchronize()

    @device_faults
    def _compare(self, check: ReferenceCheck, listing: tuple[int, int]) -> Deviation:
        """Run the reference kernel. `listing` has the addresses for per-element output, or 0s."""
        (a, b, c), (a_scales, _) = check.operands[:3], check.operands.scales
        out = self._zeros(_DEVIATION.size)
        alpha, beta, steps = check.alpha, check.beta, check.steps
        numbers = alpha.real, alpha.imag, beta.real, beta.imag, check.floor, check.limit
        scalars = by_value(struct.pack("6d2Q", *numbers, len(steps), check.c0_along))
        packed = (
            cupy.asarray(np.frombuffer(b"".join(map(pack_step, steps)), np.uint8)) if steps else 0
        )
        table, tiles = 0, c.batch * tile_count(c.rows, c.cols)
        if c.groups:
            table, tiles = groups_on_device(c.groups)
        factors = [pack_matrix(a).tobytes(), pack_matrix(b).tobytes()]
        factors += map(pack_scales, check.operands.scales)
        arguments = (
            *(by_value(b"".join(factors)), pack_matrix(c), pack_pattern(check.c0), scalars, packed),
            *(table, len(c.groups), out.ptr),
        )
        is_plain = a.format.name in _PLAIN_FORMATS and not (a.modes or b.modes or a_scales)
        kernel = "compare_plain" if is_plain else "compare_general"
        self._run(kernel, tiles, *arguments, by_value(struct.pack("2Q", *listing)))
        found = _DEVIATION.unpack(self.read(out.ptr, _DEVIATION.size).tobytes())
        wrong, nans, worst, errors, scales, *first = found
        indices = tuple(index ^ (2**64 - 1) for index in first if index)
        return Deviation(wrong, indices, nans, worst, errors, scales)

    @device_faults
    def _zeros(self, size: int) -> Any:
        memory = self._results_pool.malloc(size)
        cupy.cuda.runtime.memsetAsync(memory.ptr, 0, size, self.stream)
        return memory

    def _blocks(self, threads: int) -> int:
        """Return the number of blocks to launch for this many threads of work."""
        return int(min(-(-threads // _THREADS), self._max_blocks))

    @device_faults
    def _run(self, kernel: str, blocks: int, *arguments: Any, copies: int = 1) -> None:
        """Launch a kernel. Python integers are passed as 64 bits, so they can be addresses."""
        self._kernels[kernel]((blocks, copies), (_THREADS,), arguments)


def _used_rows_on_device(matrix: Matrix) -> Any:
    """Return the kernels' argument `used_rows`."""
    return 0 if (flags := used_rows(matrix)) is None else cupy.asarray(flags)


def _compile(platform: Platform) -> dict[str, Any]:
    """Compile the files of kernels in parallel, and return the kernels by name.

    CuPy caches the result on disk.
    """

    def kernels_of(file: str) -> dict[str, Any]:
        # A new thread has no current context.
        cupy.cuda.runtime.setDevice(0)
        module = cupy.RawModule(code=kernel_source(platform.runtime, file), options=_OPTIONS)
        return {name: module.get_function(KERNEL_PREFIX + name) for name in KERNELS[file]}

    with ThreadPoolExecutor(len(KERNELS)) as pool:
        return {name: x for found in pool.map(kernels_of, KERNELS) for name, x in found.items()}
