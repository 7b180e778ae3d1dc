"""Tests importing a real log of this machine's cuBLAS."""

import json
import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from farm.workflows.importing import import_workload
from farm.workflows.plan import plan_job
from tests.support.benches import make_bench, measure

pytestmark = pytest.mark.gpu

MODEL = Path(__file__).parents[1] / "support" / "torch_model.py"


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_imported_cases_launch_the_same_kernels_as_the_model_and_as_often(gpu, tmp_path):
    logging = {"CUBLASLT_LOG_LEVEL": "2", "CUBLASLT_LOG_FILE": str(tmp_path / "lt.log")}
    command = [sys.executable, MODEL, tmp_path / "kernels.json"]
    subprocess.run(command, env=os.environ | logging, check=True)
    assert not import_workload([tmp_path / "lt.log"], tmp_path / "model.toml").remarks

    benches = {name: make_bench(gpu, name) for name in ("cublas", "cublaslt")}
    imported_counts = Counter()
    for entry in plan_job(tmp_path / "model.toml", kind="gpu")[1].entries:
        reply = measure(benches[entry.case.backend], entry.case)
        assert reply.failure is None, entry.case.name
        for kernel in reply.kernels:
            imported_counts[kernel.name] += entry.weight
    names = subprocess.check_output(["c++filt", *imported_counts], text=True).splitlines()
    launched = dict(zip(names, imported_counts.values(), strict=True))
    launched.pop("memset", None)
    model_counts = json.loads((tmp_path / "kernels.json").read_text())
    gemm_markers = "nvjet", "gemm", "cublas", "cutlass"
    assert launched == {
        name: n for name, n in model_counts.items() if any(m in name for m in gemm_markers)
    }
