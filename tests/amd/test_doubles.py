"""Runs the GPU tests for AMD against the test doubles, with the real CuPy and amdsmi packages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.rocm import variables_for

pytestmark = pytest.mark.download

ROOT = Path(__file__).parents[2]

# On a CPU, the kernels would need half a minute for the largest of these matrices.
KERNELS = "not variant2 and not (variant0 and reference)"


@pytest.mark.parametrize(
    ("architecture", "files", "keywords", "least"),
    [
        ("gfx942", ["test_amd.py", "test_amd_doubles.py", "test_kernels.py"], KERNELS, 160),
        ("gfx1100", ["test_kernels.py"], "checksums or (variant1 and (bf16 or c64))", 10),
    ],
    ids=["64 lanes", "32 lanes"],
)
def test_the_gpu_tests_pass_on_the_doubles(rocm, tmp_path, architecture, files, keywords, least):
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "CUDA_"))}
    variables |= variables_for(rocm) | {"FAKE_ARCH": architecture}
    options = "-q", "-m", "gpu", "-k", keywords, f"--basetemp={tmp_path}", "-p", "no:cacheprovider"
    command = [sys.executable, "-m", "pytest", *options, *(f"tests/gpu/{x}" for x in files)]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= least
