"""Finds the external programs and optional packages that tests need."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest


def program(name):
    """Return the program's path. If it is missing, skip the test, or under CI fail it."""
    if not (found := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}; see .ci/run")
    assert found, f"{name} is not on the PATH"
    return found


def library(name):
    """Return the path of a library in the lib beside a folder of the PATH, as `program` does."""
    paths = (Path(folder).parent / "lib" / name for folder in os.get_exec_path())
    if not (found := next(filter(Path.exists, paths), None)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}; see .ci/run")
    assert found, f"{name} was not found"
    return found


def need_torch():
    """Skip the test if PyTorch is not installed, or under CI fail it."""
    if not find_spec("torch") and not os.environ.get("CI"):
        pytest.skip("needs PyTorch; see .ci/run")
    assert find_spec("torch"), "PyTorch is not installed"
