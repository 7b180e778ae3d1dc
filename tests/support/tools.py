"""Finds the external programs and optional packages that tests need."""

import os
import shutil
from importlib.util import find_spec

import pytest


def program(name):
    """Return the program's path. If it is missing, skip the test, or under CI fail it."""
    if not (found := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}; see .ci/run")
    assert found, f"{name} is not on the PATH"
    return found


def need_torch():
    """Skip the test if PyTorch is not installed, or under CI fail it."""
    if not find_spec("torch") and not os.environ.get("CI"):
        pytest.skip("needs PyTorch; see .ci/run")
    assert find_spec("torch"), "PyTorch is not installed"
