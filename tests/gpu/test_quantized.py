"""Tests block scales, 4-bit types, groups and second outputs on a GPU."""

from dataclasses import replace
from pathlib import Path

import pytest

from farm.devices.cpu import Cpu
from farm.measure.arena import MemoryArena
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.matrix import Fill, Pattern
from farm.model.memory.layout import place
from farm.workflows.plan import plan_job
from tests.gpu.test_kernels import assert_alike
from tests.support.benches import make_bench, measure
from tests.support.quantized import (
    GROUPED,
    OTHERS,
    PLANTED,
    SCALED,
    check_planted,
    grouped,
    linear,
    own_bench,
)
from tests.support.tools import need_torch

pytestmark = pytest.mark.gpu

JOBS = Path(__file__).parents[2] / "jobs"
TRITON = "triton_scaled.py:gemm"
# These have several of the reference's tiles in a group.
LARGE = [grouped("70,0,0,129,1,0", x, dtype="f16", shape="67x130x200") for x in "mnk"]


@pytest.fixture(scope="module")
def kernel(gpu, tmp_path_factory):
    return own_bench(gpu, tmp_path_factory.mktemp("bundle"))


@pytest.mark.parametrize("case", [*SCALED, *GROUPED, *OTHERS, *LARGE], ids=lambda case: case.name)
def test_operands_digests_and_the_reference_match_the_cpu(gpu, case):
    contents, found = accuracy_contents(1, case), []
    for device in (gpu, Cpu()):
        arena = MemoryArena(device, 1 << 30)
        operands = place(case, "cpu", arena.reserve(1 << 26))
        replace(contents, c=Pattern(Fill.UNIFORM, 4)).write(device, operands)
        stored = [device.read(x.start, x.end - x.start).tobytes() for x in operands.matrices]
        check = contents.reference_check(case, operands, floor=1e-4, limit=0.9)
        digests = [device.digest(x) for x in operands.matrices]
        found.append((stored, digests, device.compare(check), device.reference(check)[0]))
    on_gpu, on_cpu = found
    assert [x == y for x, y in zip(on_gpu[0], on_cpu[0], strict=True)] == [True] * len(on_cpu[0])
    assert on_gpu[1] == on_cpu[1]
    assert_alike(on_gpu[2], on_cpu[2])
    assert on_gpu[3] == pytest.approx(on_cpu[3], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("case", [*SCALED, *GROUPED, *LARGE], ids=lambda case: case.name)
def test_an_own_kernel_that_follows_the_manual_passes(kernel, case):
    assert measure(kernel, case).failure is None


@pytest.mark.parametrize(("fault", "case", "check", "text"), PLANTED)
def test_a_planted_fault_is_caught_and_named(kernel, monkeypatch, fault, case, check, text):
    check_planted(kernel, monkeypatch, fault, case, check, text)


@pytest.mark.parametrize(
    ("job", "backend"),
    [
        *(("scaled", backend) for backend in ("cublaslt", "torch", TRITON)),
        *(("training", backend) for backend in ("cublas", "cublaslt")),
        ("grouped", "cublas"),
    ],
)
def test_the_shipped_jobs_pass(gpu, tmp_path, job, backend):
    if backend in ("torch", TRITON):
        need_torch()
    bench = (
        own_bench(gpu, tmp_path, backend, JOBS) if backend == TRITON else make_bench(gpu, backend)
    )
    cases = [each.case for each in plan_job(JOBS / f"{job}.toml", kind="gpu")[1].entries]
    failures = {case: measure(bench, case).failure for case in cases if case.backend == backend}
    assert failures
    # Only Blackwell has instructions for these scalings.
    excused = ("mx", "nv") if backend == "cublaslt" else ()
    assert not {
        case.name: failure.message
        for case, failure in failures.items()
        if failure and not (case.scaling in excused and failure.status == "unsupported")
    }


@pytest.mark.parametrize("ragged", "mnk")
@pytest.mark.parametrize("axes", [{"dtype": "bf16"}, {"dtype": "e4m3", "scaling": "row"}], ids=str)
def test_pytorchs_grouped_calls_pass(gpu, ragged, axes):
    need_torch()
    sizes = "48,16,144" if ragged == "k" else "48,0,16,144"
    case = grouped(sizes, ragged, backend="torch", shape="64x96x256", **axes)
    assert measure(make_bench(gpu, "torch"), case).failure is None


def test_fast_accumulation_passes_only_if_the_case_allows_it(gpu, monkeypatch):
    bench = make_bench(gpu, "cublaslt")
    case = linear("256x256x16384", backend="cublaslt", dtype="e4m3", out_dtype="f32")
    assert measure(bench, case._replace(fast_accum=True)).failure is None
    bind = bench.backend.bind
    monkeypatch.setattr(bench.backend, "bind", lambda x, at: bind(x._replace(fast_accum=True), at))
    assert measure(bench, case).failure.check == "accuracy"


def test_cublas_is_not_batch_invariant_but_the_triton_kernel_is(gpu, bench, tmp_path):
    need_torch()
    case = linear("128x4096x4096", dtype="bf16", out_dtype="f32", invariant="m")
    failure = measure(bench, case).failure
    assert failure.check == "invariance" and "from m = " in failure.message
    triton = own_bench(gpu, tmp_path, TRITON, JOBS)
    assert measure(triton, case._replace(b_dtype="i4", scaling="group")).failure is None


@pytest.mark.parametrize("dtype", ["mxfp8", "nvfp4"])
def test_blackwell_scales_equal_those_of_nvmath(gpu, dtype):
    import cupy

    from farm.backends._arrays import array_of
    from farm.backends._nvidia.lt_scales import BlockScales

    need_torch()
    import torch
    from nvmath.linalg.advanced.helpers.matmul import BlockScalingFormat, to_block_scale

    case, arena = linear("256x384x512", dtype=dtype), MemoryArena(gpu, 1 << 30)
    operands = place(case, "cpu", arena.reserve(1 << 26))
    accuracy_contents(1, case).write(gpu, operands)
    narrow = torch.float8_e8m0fnu if dtype == "mxfp8" else torch.float8_e4m3fn
    for scales, lines in zip(operands.scales, (case.m, case.n), strict=True):
        values = torch.from_numpy(array_of(cupy, scales, 1)[0].get())
        codes = (values if lines == case.m else values.T).contiguous().to(narrow).view(torch.uint8)
        expected = to_block_scale(
            codes, (lines, case.k), BlockScalingFormat[dtype.upper()], axis=-1
        )
        ours = BlockScales(cupy, case, scales)
        assert gpu.read(ours.pointer, codes.numel()).tolist() == expected.view(torch.uint8).tolist()
