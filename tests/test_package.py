"""Tests the wheel in a new virtual environment, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


@pytest.mark.download
def test_the_wheel_runs_the_starter_nightly_and_writes_its_dashboard(tmp_path):
    def run(*command):
        variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        variables["CUDA_VISIBLE_DEVICES"] = ""
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv, python, farm = (sys.executable, "-m", "uv"), "venv/bin/python", "venv/bin/farm"
    run(*uv, "build", "--quiet", "--out-dir", "dist", PROJECT)
    run(*uv, "venv", "--quiet", "--python", sys.executable, "venv")
    run(*uv, "pip", "install", "--quiet", "--python", python, *tmp_path.glob("dist/*.whl"))
    assert run(python, "-c", "import farm; print(farm.__file__)").startswith(str(tmp_path))

    run(farm, "init")
    # Run only one shape of each suite, because the whole job takes minutes on a CPU.
    selection = "--param-mask", "1", "-k", "NN", "--setups", "fast"
    assert "Passed: " in run(farm, "submit", "nightly.toml", *selection)
    assert "Passed: " in Path(run(farm, "dashboard").strip()).read_text()
    example = Path(run(farm, "dashboard", "--example", "--out", "example").strip())
    assert "NVIDIA H100" in example.read_text() and example.with_name("style.css").exists()
