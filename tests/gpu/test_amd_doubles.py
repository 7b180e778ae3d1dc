"""Plants faults in the test doubles of AMD's libraries. tests/amd/ runs this file."""

import os
import subprocess
from dataclasses import replace

import pytest

from farm.devices.hip.checkup import check_hip
from farm.devices.hip.driver import DRIVER
from farm.measure.dispatch import serve
from farm.measure.oracle import error_bounds
from farm.model.platforms import CUDA, HIP
from farm.model.protocol.messages import Verify
from farm.model.run.settings import Settings
from farm.repro.program import program_for
from farm.repro.toolkits import build_command
from tests.support.benches import make_bench, make_case, measure

pytestmark = [
    pytest.mark.gpu("amd"),
    pytest.mark.skipif("ROCM_DOUBLES" not in os.environ, reason="needs the test doubles"),
]

ROCBLAS, LT = make_case(backend="rocblas"), make_case(dtype="f16", backend="hipblaslt")
FNUZ = make_case((16, 16, 48), "e4m3fnuz", "hipblaslt", transpose="TN", out_dtype="f32")


@pytest.fixture
def run(gpu, monkeypatch):
    """A function that measures a case with these variables set, and returns the reply."""

    def run(case, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return measure(make_bench(gpu, case.backend), case)

    return run


@pytest.mark.parametrize(
    ("case", "fault", "check"),
    [
        (ROCBLAS, "drop_k", "exact"),
        (ROCBLAS, "overrun", "guard_out_of_bounds"),
        (ROCBLAS, "read_c", "guard_beta_zero"),
        (ROCBLAS, "short_sums", "accuracy"),
        (ROCBLAS, "atomics", "repeat"),
        (ROCBLAS._replace(algo="0"), "solution_-5", "exact"),
        (ROCBLAS._replace(kind="contract", probe="negative_k"), "wrong_status", "contract"),
        (LT._replace(epilogue="bias"), "no_bias", "exact"),
        (LT, "error", "library_status"),
        (FNUZ._replace(scaling="row"), "swapped_scales", "exact"),
    ],
    ids=lambda each: each if isinstance(each, str) else each.backend,
)
def test_a_planted_fault_fails_the_check_for_it(run, case, fault, check):
    assert run(case).failure is None
    assert run(case, FAULT=fault).failure.check == check


def test_sums_of_8_bit_floats_must_have_the_precision_of_f32(run, gpu, monkeypatch):
    assert run(FNUZ, FAULT="short_sums").failure.check == "accuracy"
    monkeypatch.setattr(gpu, "platform", CUDA)
    assert run(FNUZ, FAULT="short_sums").failure is None


def test_the_flushing_of_an_mi200_is_within_amds_bounds_but_not_nvidias(run, gpu, monkeypatch):
    cases = [
        make_case(shape, "f16", "rocblas", out_dtype="f32", alpha=alpha)
        for shape, alpha in (((60_000, 4, 1), 1.0), ((9_000, 4, 9), 3e4), ((200, 200, 120), 1.0))
    ]
    monkeypatch.setenv("FAKE_ARCH", "gfx90a")
    bench = make_bench(gpu, "rocblas")
    for case in cases:
        reply = serve(bench, Verify(case))
        assert not reply.failure and "subnormal=flushed" in reply.verification.special_values
    monkeypatch.setattr(gpu, "platform", CUDA)
    failures = [serve(bench, Verify(case)).failure for case in cases]
    assert [each and each.check for each in failures] == ["accuracy"] * 3


def test_the_bounds_for_an_mi200_still_catch_sums_in_f16(run):
    case = make_case((32, 32, 256), "f16", "rocblas", out_dtype="f32")
    assert run(case, FAULT="short_sums").failure.check == "accuracy"
    amd, nvidia = (error_bounds.bounds_for(case, each) for each in (HIP, CUDA))
    assert replace(amd, floor=nvidia.floor) == nvidia


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(2, "unsupported"), (5, "no_memory"), (6, "fail"), (7, None), (15, "unsupported")],
)
def test_each_status_of_rocblas_has_its_outcome(run, status, outcome):
    failure = run(ROCBLAS, ROCBLAS_STATUS=str(status)).failure
    assert (failure and failure.status) == outcome


def test_a_fault_of_the_device_is_a_crash(run):
    failure = run(ROCBLAS, FAULT="device_fault").failure
    os.unsetenv("FAKE_DEVICE_FAULT")
    assert failure.status == "crash" and "hipErrorIllegalAddress" in failure.message


