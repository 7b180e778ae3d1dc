"""Compiles and runs the standalone CUDA programs."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.model.run.settings import Settings
from farm.repro.program import program_for
from farm.spec.planning.single_case import case_of
from tests.support.benches import make_bench, measure

pytestmark = pytest.mark.gpu

LT = {"backend": "cublaslt"}
FP8 = LT | {"transpose": "TN", "m": 48, "n": 32, "k": 64}
VARIANTS = {
    "f32": {"beta": 0.5, "alpha": -1.5, "lda": 40, "offset_b": 1},
    "tf32 by rows": {"compute": "tf32", "layout": "row", "transpose": "TN"},
    "f64 strided": {"dtype": "f64", "batch": 3, "gap": 5, "stride_a": 0},
    "f16 sums": {"dtype": "f16", "compute": "f16", "k": 5000, "pointer_mode": "device"},
    "bf16 pointers": {"dtype": "bf16", "batch": 5, "batch_mode": "pointers", "k": 9000},
    "complex": {"dtype": "c64", "transpose": "CT", "alpha": 0.7 - 1.2j, "beta": 0.5j},
    "integers": {"dtype": "i8", "transpose": "TN", "m": 32, "k": 64, "beta": 1.0, "algo": "1"},
    "lt": LT | {"dtype": "f16", "out_dtype": "f32", "algo": "1", "workspace": 0},
    "lt gelu": LT | {"dtype": "bf16", "epilogue": "bias_gelu", "layout": "row"},
    "lt relu": LT | {"epilogue": "bias_relu", "batch": 2, "pointer_mode": "device"},
    "lt complex": LT | {"dtype": "c128", "transpose": "NC"},
    "lt pointers": LT | {"dtype": "f16", "batch": 4, "batch_mode": "pointers"},
    "fp8": FP8 | {"dtype": "e5m2", "b_dtype": "e4m3", "scale_a": 0.75, "scale_b": 1.5},
    "fp8 out": FP8 | {"dtype": "e4m3", "out_dtype": "e4m3", "scale_d": 0.5},
}


def source_of(axes, cause=None):
    case = case_of({"backend": "cublas", "dtype": "f32", "m": 33, "n": 17, "k": 129} | axes)
    return program_for(case, Settings(), cause).text


def build_and_run(folder, text, *arguments):
    (folder / "repro.cu").write_text(text)
    build = "nvcc -O2 -std=c++17 -arch=native -o repro repro.cu -lcublas -lcublasLt"
    subprocess.run(build.split(), cwd=folder, check=True)
    return subprocess.run([folder / "repro", *arguments], capture_output=True, text=True)


def test_correct_calls_of_every_kind_pass_and_are_timed(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("repro") for _ in VARIANTS]
    with ThreadPoolExecutor() as executor:
        runs = executor.map(build_and_run, folders, map(source_of, VARIANTS.values()))
    wrong = {
        name: done.stdout
        for name, done in zip(VARIANTS, runs, strict=True)
        if done.returncode or "PASS" not in done.stdout or " us per call" not in done.stdout
    }
    assert not wrong


def test_an_algorithm_is_rebuilt_from_its_recorded_configuration(gpu, tmp_path):
    axes = LT | {"dtype": "bf16", "m": 256, "n": 64, "k": 512}
    chosen = measure(make_bench(gpu, "cublaslt"), case_of(axes)).algorithm
    done = build_and_run(tmp_path, source_of(axes | {"algo": chosen.algo_config}))
    assert done.returncode == 0 and "PASS" in done.stdout, done.stdout


def test_a_call_that_leaves_out_a_term_fails(tmp_path):
    text = source_of({"dtype": "bf16", "k": 9000}, "exact")
    done = build_and_run(tmp_path, text.replace("M, N, K,\n", "M, N, K - 1,\n"))
    assert done.returncode == 1 and "elements are wrong" in done.stdout


def test_a_time_above_the_limit_fails(tmp_path):
    done = build_and_run(tmp_path, source_of({}), "0.01")
    assert done.returncode == 1 and "FAIL: the time is above the limit of 0.01 us" in done.stdout
