"""Tests special values, a shared GPU, the sanitizer and the requests of a hunt for slowdowns."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from farm.measure.dispatch import serve
from farm.model.case import sequence_text
from farm.model.protocol.messages import Identify, QuickCheck, Screen
from farm.model.run.result import Check
from farm.model.run.settings import Settings
from farm.repro.program import program_for
from farm.workflows.results import load_results
from tests.gpu.test_repro import build_and_run
from tests.support.benches import make_bench, make_case, measure
from tests.support.commands import farm
from tests.support.quantized import own_bench
from tests.support.special_values import CHOICES, FAULTS, KERNEL, measure_with

pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
LARGE = (2048, 1024, 512)


@pytest.fixture(scope="module")
def kernel(gpu, tmp_path_factory):
    return own_bench(gpu, tmp_path_factory.mktemp("kernel"), KERNEL)


@pytest.fixture(scope="module", params=["cublas", "cublaslt"])
def library(request, gpu):
    return request.param, make_bench(gpu, request.param)


@pytest.mark.parametrize("fault, axes, text", FAULTS)
def test_a_fault_with_special_values_is_caught(kernel, monkeypatch, fault, axes, text):
    assert measure_with(kernel, monkeypatch, None, **axes).failure is None
    failure = measure_with(kernel, monkeypatch, fault, **axes).failure
    assert failure.check == Check.SPECIAL_VALUES and text in failure.message


@pytest.mark.parametrize("behavior, recorded", CHOICES)
def test_an_allowed_behavior_is_recorded(kernel, monkeypatch, behavior, recorded):
    reply = measure_with(kernel, monkeypatch, behavior, dtype="f64")
    assert (reply.failure, reply.verification.special_values) == (None, recorded)


def test_an_sm_count_changes_what_is_launched(library):
    name, bench = library
    whole, part, again, too_many = (
        measure(bench, make_case(LARGE, "bf16", name, sm_count=x)) for x in (0, 16, 0, 9999)
    )
    assert (whole.failure, part.failure) == (None, None)
    assert whole.kernels == again.kernels != part.kernels
    assert too_many.failure.status == "unsupported"


@pytest.mark.parametrize("name", ["cublas", "cublaslt", "torch", KERNEL])
def test_a_concurrent_case_launches_two_gemms_and_gives_the_same_bits(gpu, kernel, name):
    bench = kernel if name == KERNEL else make_bench(gpu, name)
    case = make_case((64, 32, 48) if name == KERNEL else LARGE, "f16", name)
    alone, shared = (measure(bench, case._replace(concurrent=x)) for x in (False, True))
    assert (alone.failure, shared.failure) == (None, None)
    assert len(shared.kernels) == 2 * len(alone.kernels)
    assert shared.verification.digest == alone.verification.digest


def test_a_scratch_buffer_that_both_streams_use_is_caught(gpu, tmp_path):
    (tmp_path / "scratch.py").write_text("""
import cupy

SCRATCH = cupy.empty((512, 512), "f4")

def gemm(a, b, c):
    SCRATCH[...] = a
    for _ in range(20):
        c[...] = (SCRATCH[:, :, None] * b).sum(axis=1)
""")
    (folder := tmp_path / "unpacked").mkdir()
    bench = own_bench(gpu, folder, "scratch.py:gemm", tmp_path)
    case = make_case((512, 128, 512), backend="scratch.py:gemm")
    assert measure(bench, case).failure is None
    assert measure(bench, case._replace(concurrent=True)).failure.check in (
        "exact",
        "accuracy",
        "repeat",
    )


def test_the_choice_of_kernels_is_known_without_a_launch(library, gpu):
    name, bench = library
    case = make_case((776, 200, 1096), "f16", name, transpose="TT")
    before = gpu.digest(bench.place(case).c)
    identified = serve(bench, Identify(case))
    assert gpu.digest(bench.place(case).c) == before
    screened, timed = serve(bench, Screen(case)), measure(bench, case)
    assert screened.kernels == timed.kernels and screened.screened_us > 0
    assert identified.algorithm == timed.algorithm
    assert identified.kernels == (() if timed.algorithm else timed.kernels)


def test_a_quick_check_names_the_kernels_before_it_frees_the_exact_workspace(bench):
    case = make_case((40, 258, 2220), "f64", "cublas", transpose="NT", beta=1.0, workspace=8 << 20)
    reply = serve(replace(bench, sanitized=True), QuickCheck(case))
    assert reply.failure is None and reply.kernels == measure(bench, case).kernels


def test_memcheck_finds_a_discarded_read_and_passes_correct_libraries(write_job, tmp_path):
    write_job((HERE / "overreading_kernel.py").read_text(), "kernel.py")
    job = write_job("""
        [environments.plain]
        [environments.checked]
        sanitizer = "memcheck"
        [[suite]]
        name = "own"
        backend = "kernel.py:gemm"
        shape = ["9x5x6", "9x5x7", "9x5x8"]
        [[suite]]
        name = "libraries"
        backend = ["cublas", "cublaslt", "torch"]
        dtype = ["f32", "bf16"]
        offset = [0, 8]
        shape = ["33x17x129", "128x64x256"]
        [[suite]]
        name = "reads-its-padding"
        dtype = "f16"
        transpose = "NT"
        ldb = 24
        shape = "34x23x2"
    """)
    done = farm("submit", job, "--store", tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    rows = load_results(store=tmp_path)
    (failed,) = rows[rows["status"] != "pass"].itertuples()
    assert (failed.environment, failed.k, failed.failed_check) == ("checked", 7, "memcheck")
    assert "read of size 4 bytes, at overreads" in failed.message
    assert rows["timed"].tolist() == (rows["environment"] == "plain").tolist()


@pytest.mark.parametrize("name", ["cublas", "cublaslt"])
@pytest.mark.parametrize("cause", [Check.SPECIAL_VALUES, Check.MEMCHECK])
def test_the_programs_with_earlier_calls_pass_with_a_correct_library(tmp_path, name, cause):
    earlier = sequence_text([make_case((8, 8, 8), "bf16", pad=8), make_case(beta=1.0)])
    case = make_case((33, 17, 129), "f16", name, sm_count=8, offset_a=1, after=earlier)
    done = build_and_run(tmp_path, program_for(case, Settings(), cause).text)
    assert done.returncode == 0 and done.stdout.count("First calling") == 2, done.stdout
    if cause == Check.MEMCHECK:
        command = ["compute-sanitizer", "--error-exitcode", "1", tmp_path / "repro"]
        assert subprocess.run(command, capture_output=True).returncode == 0
