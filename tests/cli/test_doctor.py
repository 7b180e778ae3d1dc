"""Tests `farm doctor` on the CPU. tests/devices has the checks of GPUs and drivers."""

import os

import pytest

from farm.workflows import doctor
from tests.support.commands import farm, invoke

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_a_healthy_machine_passes_and_nothing_is_stored(tmp_path):
    done = invoke("doctor", "--cpu-workers", 1, cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.endswith("Passed: 0 problems and 0 warnings.\n")
    assert "blas: OpenBLAS" in done.stdout and "8 of 8 cases passed" in done.stdout
    assert "ok       c++: " in done.stdout
    assert not list(tmp_path.iterdir())


def test_a_case_that_fails_is_a_problem(monkeypatch, faulty_library):
    write = doctor.tomli_w.dumps
    faulty = {"default": {"libraries": str(faulty_library), "env": {"FAULT": "reads_c"}}}
    monkeypatch.setattr(doctor.tomli_w, "dumps", lambda job: write(job | {"environments": faulty}))
    problems = [each for each in doctor.doctor(cpu_workers=1) if each.state == "problem"]
    assert any("f32-NN-33x17x129" in each.found and "--repro" in each.fix for each in problems)


def test_a_broken_driver_is_a_problem(compile_library):
    nvml = compile_library("fake_nvml.c", "libnvidia-ml.so.1", "-DINIT_STATUS=18")
    variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    done = farm("doctor", env=variables | {"LD_LIBRARY_PATH": str(nvml.parent)})
    assert done.returncode == 1 and "problem  driver: " in done.stdout
    assert done.stdout.endswith("Failed: 1 problem and 0 warnings.\n")


@pytest.mark.parametrize("installed, state", [({}, "warning"), ({"cupy-cuda13x": "14"}, "problem")])
def test_a_machine_without_a_gpu_does_not_pass_silently(monkeypatch, installed, state):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(doctor, "installed_versions", lambda: installed)
    monkeypatch.setattr(doctor, "_run_cases", lambda *_: [])
    assert [each.state for each in doctor.doctor() if each.subject == "GPU"] == [state]
