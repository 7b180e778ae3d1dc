"""Runs the shipped job for PyTorch on a GPU, with its compiled cases and its Triton kernel."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from farm.workflows.results import load_results
from tests.support.commands import farm
from tests.support.tools import need_torch

pytestmark = pytest.mark.gpu

JOB = Path(__file__).parents[2] / "jobs/torch.toml"
FAULTS = ["dropped-terms", "scale-result"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    need_torch()
    folder = tmp_path_factory.mktemp("torch")
    done = farm("submit", JOB, "--store", folder, "--setups", "fast")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_every_other_case_is_verified_and_timed(store):
    rows = load_results(store=store)
    rows = rows[~rows["suite"].isin(FAULTS)]
    assert rows["name"][~(rows["verified"] & rows["timed"])].tolist() == []
    assert rows["compile_s"][rows["compile"] != "off"].gt(0).any()


@pytest.mark.parametrize("suite", FAULTS)
def test_a_known_fault_is_caught_and_its_script_shows_it(store, suite, tmp_path):
    (row,) = load_results(f"latest,suite={suite}", store=store).to_dict("records")
    if not version("torch").startswith("2.11.") or "H100" not in row["device_name"]:
        pytest.skip("the faults are known only for PyTorch 2.11 on an H100")
    assert row["failed_check"] == "exact"
    assert farm("replay", row["case_id"], "--store", store, "--repro", tmp_path).returncode == 1
    script = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "elements are wrong" in script.stderr
