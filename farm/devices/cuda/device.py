"""Implements `Device` for an NVIDIA GPU, with CuPy and the CUDA kernels in `kernels/`."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from farm.devices.base import Allocation, Deviation, Digest, EpilogueOp, ReferenceCheck
from farm.devices.cuda.graphs import CudaGraph, cuda_faults
from farm.devices.cuda.telemetry import GpuMonitor
from farm.model.backend import Call
from farm.model.loaded import loaded_files
from farm.model.matrix import Matrix, Pattern
from farm.model.memory.arrays import Array
from farm.model.number_formats import Format
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import LISTED_ELEMENTS, Telemetry
from farm.model.run.settings import DeviceKind

__all__ = ["Gpu"]

_SOURCES = ("elements", "buffers", "checksums", "reference", "fixed")
_OPTIONS: tuple[str, ...] = ("-std=c++17",)
_KERNELS = (
    *("fill", "digest", "seal", "weigh", "any_nonzero", "compare"),
    *("sweep", "churn", "stall"),
)

# These values must match the definitions in the .cu files.
_FORMAT_NUMBERS = {
    name: number
    for number, name in enumerate(("f64", "f32", "f16", "bf16", "e4m3", "e5m2", "i8", "i32"))
}
_DEVIATION = struct.Struct(f"2Q3d{LISTED_ELEMENTS}Q")
_THREADS = 256
_REFERENCE_TILE = 64
_BLOCK_BYTES = 16

# The minimum number of columns per thread in a checksum. With fewer, adding up the threads' partial
# sums would cost more than computing them.
_MIN_COLUMNS_PER_THREAD = 16

# This many resident blocks hide memory latency. The kernels loop over the remaining work.
_BLOCKS_PER_SM = 8

# The flush reads this multiple of the L2 size. L2 does not evict strictly by age, so reading its
# size only once would leave some old lines.
_FLUSH_FACTOR = 2

# The fraction of GPU memory that may be used for operands. The remainder is for the processes'
# contexts, loaded kernels and graphs.
_MEMORY_SHARE = 0.9

# CuPy's pool may keep this much unused memory for the next case.
_SPARE_BYTES = 256 << 20

_MAX_STALL_US = 50_000


class Gpu:
    """The first visible GPU. Its operations are documented in `Device`."""

    kind: DeviceKind = "gpu"

    def __init__(self) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(0)
        self._monitor = GpuMonitor(cupy.cuda.Device(0).pci_bus_id)
        self.usable_memory = int(properties["totalGlobalMem"] * _MEMORY_SHARE)
        self._max_blocks = properties["multiProcessorCount"] * _BLOCKS_PER_SM
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Make the stream current permanently. With `use()`, the end of any `with` block would
        # switch back to the default stream.
        self._stream.__enter__()
        self.stream: int = self._stream.ptr
        self._kernels = _compile()
        self._flush_buffer = cupy.zeros(_FLUSH_FACTOR * properties["l2CacheSize"], np.uint8)

    def describe(self) -> DeviceInfo:
        major, minor = divmod(cupy.cuda.runtime.runtimeGetVersion() // 10, 100)
        return self._monitor.describe(
            libcuda_path=", ".join(loaded_files("libcuda.so")),
            cuda_runtime_version=f"{major}.{minor}",
            cupy_version=cupy.__version__,
        )

    @cuda_faults
    def allocate(self, size: int) -> Allocation:
        memory = cupy.cuda.Memory(size)
        return Allocation(memory.ptr, size, memory)

    @cuda_faults
    def read(self, address: int, size: int) -> Array:
        contents = np.empty(size, np.uint8)
        kind = cupy.cuda.runtime.memcpyDeviceToHost
        cupy.cuda.runtime.memcpyAsync(contents.ctypes.data, address, size, kind, self.stream)
        self._stream.synchronize()
        return contents

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        arguments = (
            _pack_matrix(matrix),
            matrix.copies,
            _pack_pattern(inside),
            _pack_pattern(outside),
        )
        self._run("fill", self._blocks(matrix.stride // _BLOCK_BYTES), *arguments)

    def digest(self, matrix: Matrix, inputs: Sequence[Matrix] = ()) -> Digest:
        count = 2 + len(inputs)
        sums = self._zeros(8 * count)
        blocks = -(-self._blocks(matrix.copies * matrix.stride // _BLOCK_BYTES) // matrix.copies)
        self._run("digest", blocks, _pack_matrix(matrix), sums.ptr, copies=matrix.copies)
        for place, x in enumerate(inputs, 2):
            length = (x.end - x.start) // _BLOCK_BYTES
            self._run("seal", self._blocks(length), x.start, length, sums.ptr + 8 * place)
        inside, outside, *input_sums = self.read(sums.ptr, 8 * count).view(np.uint64).tolist()
        return Digest(inside, outside, tuple(input_sums))

    def checksums_agree(self, check: ReferenceCheck, key: int) -> bool:
        a, b, c = check.operands[:3]
        lengths = c.batch * c.rows * c.format.parts, b.batch * b.rows * c.format.parts
        memory = self._zeros(8 * (1 + sum(lengths)))
        mismatch, residue, b_r = memory.ptr, memory.ptr + 8, memory.ptr + 8 * (1 + lengths[0])

        def weigh(x: Matrix, members: int, weights: int, sums: int, *factors: complex) -> None:
            """Launch the `weigh` kernel. `factors` are its `factor` and `c0_factor`."""
            threads, rows = self._max_blocks * _THREADS, members * x.rows
            shares = max(1, min(x.cols // _MIN_COLUMNS_PER_THREAD, threads // rows))
            step = b.rows if b.batch > 1 else 0
            parts = (int(part) for each in factors for part in (each.real, each.imag))
            task = struct.pack("6Q4qQ", weights, key, step, sums, members, shares, *parts, mismatch)
            arguments = _pack_matrix(x), _by_value(task), _pack_pattern(check.c0)
            self._run("weigh", self._blocks(rows * shares), *arguments)

        if check.alpha:
            weigh(b, b.batch, 0, b_r, 1, 0)
            weigh(a, c.batch, b_r, residue, -check.alpha, 0)
        weigh(c, c.batch, 0, residue, 1, check.beta)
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

    def capture(self, calls: Sequence[Call]) -> CudaGraph:
        return CudaGraph(self._stream, calls)

    def flush_cache(self) -> None:
        count = self._flush_buffer.size // 16
        self._run("sweep", self._blocks(count), self._flush_buffer, count, self._flush_buffer)

    def churn(self) -> None:
        self._run("churn", self._max_blocks, np.float32(0.5), self._flush_buffer)

    def stall(self, microseconds: float) -> None:
        self._run("stall", 1, int(min(microseconds, _MAX_STALL_US) * 1000))

    @cuda_faults
    def release(self) -> None:
        pool = cupy.get_default_memory_pool()
        if pool.free_bytes() > _SPARE_BYTES:
            pool.free_all_blocks()

    @cuda_faults
    def mark(self) -> Any:
        return self._stream.record()

    @cuda_faults
    def microseconds(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end)) * 1e3

    @cuda_faults
    def synchronize(self) -> None:
        self._stream.synchronize()

    def telemetry(self) -> Telemetry:
        return self._monitor.telemetry()

    @cuda_faults
    def _compare(self, check: ReferenceCheck, listing: tuple[int, int]) -> Deviation:
        """Run the reference kernel. `listing` has the addresses for per-element output, or 0s."""
        a, b, c = check.operands[:3]
        out = self._zeros(_DEVIATION.size)
        alpha, beta, steps = check.alpha, check.beta, check.steps
        numbers = alpha.real, alpha.imag, beta.real, beta.imag, check.floor, check.limit
        scalars = _by_value(struct.pack("6dQ", *numbers, len(steps)))
        packed = (
            cupy.asarray(np.frombuffer(b"".join(map(_pack_step, steps)), np.uint8)) if steps else 0
        )
        tiles = c.batch * -(-c.rows // _REFERENCE_TILE) * -(-c.cols // _REFERENCE_TILE)
        arguments = *map(_pack_matrix, (a, b, c)), _pack_pattern(check.c0), scalars, packed, out.ptr
        self._run("compare", tiles, *arguments, _by_value(struct.pack("2Q", *listing)))
        found = _DEVIATION.unpack(self.read(out.ptr, _DEVIATION.size).tobytes())
        wrong, nans, worst, errors, scales, *first = found
        indices = tuple(index ^ (2**64 - 1) for index in first if index)
        return Deviation(wrong, indices, nans, worst, errors, scales)

    @cuda_faults
    def _zeros(self, size: int) -> Any:
        memory = cupy.cuda.alloc(size)
        cupy.cuda.runtime.memsetAsync(memory.ptr, 0, size, self.stream)
        return memory

    def _blocks(self, threads: int) -> int:
        """Return the number of blocks to launch for this many threads of work."""
        return int(min(-(-threads // _THREADS), self._max_blocks))

    @cuda_faults
    def _run(self, kernel: str, blocks: int, *arguments: Any, copies: int = 1) -> None:
        """Launch a kernel. Python integers are passed as 64 bits, so they can be addresses."""
        self._kernels[kernel]((blocks, copies), (_THREADS,), arguments)


def _compile() -> dict[str, Any]:
    """Compile the kernels and return them by name. CuPy caches the result on disk."""
    sources = (files(__package__).joinpath(f"kernels/{name}.cu").read_text() for name in _SOURCES)
    module = cupy.RawModule(code="".join(sources), options=_OPTIONS)
    return {name: module.get_function(name) for name in _KERNELS}


def _pack_matrix(x: Matrix) -> Array:
    """Pack a matrix as the kernels' `struct Matrix`."""
    end = x.lead + (x.batch - 1) * x.step + x.span
    shape = x.rows, x.cols, x.ld, x.row_major, x.lead, end, x.stride
    batch = x.batch, x.step, x.interleaved, x.scattered
    modes = len(x.modes), _modes_on_device(x.modes).data.ptr if x.modes else 0
    fields = x.start, _format_number(x.format), x.format.parts, x.conjugated, *shape, *batch, *modes
    return _by_value(struct.pack("17Q", *fields))


@lru_cache(64)
def _modes_on_device(modes: tuple[tuple[int, int], ...]) -> Any:
    return cupy.asarray(modes, np.uint64)


def _format_number(number_format: Format) -> int:
    return _FORMAT_NUMBERS[number_format.part.name]


def _pack_pattern(p: Pattern) -> Array:
    """Pack a pattern as the kernels' `struct Pattern`."""
    thinning = p.groups, p.phase % p.groups, p.k_is_row, *p.gap, p.pruned
    return _by_value(struct.pack("2Qd6Q", p.fill, p.key, p.scale, *thinning))


def _pack_step(step: EpilogueOp) -> bytes:
    """Pack an epilogue operation as the kernels' `struct Step`."""
    head = struct.pack(
        "4Q", step.operation, _format_number(step.format), step.format.parts, step.along
    )
    return head + _pack_pattern(step.values).tobytes()


def _by_value(packed: bytes) -> Array:
    """Wrap bytes in a host array of one element, which CuPy passes to a kernel as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}")
