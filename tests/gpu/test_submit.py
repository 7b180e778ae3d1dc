"""Tests a submit on a GPU end to end: the command, Ray, the measuring processes and the store."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from farm.workflows.compare import compare
from farm.workflows.replay import replay
from farm.workflows.results import load_runs
from tests.support.commands import farm
from tests.support.rows import as_if_on_another_device

pytestmark = pytest.mark.gpu


def test_each_environment_runs_on_its_own_cublas_and_variables(bench, write_job, tmp_path):
    cublas, cublas_lt = (Path(shutil.copy(file, tmp_path)) for file in bench.backend.library.files)
    job = write_job(f"""
        [environments.installed]
        [environments.copy]
        libraries = ["{cublas_lt}", "{cublas}"]
        env = {{ NVIDIA_TF32_OVERRIDE = "0" }}
        [[suite]]
        name = "tf32"
        compute = "tf32"
        shape = "1024x1024x1024"
    """)
    done = farm("submit", job, "--store", tmp_path / "store")
    assert done.returncode == 1, done.stderr
    assert "1 case slower by" in done.stdout and " became " in done.stdout
    rows = pd.read_parquet(tmp_path / "store/results").set_index("environment")
    installed, copy = rows.loc["installed"], rows.loc["copy"]
    assert copy.library_path == str(cublas) != installed.library_path
    assert copy.library_build_id == installed.library_build_id
    assert copy.device_uuid == installed.device_uuid and copy.device_uuid.startswith("GPU-")
    assert (copy.backend, copy.device_kind) == ("cublas", "gpu")
    assert copy.frobenius_error < installed.frobenius_error / 50
    assert copy.kernel != installed.kernel
    assert len(copy.confirmations) == 6 and copy.calibration_arithmetic_us > 0
    again = replay(copy.case_id, environment="copy", store=tmp_path / "store")
    assert (again.now["kernel"], again.now["digest"]) == (copy.kernel, copy.digest)
    assert not again.differences


def test_a_baseline_from_another_gpu_is_measured_again_for_changed_kernels(write_job, tmp_path):
    suite = '[[suite]]\nname = "s"\ncompute = ["tf32", "f32"]\nshape = "1024x1024x1024"\n'
    assert farm("submit", write_job(suite), "--store", tmp_path).returncode == 0
    as_if_on_another_device(tmp_path, load_runs(tmp_path)[0][0].run_id)
    job = write_job(
        'compare.budget_s = 300\nenvironments.default.env.NVIDIA_TF32_OVERRIDE = "0"\n' + suite
    )
    done = farm("submit", job, "--store", tmp_path, "--baseline", "latest")
    assert done.returncode == 1 and "was measured again" in done.stdout, done.stdout + done.stderr
    cases = compare("latest~1", "latest", store=tmp_path).cases.set_index("compute")
    assert cases["remeasured"].to_dict() == {"tf32": True, "f32": False}
    assert cases["time_verdict"].to_dict() == {"tf32": "slower", "f32": "same"}
    assert cases.at["tf32", "paired"] and cases.at["f32", "limit"] == pytest.approx(0.14)
