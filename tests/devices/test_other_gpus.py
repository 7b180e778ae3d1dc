"""Tests the handling of GPUs, drivers and library versions that are not there, with a fake NVML."""

import ast
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from farm.backends import cublas, cublaslt, cusparselt
from farm.model.errors import Unsupported, UserError
from farm.model.memory.layout import place
from farm.model.protocol.messages import Reply
from farm.model.run.result import Algorithm, Kernel
from farm.worker import sweep
from farm.workflows._tasks.requests import kernel_text
from tests.support.benches import make_case

IMPORTS = """
from farm.devices.cuda.checkup import check_cuda
from farm.devices.cuda.health import NvmlHealthMonitor
from farm.devices.cuda.telemetry import GpuMonitor
from farm.devices.discovery import local_gpus
from farm.devices.cuda.driver import DRIVER

def visible_slices():
    variables, count = DRIVER.ray_devices()
    uuids = variables["CUDA_VISIBLE_DEVICES"].split(",") if variables else []
    assert count == (len(uuids) or None)
    return uuids

def identity(uuid):
    found = GpuMonitor("bus", uuid, 7000).describe("", "", "")
    return found.device_name, found.device_uuid, found.device_memory

def checks(*packages):
    found = check_cuda(dict.fromkeys(packages, "0.7.1"))
    return [(x.subject, x.state, f"{x.found}. {x.fix}") for x in found]
"""
BINDINGS = "cuda-bindings", "nvmath-python"
SLICE = "Made-up GPU MIG 1g.5gb"


@pytest.fixture(scope="module")
def evaluate(compile_library):
    """Return a function that evaluates an expression in a process that has the fake NVML."""
    nvml = compile_library("fake_nvml.c", "libnvidia-ml.so.1")

    def evaluate(expression, **settings):
        variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        variables |= {"LD_LIBRARY_PATH": str(nvml.parent), **settings}
        command = [sys.executable, "-c", f"{IMPORTS}\nprint(repr(({expression})))"]
        return ast.literal_eval(subprocess.check_output(command, env=variables, text=True))

    return evaluate


def test_each_mig_slice_is_a_device_whose_sku_has_its_profile(evaluate):
    listed, for_ray, measured = evaluate(
        "[(x.sku, x.uuid) for x in local_gpus()], visible_slices(), identity('2')",
        FAKE_SLICES="5",
    )
    assert listed == [(SLICE, "MIG-0"), (SLICE, "MIG-2")]
    assert for_ray == ["MIG-0", "MIG-2"]
    assert measured == (SLICE, "MIG-2", 5000)


@pytest.mark.parametrize("chosen, expected", [("MIG-2", ["MIG-2"]), ("0", [])])
def test_the_users_choice_of_slices_is_kept(evaluate, chosen, expected):
    assert evaluate("visible_slices()", FAKE_SLICES="5", CUDA_VISIBLE_DEVICES=chosen) == expected


def test_a_gpu_that_shares_the_hosts_memory_has_the_size_that_cuda_reports(evaluate):
    assert evaluate("identity('0'), visible_slices()") == (("Made-up GPU", "GPU-0", 7000), [])


def test_the_newest_throttle_reasons_are_kept(evaluate):
    reasons = evaluate("GpuMonitor('bus').telemetry().throttle_reasons", FAKE_THROTTLE="0x605")
    assert reasons == ("power_cap", "board_limit", "reliability")


