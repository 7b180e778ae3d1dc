"""Tests a device's checksums against a product that NumPy computes, on a CPU or a GPU."""

import ctypes

import numpy as np

from farm.measure.arena import MemoryArena
from farm.measure.oracle.operands import random_contents
from farm.model.matrix import Fill
from farm.model.memory.arrays import arranged, as_buffers
from farm.model.memory.layout import place
from tests.support.benches import make_case

# Cases whose output the checksums can verify.
SUMMABLE = [
    *(make_case((1, 1, 1), dtype) for dtype in ("f64", "f32", "f16", "bf16", "i8", "c64")),
    make_case((67, 131, 45), "f16", transpose="TN", pad=3, offset_a=1, offset_c=5, alpha=-2.0),
    make_case((130, 3, 20_000), "bf16", out_dtype="f32", transpose="NT", layout="row", beta=4.0),
    make_case((2, 20_000, 3), "f32", beta=-1.0),
    make_case((7, 9, 33), "e5m2", out_dtype="f16", b_dtype="e4m3", scale_a=2.0),
    make_case((5, 70, 19), "e4m3", out_dtype="f32", batch=5, batch_mode="pointers", stride_b=0),
    make_case((9, 7, 20), "i8", batch=3, lda=40, stride_a=11, ldc=30, stride_c=10, beta=1.0),
    make_case((9, 7, 20), "f64", batch=40, stride_a=0, gap=3),
    make_case((67, 9, 45), "c64", transpose="CC", batch=2, alpha_imag=4.0, beta_imag=2.0),
    make_case((9, 67, 45), "c128", transpose="NC", layout="row", alpha=0.0, alpha_imag=1.0),
    make_case((9, 7, 5), "f32", alpha=0.0, beta=4.0),
]


def check_checksums(device, case):
    """Check that the checksums accept the correct product, and reject one wrong element."""
    arena = MemoryArena(device, 1 << 30)
    operands = place(case, "cpu", arena.reserve(1 << 26))
    contents = random_contents(1, case, Fill.SIGNS)
    contents.write(device, operands)
    reference_check, c = contents.reference_check(case, operands, floor=1, limit=0), operands.c
    buffers = [as_buffers(x, device.read(x.start, x.end - x.start)) for x in operands[:3]]
    wide = complex if c.format.parts == 2 else float
    a, b, c0 = (arranged(*each).astype(wide) for each in zip(operands[:3], buffers, strict=True))
    correct = reference_check.alpha * a @ b + reference_check.beta * c0

    def agree(values):
        buffers[2][0, c.position_of(*np.indices(values.shape))] = values
        write(device, c.start, buffers[2])
        return device.checksums_agree(reference_check, key=2**63 + 5)

    assert agree(correct)
    errors = [1, *([] if c.format.integer else [0.5, np.nan, np.inf]), *[1j] * (wide is complex)]
    for index in {0, correct.size // 2, correct.size - 1}:
        for error in errors:
            wrong = correct.copy()
            wrong.flat[index] += error
            assert not agree(wrong), (index, error)


def write(device, address, array):
    """Copy a host array to an address on the device."""
    if device.kind == "cpu":
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
    else:
        import cupy

        cupy.cuda.runtime.memcpy(address, array.ctypes.data, array.nbytes, 1)
        cupy.cuda.runtime.deviceSynchronize()
