"""Tests the parts of the fleet's code that need a real GPU."""

import subprocess
import sys

import pandas as pd
import pytest

from farm.devices.cuda.health import NvmlHealthMonitor
from farm.devices.discovery import local_gpus
from tests.support.commands import farm

pytestmark = pytest.mark.gpu

OTHER_PROCESS = "import cupy; cupy.zeros(1); print(flush=True); input()"


def test_nvml_reports_the_gpu_that_cuda_runs_on_and_its_health(bench):
    device = bench.device.describe()
    assert (device.device_name, device.driver_version, device.device_uuid) in local_gpus()
    health = NvmlHealthMonitor(device.device_uuid).health()
    assert health.xids == () and (health.ecc_corrected is not None) == bool(device.ecc_enabled)


def test_another_process_on_the_gpu_is_counted_and_the_runs_own_are_not(bench, write_job, tmp_path):
    job = write_job("""
        compare.budget_s = 0
        environments = { a = {}, b = {} }
        fleet.max_gpus = 1
        suite = [{ name = "s", shape = "256x256x256" }]
    """)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS], **pipes) as other:
        other.stdout.readline()
        done = farm("submit", job, "--store", tmp_path)
        other.kill()
    assert "2 shared the GPU with another process" in done.stdout, done.stdout + done.stderr
    # The two are the process started above and the test's own process.
    assert pd.read_parquet(tmp_path / "results")["other_processes"].tolist() == [2, 2]
