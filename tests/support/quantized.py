"""Quantized and grouped cases, and the faults planted in them, for the CPU and the GPU tests."""

import sys
from pathlib import Path

from farm import backends
from farm.measure.arena import MemoryArena
from farm.measure.bench import Bench
from farm.model.epilogues import TRAINING_EPILOGUES
from farm.model.protocol.messages import Start
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.bundle import unpack
from farm.model.run.settings import Environment, Settings
from farm.spec.own_kernels import build_bundle
from farm.spec.planning.single_case import case_of
from tests.support.benches import measure

KERNEL = "quantized_kernel.py:gemm"


def linear(shape="20x130x300", backend="blas", **axes):
    """Return a case in the layout of a linear layer, unless the axes say otherwise."""
    sizes = dict(zip("mnk", map(int, shape.split("x")), strict=True))
    return case_of({"backend": backend, "layout": "row", "transpose": "NT", **sizes} | axes)


def grouped(sizes="7,0,20,1,13", ragged="m", **axes):
    """Return a grouped case whose ragged size is the sum of `sizes`."""
    total = {ragged: sum(map(int, sizes.split(",")))}
    return linear(kind="grouped", group_sizes=sizes, ragged=ragged, **total | axes)


def own_bench(device, folder, name=KERNEL, home=Path(__file__).parent):
    """Return a bench for an own kernel, which runs in this process."""
    unpack(build_bundle(home / "job.toml", [name], ()), folder)
    start = Start(Environment(), Settings(), (name,), 0, 1.0, {}, device.kind, str(folder))
    backend = backends.load_own(name, start, device.kind, device.stream)
    arena = MemoryArena(device, device.usable_memory)
    return Bench(device, backend, arena, Settings(), SharedProgress())


F16 = {"out_dtype": "f16"}
BLOCK = {"dtype": "e4m3", "scaling": "block", **F16}

# Sizes are not multiples of the blocks.
SCALED = [
    *(linear(dtype="e4m3", scaling=x, **F16) for x in ("row", "block", "block_1d")),
    linear("130x9x300", dtype="e5m2", scaling="block_swapped", out_dtype="f32", offset_scale_a=1),
    *(linear("9x11x78", dtype=x, **F16) for x in ("mxfp8", "mxfp4", "nvfp4")),
    linear("9x11x77", dtype="e4m3", b_dtype="mxfp4", out_dtype="f32", ldb=80, offset_b=2),
    *(linear("9x11x300", dtype="f16", b_dtype=x) for x in ("i8", "i4", "e2m1", "nvfp4")),
    linear("9x11x300", dtype="f16", b_dtype="i4", scale_group=32, out_dtype="f32"),
    linear("9x11x300", dtype="f16", b_dtype="i8", scaling="row", layout="col", transpose="NN"),
]
GROUPED = [
    *(grouped(ragged=x, dtype="f32", shape="9x11x40", transpose="NN") for x in "mnk"),
    *(grouped(ragged=x, shape="9x11x300", dtype="e4m3", scaling="row", **F16) for x in "mnk"),
    grouped(**BLOCK),
    grouped("130,0,170", "k", shape="9x11x1", dtype="e4m3", scaling="block_1d", **F16),
    grouped("5", dtype="f16", b_dtype="i4", shape="1x11x300"),
]
# The kernel above does not take these.
OTHERS = [
    *(grouped("7,0,130", group_layout=x, shape="1x9x200", **BLOCK) for x in ("padded", "masked")),
    grouped(ragged="k", dtype="bf16", shape="9x11x1", layout="col", beta=0.5, alpha=-3.0, ldc=12),
    linear("9x11x300", batch=3, stride_b=0, epilogue="bias_gelu", offset_bias=1, **BLOCK),
    linear("10x12x70", dtype="nvfp4", transpose="TN", epilogue="gelu", fast_accum=False),
    linear(dtype="e4m3", fast_accum=True, **F16),
    grouped(ragged="k", dtype="e4m3", shape="9x11x1", scale_d=0.5),
    *(
        linear("9x131x300", dtype="bf16", epilogue=x, layout=y)
        for x in sorted(TRAINING_EPILOGUES)
        for y in ("row", "col")
    ),
    *(
        linear("9x11x30", dtype="f16", beta=0.5, c_input=x, layout=y, ldc=16)
        for x in ("separate", "broadcast")
        for y in ("row", "col")
    ),
    linear("9x11x30", dtype="c64", beta=1 + 2j, c_input="separate", batch=2),
    *(linear("9x11x300", dtype="i8", out_dtype="i8", alpha=x, beta=0.5) for x in (1.0, 0.003)),
]

# Each has the fault, the case, the check that must fail, and a part of the message.
PLANTED = [
    ("one wrong scale of A", linear(**BLOCK), "exact", "C[19, "),
    ("one wrong scale of B", linear(**BLOCK), "exact", "C[0, "),
    ("one wrong scale of B", linear(dtype="f16", b_dtype="i4"), "exact", "C[0, 0]"),
    ("scale applied twice", linear("1x1x16", **BLOCK), "exact", "1 wrong element"),
    ("scale applied twice", linear(dtype="mxfp4", **F16), "exact", ""),
    ("the scale of two blocks before", linear("1x64x256", dtype="mxfp8", **F16), "accuracy", ""),
    ("three bits of each exponent", linear(dtype="mxfp8", **F16), "accuracy", ""),
    ("offsets overwritten", grouped(dtype="f16"), "library_status", "changed group_offsets"),
    ("scales cut to powers of two", linear(dtype="nvfp4", **F16), "accuracy", ""),
    ("scales of the first group", grouped(**BLOCK), "exact", "in group 2 (20x130x300)"),
    ("swapped nibbles", linear(dtype="nvfp4", **F16), "exact", ""),
    ("swapped nibbles", linear(dtype="f16", b_dtype="i4"), "exact", ""),
    *(
        ("boundary off by one", grouped(ragged=x, dtype="f16"), "exact", "in group 0 (")
        for x in "mnk"
    ),
    ("empty group shifts the others", grouped(dtype="f16"), "exact", "in group 2 (20x130x300)"),
    (
        "empty k left unwritten",
        grouped(ragged="k", dtype="f16"),
        "guard_unwritten",
        "in group 1 (20x130x0): 2,600 wrong elements. C[1][0, 0] got nan, expected 0.0",
    ),
]


def check_planted(bench, monkeypatch, fault, case, check, text):
    """Check that the kernel passes without the fault, and fails as expected with it."""
    assert measure(bench, case).failure is None
    monkeypatch.setattr(sys.modules["quantized_kernel"], "FAULT", fault)
    failure = measure(bench, case).failure
    assert failure.check == check and text in failure.message
    # The host recomputes the expected values, independently of the device's reference.
    assert all(each.got != each.expected for each in failure.wrong_elements)
