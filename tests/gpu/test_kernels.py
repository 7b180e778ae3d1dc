"""Compares the GPU's kernels with the NumPy code, which the CPU tests cover."""

from dataclasses import replace

import numpy as np
import pytest

from farm.devices.base import ReferenceCheck
from farm.devices.cpu import Cpu
from farm.measure.arena import MemoryArena
from farm.measure.oracle.operands import random_contents
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.backend import Call
from farm.model.matrix import Fill, Pattern
from farm.model.memory.arrays import numpy_type
from farm.model.memory.layout import place
from tests.support.benches import make_case, make_contraction
from tests.support.checksums import SUMMABLE, check_checksums

pytestmark = pytest.mark.gpu("nvidia", "amd")

REAL = ["f64", "f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
DTYPES = [*REAL, "i8", "c64", "c128"]
VARIANTS = [
    {"shape": (1, 1, 1)},
    {"shape": (67, 131, 45), "transpose": "TN", "pad": 3, "offset_a": 1, "offset_c": 5},
    {"shape": (130, 3, 4200), "transpose": "NT", "layout": "row", "pad": 1},
]
ARRANGEMENTS = [
    make_case((67, 70, 45), "f16", batch=3, gap=5, pad=1, transpose="TN"),
    make_case((5, 70, 19), "e4m3", batch=5, batch_mode="pointers", stride_b=0, scale_d=0.3),
    make_case((9, 7, 20), "i8", batch=3, lda=40, stride_a=11, ldc=30, stride_c=10),
    make_case((67, 9, 45), "c64", transpose="CC", batch=2, alpha_imag=0.5, beta_imag=2.0),
    make_case((9, 67, 45), "c128", transpose="NC", layout="row", alpha=0.0, alpha_imag=1.0),
    make_case((70, 66, 9), "bf16", epilogue="bias_gelu", beta=0.5),
    make_case((70, 66, 9), "f32", epilogue="bias_relu", layout="row"),
    make_case((70, 66, 24), "f16", kind="sparse", layout="row"),
    make_contraction("2;7,10;3,25;4,9", "f16", einsum="kbgla,dlckg->cagdb", d="add+multiply"),
    make_contraction("1;7,10;3;4,9", "c64", einsum="akbl,ckl->abc", d="multiply+add"),
]
PATTERNS = [
    *(Pattern(fill, key=2**63 + 12345, scale=0.25) for fill in Fill),
    Pattern(Fill.NORMAL, key=3, scale=2.0**-16),
    Pattern(Fill.UNIFORM, key=3, scale=128.0),
    Pattern(Fill.NORMAL, key=2**64 - 1, pruned=True),
    *(Pattern(Fill.SCALES, key=5, scale=0.5, k_period=3, k_is_row=x) for x in (False, True)),
    Pattern(Fill.SIGNS, key=7, gap=(2, 40)),
    Pattern(Fill.SIGNS, key=7, gap=(2, 40), k_is_row=True),
    Pattern(Fill.SIGNS, key=7, groups=5, phase=3),
    Pattern(Fill.SIGNS, key=7, groups=70, phase=2**33, k_is_row=True),
]


@pytest.fixture(scope="module")
def on_both(gpu):
    """A function that returns `action(device, operands)` for the GPU and for the CPU."""
    arenas = [(device, MemoryArena(device, 1 << 30)) for device in (gpu, Cpu())]

    def run(case, action, copies=1):
        return [
            action(device, place(case, "cpu", arena.reserve(1 << 26), (copies,) * 3))
            for device, arena in arenas
        ]

    return run


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_fills_and_digests_match_the_cpu_bit_for_bit(on_both, dtype, variant):
    def fill_all(device, operands):
        found = []
        for pattern in PATTERNS:
            a = operands.a
            device.fill(a, pattern, Pattern(Fill.NORMAL, key=9))
            found.append((device.read(a.start, a.end - a.start).tobytes(), device.digest(a, [a])))
        return found

    on_gpu, on_cpu = on_both(make_case(dtype=dtype, **variant), fill_all, copies=2)
    for pattern, got, expected in zip(PATTERNS, on_gpu, on_cpu, strict=True):
        assert (got == expected, pattern) == (True, pattern)


@pytest.mark.parametrize("case", SUMMABLE, ids=lambda case: case.name)
def test_checksums_accept_only_the_correct_result(gpu, case):
    check_checksums(gpu, case)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("output", [Fill.UNIFORM, Fill.NAN])
def test_the_reference_matches_the_cpu(on_both, dtype, variant, output):
    case = make_case(dtype=dtype, **variant)
    contents = random_contents(1, case, Fill.NORMAL)

    def compare(device, operands):
        replace(contents, c=Pattern(output, 4)).write(device, operands)
        return device.compare(
            ReferenceCheck(operands, contents.c, -1.5, 0.5, floor=1e-4, limit=1.0)
        )

    assert_alike(*on_both(case, compare))


@pytest.mark.parametrize("case", ARRANGEMENTS, ids=lambda case: case.name)
def test_batches_tensors_and_epilogues_match_the_cpu(on_both, case):
    contents = accuracy_contents(1, case)

    def fill_and_compare(device, operands):
        replace(contents, c=Pattern(Fill.UNIFORM, 4)).write(device, operands)
        stored = [device.read(x.start, x.end - x.start).tobytes() for x in operands.matrices]
        reference_check = contents.reference_check(case, operands, floor=1e-4, limit=1.0)
        listing = device.reference(reference_check)
        digests = [device.digest(x, operands.matrices) for x in operands.matrices]
        return stored, digests, device.compare(reference_check), listing

    on_gpu, on_cpu = on_both(case, fill_and_compare)
    assert [x == y for x, y in zip(on_gpu[0], on_cpu[0], strict=True)] == [True] * len(on_cpu[0])
    assert on_gpu[1] == on_cpu[1]
    assert_alike(on_gpu[2], on_cpu[2])
    assert on_gpu[3][0] == pytest.approx(on_cpu[3][0], rel=1e-9, abs=1e-9)
    assert (
        np.array_equal(on_gpu[3][1], on_cpu[3][1]) and on_cpu[3][1].sum() == on_cpu[2].wrong_count
    )


def assert_alike(on_gpu, on_cpu):
    assert on_gpu.wrong_count == on_cpu.wrong_count
    assert on_gpu.first_wrong == on_cpu.first_wrong
    assert on_gpu.nan_count == on_cpu.nan_count
    assert on_gpu.error_squares == pytest.approx(on_cpu.error_squares, rel=1e-11)
    assert on_gpu.scale_squares == pytest.approx(on_cpu.scale_squares, rel=1e-5)
    assert on_gpu.max_error == pytest.approx(on_cpu.max_error, rel=1e-5)


@pytest.mark.gpu("nvidia")
@pytest.mark.parametrize("dtype", ["f64", "bf16", "c64"])
def test_the_reference_without_matrix_units_matches_the_cpu(monkeypatch, gpu, dtype):
    from farm.devices.gpu import device as module

    monkeypatch.setattr(module, "_OPTIONS", (*module._OPTIONS, "-DMATRIX_UNITS=0"))
    monkeypatch.setattr(gpu, "_kernels", module._compile(gpu.platform))
    case = make_case((130, 67, 4200), dtype)
    contents, found = random_contents(1, case, Fill.NORMAL), []
    for device in (gpu, Cpu()):
        arena = MemoryArena(device, 1 << 30)
        operands = place(case, "cpu", arena.reserve(1 << 26))
        contents.write(device, operands)
        found.append(device.compare(ReferenceCheck(operands, contents.c, -1.5, 0.5, 1e-4, 1.0)))
    assert_alike(*found)


def test_a_graph_that_uses_freed_temporaries_cannot_spoil_a_digest(gpu):
    """A captured call's temporaries return to CuPy's pool, but each replay writes them again."""
    import cupy

    def launch():
        temporaries = [cupy.cuda.alloc(512) for _ in range(64)]
        for each in temporaries:
            cupy.cuda.runtime.memsetAsync(each.ptr, 0x5B, 512, gpu.stream)

    case = make_case((8, 8, 8))
    memory = gpu.allocate(place(case, "gpu", 0).c.end)
    c = place(case, "gpu", memory.address).c
    gpu.fill(c, Pattern(Fill.CONSTANT), Pattern(Fill.CONSTANT))
    expected, graph = gpu.digest(c), gpu.capture([Call(launch, "temporaries")])
    queued = gpu.queue_digest(c)
    graph.launch()
    assert queued() == expected


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "c64", "c128"])
def test_nans_and_infinities_are_counted_only_inside_the_matrix(on_both, dtype):
    def count(device, operands):
        c = operands.c
        device.fill(c, Pattern(Fill.NORMAL, key=1), Pattern(Fill.NAN))
        values = [np.nan, -np.nan, np.inf, -np.inf, np.inf, c.format.largest]
        values += [complex(1, np.nan), complex(-1, np.inf)] * (c.format.parts - 1)
        for col, value in enumerate(values):
            address = c.address_of(66 - 9 * col, col, member=col % 2)
            device.write(address, np.array([value], numpy_type(c.format)))
        return device.count_non_finite(c)

    case = make_case((67, 9, 4), dtype, pad=3, batch=2, offset_c=1)
    assert on_both(case, count) == [(3, 4) if dtype[0] == "c" else (2, 3)] * 2
