"""All code that imports Ray."""

import os

# On a node with AMD GPUs, Slurm sets only ROCr's variable, and importing Ray then raises an error.
# HIP's variable counts within ROCr's list, so this value selects the same GPUs.
if (_visible := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
    _indices = (str(index) for index, each in enumerate(_visible.split(",")) if each)
    os.environ.setdefault("HIP_VISIBLE_DEVICES", ",".join(_indices))