@pytest.mark.parametrize(
    ("architecture", "supported"),
    [
        ("gfx90a", [False, False, False, False]),
        ("gfx942", [True, True, True, False]),
        ("gfx1201", [False, False, False, True]),
    ],
)
def test_a_gpu_runs_only_the_types_that_it_has(run, architecture, supported):
    tf32 = ROCBLAS._replace(compute="tf32")
    cases = tf32, tf32._replace(backend="hipblaslt"), FNUZ, FNUZ._replace(dtype="e4m3")
    failures = [run(case, FAKE_ARCH=architecture).failure for case in cases]
    assert [each and each.status for each in failures] == [
        None if each else "unsupported" for each in supported
    ]


def test_a_case_without_an_algorithm_is_unsupported(run):
    assert run(LT, FAULT="no_algorithm").failure.status == "unsupported"


def test_a_replicate_has_the_kernel_its_time_and_the_telemetry(run):
    usual, slow = run(ROCBLAS), run(ROCBLAS, SLOWDOWN="1.2", FAKE_THROTTLE="1")
    assert slow.replicate.time_us / usual.replicate.time_us == pytest.approx(1.2, abs=0.005)
    (kernel,), telemetry = slow.kernels, slow.replicate.telemetry
    assert (kernel.name, kernel.grid) == ("Cijk_Ailk_Bljk_MT64x64x16", (2, 3, 1))
    assert (telemetry.sm_clock_mhz, telemetry.temperature_c) == (2100, 45)
    assert (usual.replicate.telemetry.throttle_reasons, telemetry.throttle_reasons) == (
        *((), ("power_cap",)),
    )


def test_sustained_load_has_the_energy_from_amd_smi(run):
    replicate = run(ROCBLAS._replace(load="sustained")).replicate
    assert 1e3 * replicate.energy_mj / replicate.time_us == pytest.approx(500, rel=0.25)


def test_the_device_describes_itself(gpu):
    found = gpu.describe()
    assert (found.device_name, found.driver_version) == ("AMD Instinct MI300X", "6.14.14")
    assert (found.cuda_runtime_version, found.power_limit_w) == ("HIP 7.0.51831", 750)
    # AMD SMI knows a larger cache than HIP does.
    assert gpu._flush_buffer.size == 2 * 64 << 10
    monitor = DRIVER.health_monitor(found.device_uuid)
    assert (monitor.health().ecc_corrected, monitor.others(ours=0)) == (7, 0)


@pytest.mark.parametrize(
    ("settings", "mode"),
    [({"SERIAL": "0"}, ""), ({"SERIAL": "f" * 16}, ""), ({"PARTITION": "CPX"}, " CPX")],
)
def test_partitions_and_gpus_without_a_serial_number_are_told_apart(monkeypatch, settings, mode):
    for name, value in (settings | {"GPUS": "2", "NAME": "Radeon PRO", "AMDGPU": ""}).items():
        monkeypatch.setenv(f"FAKE_{name}", value)
    first, second = DRIVER.devices()
    assert first.sku == f"AMD Radeon PRO{mode}" and first.driver.startswith("linux-")
    assert first.target == second.target and first.uuid != second.uuid


def test_the_checkup_names_what_is_wrong(monkeypatch):
    for name in ("UNCORRECTED", "PROCESSES", "THROTTLE"):
        monkeypatch.setenv(f"FAKE_{name}", "2")
    found = [(x.state, x.found) for x in check_hip({"cupy-cuda13x": "14"}) if x.state != "ok"]
    assert found == [
        ("warning", "AMD, which is experimental"),
        ("warning", "processes that use it now: 2"),
        ("warning", "throttled by power_cap"),
        ("problem", "2 uncorrected ECC errors since the driver was loaded"),
        ("problem", "an AMD GPU needs one CuPy, for ROCm, but there is cupy-cuda13x"),
    ]


@pytest.mark.parametrize(
    ("case", "cause", "fault"),
    [
        (make_case(dtype="c64", backend="rocblas", batch=2, batch_mode="pointers"), None, "drop_k"),
        (
            make_case(
                dtype="bf16", backend="rocblas", layout="row", algo="2", pointer_mode="device"
            ),
            "exact",
            "solution_2",
        ),
        (FNUZ._replace(epilogue="bias", scale_a=2.0), "accuracy", "no_bias"),
    ],
    ids=["plain", "solution", "lt"],
)
def test_a_standalone_program_fails_only_with_the_fault(tmp_path, case, cause, fault):
    program = program_for(case, Settings(), cause)
    (tmp_path / program.file_name).write_text(program.text)
    command = build_command(HIP, case.backend, program.file_name)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    for variables, code in (({}, 0), ({"FAULT": fault}, 1)):
        done = subprocess.run(tmp_path / "repro", env=os.environ | variables, capture_output=True)
        assert done.returncode == code and (b"PASS" in done.stdout) != code, done.stdout
