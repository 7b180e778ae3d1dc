"""Makes a node look like one with an NVIDIA GPU, for a run that spans vendors.

CuPy's CUDA build cannot run on a test double, because it contains CUDA's runtime. So HIP's double
does the work here, and the fake NVML gives the GPU its identity.
"""

import sys
from importlib.util import spec_from_file_location
from pathlib import Path


class DeviceFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == "farm.devices.cuda.device":
            return spec_from_file_location(name, Path(__file__).with_name("cuda_device.py"))


sys.meta_path.insert(0, DeviceFinder)
