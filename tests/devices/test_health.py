import os
import subprocess
import sys

import pytest

SCRIPT = """
from farm.devices.cuda.health import NvmlHealthMonitor
monitor = NvmlHealthMonitor("GPU-0")
print(monitor.others(ours=2), NvmlHealthMonitor("GPU-0").others(ours=4), monitor.health().text)
"""

FAULTY_GPU_REPORT = "1 None ECC errors: 41 corrected, 2 uncorrected; 3 Xid errors: 48, 63"


@pytest.mark.parametrize(
    "flags, expected", [([], FAULTY_GPU_REPORT), (["-DnvmlDeviceGetHandleByUUID=gone"], None)]
)
def test_other_processes_ecc_counts_and_xids_are_read_or_reported_as_unknown(
    compile_library, flags, expected
):
    nvml = compile_library("fake_nvml.c", "libnvidia-ml.so.1", *flags)
    variables = os.environ | {"LD_LIBRARY_PATH": str(nvml.parent)}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=variables, text=True)
    assert printed.strip() == (expected or "None None no ECC counts; Xid errors cannot be read")
