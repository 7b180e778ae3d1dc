"""Finds the external programs that tests need."""

import os
import shutil

import pytest


def program(name):
    """Return the program's path. If it is missing, skip the test, or under CI fail it."""
    if not (found := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}; see .ci/run")
    assert found, f"{name} is not on the PATH"
    return found