@pytest.mark.parametrize(
    "settings, packages, subject, state, words",
    [
        ({}, ["cupy-cuda13x"], "extra", "ok", "cuda13"),
        ({}, ["cupy-cuda12x"], "extra", "ok", "cuda12"),
        ({}, [], "extra", "problem", 'missing: CuPy. Install gemm-farm with the extra "cuda13"'),
        ({}, ["cupy-cuda12x", "cupy-cuda13x"], "extra", "problem", "overwrite each other"),
        ({"FAKE_CAPABILITY": "70"}, ["cupy-cuda13x"], "extra", "problem", 'extra "cuda12"'),
        ({"FAKE_DRIVER": "570"}, ["cupy-cuda13x"], "extra", "problem", 'extra "cuda12"'),
        ({"FAKE_DRIVER": "535"}, [], "driver", "warning", "does not name kernels"),
        ({"FAKE_DRIVER": "470"}, [], "driver", "problem", "driver 525 or newer"),
        ({"FAKE_THROTTLE": "0x20"}, [], "GPU 0", "warning", "throttled by thermal"),
        ({"FAKE_CAPABILITY": "61"}, [], "GPU 0", "warning", "older than Volta"),
        ({}, ["nvidia-cusparselt-cu12"], "cuSPARSELt", "warning", "0.7.1. Sparse cases need"),
        ({"FAKE_SLICES": "0"}, [], "GPU 0", "problem", "no slice"),
        ({}, [], "GPU 0", "warning", "processes that use it now: 3"),
        ({}, [], "GPU 0", "problem", "2 uncorrected ECC errors"),
    ],
)
def test_the_doctor_names_each_problem(evaluate, settings, packages, subject, state, words):
    checks = evaluate(f"checks(*{(*packages, *BINDINGS)})", **settings)
    assert [each[:2] for each in checks if words in each[2]] == [(subject, state)]


def test_kernels_without_names_are_never_taken_for_the_same_kernel():
    reply = Reply(kernels=(Kernel("memset"), Kernel("unnamed", (4, 1, 1))))
    assert kernel_text(reply) is None
    run = SimpleNamespace(last_reply=reply)
    assert sweep._launch_key(run) != sweep._launch_key(run)


def test_two_algorithms_whose_kernels_are_not_known_are_both_timed():
    first, second = (SimpleNamespace(last_reply=Reply(algorithm=Algorithm(x))) for x in (1, 2))
    assert sweep._launch_key(first) != sweep._launch_key(second)


def test_an_old_cusparselt_is_refused():
    for version in ("0.8.0", "0.10.1"):
        cusparselt._check_version(version)
    with pytest.raises(UserError, match=r"0\.8 or later, but 0\.7\.1"):
        cusparselt._check_version("0.7.1")


def test_an_old_cublaslt_is_not_given_an_array_of_pointers():
    case = make_case(backend="cublaslt", batch=2, batch_mode="pointers")
    cublaslt._check_rules(case, place(case, "cpu", 0), (12, 9, 0))
    with pytest.raises(Unsupported, match=r"12\.9 or later"):
        cublaslt._check_rules(case, place(case, "cpu", 0), (12, 8, 4))


@pytest.mark.parametrize(
    "shape, dtype, axes, cause",
    [
        ((7, 5, 8), "f16", {"offset_a": 2}, "k"),
        ((7, 5, 2), "c64", {"compute": "tf32", "offset_a": 1}, "k"),
        ((8, 24, 2), "f16", {"transpose": "NT", "offset_b": 2}, "leading dimension"),
    ],
)
def test_cublas_is_not_given_a_pointer_on_which_it_could_fault(shape, dtype, axes, cause):
    unsafe = make_case(shape, dtype, "cublas", batch=2, batch_mode="pointers", **axes)
    for safe in (unsafe._replace(offset_a=0, offset_b=0), unsafe._replace(batch_mode="strided")):
        cublas._check_rules(safe, place(safe, "cpu", 0))
    with pytest.raises(Unsupported, match=f"for this {cause}, .* aligned to 16 bytes"):
        cublas._check_rules(unsafe, place(unsafe, "cpu", 0))


def test_a_slice_has_the_errors_of_its_gpu(evaluate):
    assert evaluate("NvmlHealthMonitor('MIG-2').health().ecc_corrected", FAKE_SLICES="5") == 41


def test_a_driver_from_before_535_reports_throttling(compile_library, evaluate):
    renamed = "-DnvmlDeviceGetCurrentClocksEventReasons=nvmlDeviceGetCurrentClocksThrottleReasons"
    folder = str(compile_library("fake_nvml.c", "libnvidia-ml.so.1", renamed).parent)
    reasons = "GpuMonitor('bus').telemetry().throttle_reasons"
    assert evaluate(reasons, FAKE_THROTTLE="4", LD_LIBRARY_PATH=folder) == ("power_cap",)
