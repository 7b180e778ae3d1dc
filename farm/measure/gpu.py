"""A CUDA GPU as a device, through CuPy and the kernels in `kernels.cu`."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from farm.measure.graphs import CudaGraph, cuda_faults
from farm.measure.nvml import Monitor
from farm.model.arrays import Array
from farm.model.backend import Call
from farm.model.device import Allocation, Comparison, Deviation, Digest, Step
from farm.model.fingerprint import DeviceInfo
from farm.model.formats import Format
from farm.model.loaded import loaded_files
from farm.model.matrix import Matrix, Pattern
from farm.model.result import LISTED_ELEMENTS, Telemetry
from farm.model.settings import DeviceKind

__all__ = ["Gpu"]

# As in kernels.cu.
_FORMAT_NUMBERS = {
    name: number
    for number, name in enumerate(("f64", "f32", "f16", "bf16", "e4m3", "e5m2", "i8", "i32"))
}
_DEVIATION = struct.Struct(f"2Q3d{LISTED_ELEMENTS}Q")
_THREADS = 256
_REFERENCE_TILE = 64

# Enough resident blocks to hide memory latency; the kernels loop over the rest.
_BLOCKS_A_MULTIPROCESSOR = 8

# Replacement in L2 is not strictly by age, so one cache's worth would leave survivors.
_FLUSH_FACTOR = 2

# The rest is for the processes' contexts, loaded kernels and graphs.
_MEMORY_SHARE = 0.9
# Of what backends have allocated and dropped, this much is kept for the next case.
_SPARE_BYTES = 256 << 20

_LONGEST_STALL_US = 50_000


class Gpu:
    """The first visible GPU."""

    kind: DeviceKind = "gpu"

    def __init__(self) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(0)
        self._monitor = Monitor(cupy.cuda.Device(0).pci_bus_id)
        self.usable_memory = int(properties["totalGlobalMem"] * _MEMORY_SHARE)
        self._most_blocks = properties["multiProcessorCount"] * _BLOCKS_A_MULTIPROCESSOR
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.use()
        self.stream: int = self._stream.ptr
        module = cupy.RawModule(
            code=files(__package__).joinpath("kernels.cu").read_text(), options=("-std=c++17",)
        )
        names = ("fill", "digest", "weigh", "sweep", "churn", "stall", "compare")
        self._kernels = {name: module.get_function(name) for name in names}
        self._sweep = cupy.zeros(_FLUSH_FACTOR * properties["l2CacheSize"], np.uint8)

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
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, self, 0), 0)
        contents: Array = cupy.ndarray(size, np.uint8, memory).get()
        return contents

    def fill(self, matrix: Matrix, inside: Pattern, outside: Pattern) -> None:
        arguments = _matrix(matrix), np.uint64(matrix.copies), _pattern(inside), _pattern(outside)
        self._run("fill", self._blocks(matrix.length), *arguments)

    @cuda_faults
    def digest(self, matrices: Sequence[Matrix]) -> list[Digest]:
        sums = cupy.zeros((len(matrices), 2), np.uint64)
        for index, matrix in enumerate(matrices):
            arguments = _matrix(matrix), np.uint64(matrix.copies), sums[index]
            self._run("digest", self._blocks(matrix.length), *arguments)
        return [Digest(*pair) for pair in sums.get().tolist()]

    @cuda_faults
    def weigh(self, matrix: Matrix, weights: Array) -> Array | None:
        sums = cupy.zeros(matrix.rows + 1, np.uint64)
        squares = -(-matrix.rows // 32) * -(-matrix.cols // 32)
        self._run("weigh", self._blocks(squares * 32), _matrix(matrix), cupy.asarray(weights), sums)
        on_host: Array = sums.get()
        return None if on_host[-1] else on_host[:-1]

    @cuda_faults
    def compare(self, comparison: Comparison) -> Deviation:
        a, b, c = comparison.operands[:3]
        out = cupy.zeros(_DEVIATION.size, np.uint8)
        alpha, beta, steps = comparison.alpha, comparison.beta, comparison.steps
        numbers = alpha.real, alpha.imag, beta.real, beta.imag, comparison.floor, comparison.limit
        scalars = _by_value(struct.pack("6dQ", *numbers, len(steps)))
        packed = np.frombuffer(b"".join(map(_step, steps)), np.uint8)
        tiles = c.batch * -(-c.rows // _REFERENCE_TILE) * -(-c.cols // _REFERENCE_TILE)
        arguments = *map(_matrix, (a, b, c)), _pattern(comparison.c0), scalars
        self._run("compare", tiles, *arguments, cupy.asarray(packed) if steps else out, out)
        wrong, nans, worst, errors, scales, *first = _DEVIATION.unpack(out.get().tobytes())
        indices = tuple(index ^ (2**64 - 1) for index in first if index)
        return Deviation(wrong, indices, nans, worst, errors, scales)

    def capture(self, calls: Sequence[Call]) -> CudaGraph:
        return CudaGraph(self._stream, calls)

    def flush_cache(self) -> None:
        count = self._sweep.size // 16
        self._run("sweep", self._blocks(count), self._sweep, np.uint64(count), self._sweep)

    def churn(self) -> None:
        self._run("churn", self._most_blocks, np.float32(0.5), self._sweep)

    def stall(self, microseconds: float) -> None:
        self._run("stall", 1, np.uint64(min(microseconds, _LONGEST_STALL_US) * 1000))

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

    def _blocks(self, threads: int) -> int:
        return int(min(-(-threads // _THREADS), self._most_blocks))

    @cuda_faults
    def _run(self, kernel: str, blocks: int, *arguments: Any) -> None:
        self._kernels[kernel]((blocks,), (_THREADS,), arguments)


def _matrix(x: Matrix) -> Array:
    shape = x.rows, x.cols, x.ld, x.row_major, x.lead, x.length, x.stride
    batch = x.batch, x.step, x.batch > 1 and x.step < x.span, x.scattered
    modes = len(x.modes), _on_device(x.modes).data.ptr if x.modes else 0
    fields = x.start, _number(x.format), x.format.parts, x.conjugated, *shape, *batch, *modes
    return _by_value(struct.pack("17Q", *fields))


@lru_cache(64)
def _on_device(modes: tuple[tuple[int, int], ...]) -> Any:
    return cupy.asarray(modes, np.uint64)


def _number(number_format: Format) -> int:
    return _FORMAT_NUMBERS[number_format.part.name]


def _pattern(p: Pattern) -> Array:
    thinning = p.groups, p.phase, p.k_is_row, *p.gap, p.pruned
    return _by_value(struct.pack("2Qd6Q", p.fill, p.key, p.scale, *thinning))


def _step(step: Step) -> bytes:
    head = struct.pack("4Q", step.operation, _number(step.format), step.format.parts, step.along)
    return head + _pattern(step.values).tobytes()


def _by_value(packed: bytes) -> Array:
    """CuPy passes a host array of one element as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}")
