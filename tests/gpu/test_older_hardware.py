"""Tests `farm doctor`, and how the backends act when a driver or a GPU lacks a feature."""

import pytest

from farm.model.run.result import UNNAMED_KERNEL, Status
from tests.support.benches import make_bench, make_case, make_contraction, measure
from tests.support.commands import farm

pytestmark = pytest.mark.gpu

CUSPARSE_STATUS_ARCH_MISMATCH = 4


def test_the_doctor_finds_no_problem():
    done = farm("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cublas: cuBLAS" in done.stdout and "8 of 8 cases passed" in done.stdout


def test_cuda_and_nvml_agree_on_the_uuid(gpu):
    from farm.devices.cuda.driver_api import device_uuid

    assert gpu.describe().device_uuid.partition("-")[2] == device_uuid()


def test_a_case_is_timed_under_a_driver_that_does_not_name_kernels(bench, monkeypatch):
    from farm.devices.cuda import driver_api

    case = make_case((128, 96, 256), "f16", "cublas")
    named = measure(bench, case).kernels
    monkeypatch.setattr(driver_api, "_driver_version", lambda: 12020)
    reply = measure(bench, case)
    assert not reply.failure and [x.grid for x in reply.kernels] == [x.grid for x in named]
    assert UNNAMED_KERNEL in {x.name for x in reply.kernels} - {x.name for x in named}


def test_a_gpu_that_cusparselt_refuses_has_only_unsupported_sparse_cases(gpu, monkeypatch):
    from nvmath.bindings import cusparseLt

    def init():
        raise cusparseLt.cuSPARSELtError(CUSPARSE_STATUS_ARCH_MISMATCH)

    monkeypatch.setattr(cusparseLt, "init", init)
    case = make_case((64, 64, 64), "f16", "cusparselt", kind="sparse", layout="row")
    failure = measure(make_bench(gpu, "cusparselt"), case).failure
    assert failure.status is Status.UNSUPPORTED and "does not support this GPU" in failure.message


def test_a_contraction_whose_leading_dimension_would_be_too_large_passes(gpu):
    if gpu.usable_memory < 32 << 30:
        pytest.skip("the case needs a GPU with more than 32 GiB")
    case = make_contraction("65536;2;1;32768", "f16", "cublas", einsum="mgk,gkn->gmn")
    assert measure(make_bench(gpu, "cublas"), case).failure is None
